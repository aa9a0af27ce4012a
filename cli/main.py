"""The `slowloop` command.

Each module in `commands` is one command. Its docstring is the help, `configure(parser)` adds the arguments, and
`run(args)` returns the exit status, or None for 0. Heavy imports happen inside `run`.
"""

import argparse
import importlib
import json
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence

from slowloop.cli import commands
from slowloop.contract.errors import SlowloopError
from slowloop.contract.space_specs import suggestion

INTERRUPTED = 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"slowloop {version('slowloop')}")
        parser.exit()


def build_parser(wanted: str | None = None) -> argparse.ArgumentParser:
    """With the name of a command, only that command is imported."""
    parser = argparse.ArgumentParser(
        prog="slowloop",
        description="PPO for environments that cannot be called from Python. STORE is a folder or an s3:// URL.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    names = [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]
    if wanted is not None and wanted not in names and not wanted.startswith("-"):
        parser.error(f"there is no command {wanted!r}. {suggestion(wanted, names)}")
    for name in [wanted] if wanted in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    args = build_parser(arguments[0] if arguments else None).parse_args(arguments)
    logger, handler = logging.getLogger("slowloop"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Prefect puts its own handler on the root logger.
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
