"""The way in: bytes to `Steps`, or one of two errors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from slowloop.contract.errors import StoreError
from slowloop.contract.settings import Experiment
from slowloop.contract.settings.files import FileMapping, mapping_for
from slowloop.pipeline.problems import FileIncompleteError, FileRefusedError, Problem
from slowloop.pipeline.readers.episodes import assemble
from slowloop.pipeline.readers.formats import read_table
from slowloop.pipeline.readers.names import is_from_collector
from slowloop.pipeline.readers.raw import Request, Sibling, shown
from slowloop.pipeline.readers.rows import read_rows
from slowloop.pipeline.steps import Steps

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParsedFile:
    steps: Steps
    warnings: list[Problem] = field(default_factory=list)
    waiting: str | None = None  # Why part of the file was held back.
    unterminated_line: int | None = None  # A last line that was taken, though it may be cut in the middle of a number.


def parse_file(
    key: str, data: bytes, experiment: Experiment, *, settled: bool = True, sibling: Sibling | None = None
) -> ParsedFile:
    """Raises FileRefusedError or FileIncompleteError.

    `key` is the path below inbox/, and `sibling` reads another file by such a path. `settled` says that nothing
    is still writing the file.
    """
    mapping = (None if is_from_collector(key) else mapping_for(experiment.files, key)) or FileMapping()
    request = Request(key, mapping, {"obs": experiment.observation, "action": experiment.action}, settled, sibling)
    with refusing(key):
        table = read_table(data, request)
        warnings, waiting, unterminated_line = table.warnings, table.waiting, table.unterminated_line
        if waiting and mapping.end_of_file != "continues":
            raise FileIncompleteError(waiting)
        if not len(table):
            return ParsedFile(Steps.build(0, experiment.observation, experiment.action), warnings, waiting)
        rows = read_rows(table, request, experiment)
        del table  # Its memory is free before the rows are copied into their final order.
        steps, more_warnings = assemble(rows, mapping)
    return ParsedFile(steps, warnings + more_warnings, waiting, unterminated_line)


@contextmanager
def refusing(key: str) -> Iterator[None]:
    """Names the file in a refusal. The libraries under each format raise what they like on a damaged file."""
    try:
        with np.errstate(all="ignore"):
            yield
    except FileRefusedError as error:
        raise FileRefusedError(key, error.problems) from None
    except (FileIncompleteError, StoreError):
        raise
    except Exception as error:
        logger.debug("Could not read %s", key, exc_info=True)
        detail = str(error).strip().partition("\n")[0][:200]
        cause = f"The file is damaged, or laid out in a way that slowloop cannot read ({type(error).__name__}: {detail if detail.isprintable() else shown(detail)})."
        raise FileRefusedError(key, [Problem(cause, "Write it again, or convert it to Parquet or CSV.")]) from error
