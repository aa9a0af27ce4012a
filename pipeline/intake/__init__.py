"""The parts of ingest: find files, read them, compare them with the table, merge them, and put them away."""
