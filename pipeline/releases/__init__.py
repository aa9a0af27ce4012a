"""Release control: which version the collectors use. Each action is a ledger entry with its time and reason."""

from slowloop.pipeline.releases.control import pause, promote, resume, rollback, shadow
from slowloop.pipeline.releases.reviewing import review

__all__ = ["pause", "promote", "resume", "review", "rollback", "shadow"]
