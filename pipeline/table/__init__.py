"""The training table: immutable Parquet parts, which the ledger names. Rows are only ever added."""

from slowloop.pipeline.table.parts import Table

__all__ = ["Table"]
