"""The training table: immutable Parquet parts, which the ledger names. Rows are only ever added."""
