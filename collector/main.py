"""The `slowloop` command of the slowloop-collector distribution, which has only the rig's commands."""

import argparse
import logging
import sys
from collections.abc import Sequence

from slowloop.collector import act_command, wait_command
from slowloop.contract.errors import SlowloopError

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    description = "The rig's commands. The others come with the full slowloop package."
    parser = argparse.ArgumentParser(prog="slowloop", description=description)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in (("act", act_command), ("wait", wait_command)):
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name, help=text.partition("\n")[0], description=text, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        module.configure(subparser)
        subparser.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("slowloop").setLevel(logging.INFO)
    try:
        args.run(args)
    except SlowloopError as error:
        print(f"slowloop {args.command}: {error}", file=sys.stderr)
        return error.exit_status
    except (KeyboardInterrupt, BrokenPipeError):
        return INTERRUPTED
    return 0
