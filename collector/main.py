"""Running one command. `main` is the `slowloop` of the slowloop-collector distribution, which has the rig's alone."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType

from slowloop.contract.errors import SlowloopError

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    from slowloop.collector import act_command, wait_command

    description = "The rig's commands. The others come with the full slowloop package."
    return run_command(parser_of(description, {"act": act_command, "wait": wait_command}).parse_args(argv))


def parser_of(description: str, commands: Mapping[str, ModuleType]) -> argparse.ArgumentParser:
    """A module's docstring is its help, `configure(parser)` adds its arguments, and `run(args)` may return a status."""
    parser = argparse.ArgumentParser(prog="slowloop", description=description)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in commands.items():
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name, help=text.partition("\n")[0], description=text, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        module.configure(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def run_command(args: argparse.Namespace) -> int:
    logger, handler = logging.getLogger("slowloop"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Prefect puts its own handler on the root logger.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it may have no letter for a column's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(args.run(args) or 0)
    except SlowloopError as error:
        print(f"slowloop {args.command}: {error}", file=sys.stderr)
        if getattr(args, "json", False):
            print(json.dumps({"error": str(error)}))
        return error.exit_status
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # As in `slowloop status | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
