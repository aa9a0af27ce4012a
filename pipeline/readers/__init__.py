"""From a file's bytes to validated steps.

formats/   bytes -> RawTable: the columns as the file has them
roles      which column is the observation, the reward, and so on
cells      a column's values, however they are spelled; also vectors, images and times
rows       RawTable -> one validated row for each row of the file
episodes   those rows -> Steps: identities, end flags, closing rows, late rewards

`checking` and `drafting` use the same path for `slowloop check` and `slowloop init --from`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from slowloop.pipeline.readers.names import is_ignored

if TYPE_CHECKING:
    from slowloop.pipeline.readers.parsing import ParsedFile, parse_file

__all__ = ["ParsedFile", "is_ignored", "parse_file"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that an idle run does not load pyarrow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.parsing"), name)
