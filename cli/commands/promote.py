"""Release a version to the collectors, after showing how its actions differ from the current one's."""

import argparse

from slowloop.cli import arguments
from slowloop.cli.text import show


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_store(parser)
    parser.add_argument("version", metavar="V", type=arguments.non_negative_int, help="the version to make current")
    parser.add_argument("--dry-run", action="store_true", help="show the difference, and release nothing")
    arguments.add_reason(parser)


def run(args: argparse.Namespace) -> None:
    from slowloop.cli.releasing import announce
    from slowloop.pipeline.releases.control import promote, require_whole
    from slowloop.pipeline.releases.difference import describe_difference
    from slowloop.pipeline.workspace import Workspace

    workspace = Workspace.open(args.store)
    show(describe_difference(workspace, require_whole(workspace, args.version)))
    if not args.dry_run:
        announce(workspace, promote(workspace, args.version, reason=args.reason))
