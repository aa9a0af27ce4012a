"""Free disk space: remove the files that the store no longer needs.

These are table files that were merged into larger ones, and what crashed, overtaken or held-back runs left behind.
inbox/, archive/, quarantine/ and files that slowloop did not write are never touched.
"""

import argparse
import json
from typing import TYPE_CHECKING

from slowloop.cli import arguments
from slowloop.cli.text import counted, show
from slowloop.contract.durations import seconds

if TYPE_CHECKING:
    from slowloop.pipeline.garbage import Garbage


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_store(parser)
    parser.add_argument("--dry-run", action="store_true", help="list what would be removed, and remove nothing")
    parser.add_argument(
        "--grace",
        type=seconds,
        metavar="DURATION",
        help="spare what was written or replaced this recently; it must outlast any run in progress (default: 24h)",
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from slowloop.pipeline.garbage import DEFAULT_GRACE_SECONDS, collect_garbage

    grace = DEFAULT_GRACE_SECONDS if args.grace is None else args.grace
    report = collect_garbage(args.store, dry_run=args.dry_run, grace_seconds=grace)
    if args.json:
        lists = {name: [garbage._asdict() for garbage in found] for name, found in vars(report).items()}
        print(json.dumps({"dry_run": args.dry_run, **lists}))
        return
    lines = [garbage.key for garbage in report.removed] if args.dry_run else []
    verb = "Would remove" if args.dry_run else "Removed"
    lines.append(f"{verb} {_amount(report.removed)}." if report.removed else "Nothing to remove.")
    if report.spared:
        lines.append(f"Spared {_amount(report.spared)} within the grace period, in case a run is in progress.")
    show(lines)


def _amount(files: "tuple[Garbage, ...]") -> str:
    return f"{counted(len(files), 'file')} ({sum(file.size_bytes for file in files) / 1e6:,.2f} MB)"
