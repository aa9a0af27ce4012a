"""One page for the plant's owner: better or worse than before, how sure that is, and what to do next."""

from slowloop.pipeline.report.page import Report, make_report

__all__ = ["Report", "make_report"]
