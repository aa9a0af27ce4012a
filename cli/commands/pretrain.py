"""Publish a policy learnt from demonstrations: steps that another controller or an operator chose.

Those are the ingested steps that have no policy_version.
"""

import argparse
import json

from slowloop.cli import arguments
from slowloop.cli.text import counted, show


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_store(parser)
    parser.add_argument(
        "--method",
        choices=("bc", "marwil"),
        default="bc",
        help="bc clones every step alike (the default); marwil favours the steps that turned out well",
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from slowloop.cli.reports import update_lines
    from slowloop.infra.tracking import mirror_or_warn
    from slowloop.pipeline.pretraining import pretrain
    from slowloop.pipeline.workspace import Workspace

    workspace = Workspace.open(args.store)
    update = pretrain(workspace, args.method)
    if args.json:
        summary = {
            "version": update.version.bundle.version if update.version else None,
            "policy_version": workspace.state.standing.current,
            "method": args.method,
            "held_back": update.held_back or None,
            "metrics": update.metrics,
        }
        print(json.dumps(summary))
    else:
        show([*_score_lines(update.metrics), *update_lines(update)])
    mirror_or_warn(workspace)
    return 1 if update.held_back else 0


def _score_lines(metrics: dict[str, float]) -> list[str]:
    lines = [f"Learnt from {counted(int(metrics['demonstration_steps']), 'demonstrated step')}."]
    held_out = f"On {counted(int(metrics['held_out_steps']), 'held-out step')}"
    if "held_out_r2" in metrics:
        lines.append(f"{held_out}, it explains {max(metrics['held_out_r2'], 0):.1%} of the actions' variance.")
    if "held_out_accuracy" in metrics:
        lines.append(
            f"{held_out}, it makes the demonstrator's choice {metrics['held_out_accuracy']:.1%} of the time "
            f"(always making the commonest would score {metrics['held_out_majority_share']:.1%})."
        )
    if not metrics["held_out_steps"]:
        lines.append("No steps were held out, so there is no score.")
    if "value_loss" not in metrics:
        lines.append("No step has both a reward and a next observation, so the first update will fit the critic.")
    return lines
