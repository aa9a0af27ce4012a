"""What both ends agree on: settings, spaces, the policy bundle and its numpy runtime, store access."""

from slowloop.contract.errors import DataError, SlowloopError, StoreError, StoreUnreachableError, UsageError
from slowloop.contract.policy import Policy
from slowloop.contract.store import Store, open_store

__all__ = [
    "DataError",
    "Policy",
    "SlowloopError",
    "Store",
    "StoreError",
    "StoreUnreachableError",
    "UsageError",
    "open_store",
]
