"""The only truth about an experiment: numbered entries, each created once."""

from slowloop.pipeline.ledger.log import Ledger
from slowloop.pipeline.ledger.state import State

__all__ = ["Ledger", "State"]
