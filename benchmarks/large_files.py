"""The time and peak memory of `slowloop ingest` on one large file, and on one a tenth of its size.

python -m benchmarks.large_files [--megabytes 600]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.endless import apart
from benchmarks.processes import cost_of

WIDTH = 8
ROWS_AT_ONCE = 50_000


def write_store(store: Path, ending: str, size: float) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyarrow import csv

    from slowloop.pipeline.creation import create_experiment

    spaces = {"observation": {"type": "box", "shape": [WIDTH]}, "action": {"type": "box", "shape": [1]}}
    create_experiment(store, spaces | {"action": spaces["action"] | {"low": -9, "high": 9}})
    names, random = [*(f"obs_{place}" for place in range(WIDTH)), "action", "reward"], np.random.default_rng(0)
    schema = pa.schema([(name, pa.float32()) for name in names])
    (path := store / "inbox" / f"log.{ending}").parent.mkdir(exist_ok=True)
    with pq.ParquetWriter(path, schema) if ending == "parquet" else csv.CSVWriter(str(path), schema) as writer:
        while path.stat().st_size < size:
            writer.write_table(pa.table(list(random.normal(size=(len(names), ROWS_AT_ONCE)).astype(np.float32)), names))


def require_all_in(store: Path) -> None:
    from slowloop.contract import open_store
    from slowloop.pipeline.ledger import Ledger

    state = Ledger(open_store(store)).state
    if not state.row_count or state.tally.accepted % ROWS_AT_ONCE:
        raise SystemExit(f"Ingest took {state.tally.accepted:,} steps: {state.files}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=600)
    size = parser.parse_args().megabytes * 1e6
    for ending in ("csv", "parquet"):
        costs = []
        for share in (0.1, 1):
            with tempfile.TemporaryDirectory() as folder:
                apart(write_store, store := Path(folder), ending, size * share)
                costs.append(cost := cost_of("ingest", store, "--final"))
                apart(require_all_in, store)
            times = cost.cpu_seconds / costs[0].cpu_seconds
            measured = f"{cost.cpu_seconds:5.1f} s ({times:.1f}x), {cost.peak_bytes / 1e6:.0f} MB"
            print(f"{ending:<8}{size * share / 1e6:>5.0f} MB: {measured}")


if __name__ == "__main__":
    main()
