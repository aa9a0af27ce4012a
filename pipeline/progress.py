"""A line of progress now and then, for work that turns out to be long."""

import logging
import time

SECONDS_BETWEEN_LINES = 10.0

logger = logging.getLogger(__name__)


class Progress:
    def __init__(self, what: str) -> None:
        self._what = what
        self._last = time.monotonic()

    def __call__(self, share_done: float) -> None:
        if time.monotonic() - self._last >= SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            logger.info("%s: %.0f%%", self._what, 100 * share_done)
