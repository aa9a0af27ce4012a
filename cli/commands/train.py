"""Make one update if one is due, on all fresh steps, with no Prefect or MLflow."""

import argparse

from slowloop.cli import arguments
from slowloop.cli.text import show


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_store(parser)
    parser.add_argument("--force", action="store_true", help="update on whatever is fresh, below the threshold too")


def run(args: argparse.Namespace) -> None:
    from slowloop.cli.reports import notice_lines, readiness_line, release_lines, update_lines
    from slowloop.pipeline.training import train
    from slowloop.pipeline.workspace import Workspace

    workspace = Workspace.open(args.store)
    report = train(workspace, force=args.force)
    show(release_lines(report.release))
    show(update_lines(report.update) if report.update else [readiness_line(report.readiness)])
    show(notice_lines(workspace))
