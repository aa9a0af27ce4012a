"""Putting the table right: choosing rows, retracting them, and reading files again."""
