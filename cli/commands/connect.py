"""Run the collector against an OPC UA server, as `opcua` in experiment.yaml maps it.

It only reads and records unless you pass --write, and in shadow it never writes.
"""

import argparse
import logging
from pathlib import Path

from slowloop.cli import arguments
from slowloop.contract.errors import UsageError

_SYNC_SECONDS = 60.0


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_store(parser)
    parser.add_argument("--workdir", metavar="DIR", type=Path, required=True, help="the collector's own folder")
    parser.add_argument("--write", action="store_true", help="send actions and the heartbeat to the server")
    parser.add_argument("--steps", metavar="N", type=arguments.positive_int, help="stop after N steps; default: never")


def run(args: argparse.Namespace) -> None:
    import asyncio

    from slowloop.collector import Collector
    from slowloop.contract.settings.loading import load_experiment
    from slowloop.contract.store import open_store

    try:
        from slowloop.collector.opcua.cycle import Cycle
    except ModuleNotFoundError as error:
        raise UsageError(f"{error.name} is missing. Install it with: pip install 'slowloop[opcua]'") from None

    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # The cycle says once what it would say every second.
    store = open_store(args.store)
    experiment = load_experiment(store)
    with Collector(store, args.workdir, sync_every=_SYNC_SECONDS) as rig:
        cycle = Cycle(rig, experiment, write=args.write)
        try:
            asyncio.run(cycle.run(args.steps))
        finally:
            rig.abandon_episode()
            rig.sync()
    print(f"Recorded {cycle.steps:,} steps.")
