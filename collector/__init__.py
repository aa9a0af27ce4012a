"""The rig's end: act, journal, upload, fetch the policy."""

from slowloop.collector.link import SyncResult
from slowloop.collector.rig import Collector, Receipt

__all__ = ["Collector", "Receipt", "SyncResult"]
