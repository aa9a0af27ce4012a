"""The storage boundary. Every byte that slowloop keeps passes through these calls."""

import os
from abc import ABC, abstractmethod
from typing import NamedTuple

from slowloop.contract import keys
from slowloop.contract.errors import StoreError, UsageError

_PROBE = f"{keys.LEDGER}/probe-"
# Not the inbox: a collector may have no right to write anywhere else, and shares no key with another writer.
_KEPT_BY_THE_PIPELINE = (keys.LEDGER, keys.TABLE, keys.POLICIES, keys.ARCHIVE, keys.QUARANTINE)


class UnusableKeyError(StoreError):
    """Nothing can be written under this key: it is too long, or a folder or a link is in its way."""


class ObjectInfo(NamedTuple):
    key: str
    size: int
    modified: float  # Seconds since 1970.
    fingerprint: str  # Changes whenever the content may have.


class Store(ABC):
    """Keys are relative, use "/", and are never read as patterns.

    A missing key raises FileNotFoundError, and any other fault a StoreError. Readers never see half of a write.
    """

    url: str  # Absolute, and free of secrets.
    _is_exclusive = False

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """Create or replace."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent, and say whether it was. Of several racing calls one wins."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Deleting a missing key is no error."""

    @abstractmethod
    def info(self, key: str) -> ObjectInfo | None: ...

    @abstractmethod
    def list(self, folder: str) -> list[ObjectInfo]:
        """Every object under the folder, at any depth, sorted by key. "" is the whole store."""

    def retire(self, listed: ObjectInfo, copy: str) -> bool:
        """Remove an object whose bytes are kept at `copy`, unless it has changed since it was listed.

        What is written to it at the last instant stays where it is, or ends up at `copy`.
        """
        if not self.is_at_rest(listed):
            return False
        self.delete(listed.key)
        return True

    def is_at_rest(self, listed: ObjectInfo) -> bool:
        """Whether it is as it was listed and, as far as the store can tell, nobody is writing it."""
        latest = self.info(listed.key)
        return latest is not None and latest.fingerprint == listed.fingerprint

    def read_range(self, key: str, start: int, length: int) -> bytes:
        return self.read(key)[start : start + length]

    def read_if_present(self, key: str) -> bytes | None:
        try:
            return self.read(key)
        except FileNotFoundError:
            return None

    def _before_changing(self, key: str) -> None:
        """A server may ignore create-if-absent, an old botocore drops it, and a share may have no hard links."""
        if not self._is_exclusive and key.partition("/")[0] in _KEPT_BY_THE_PIPELINE and not key.startswith(_PROBE):
            require_create_if_absent(self)
            self._is_exclusive = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"


def require_inside(key: str) -> str:
    if any(part in ("", ".", "..") for part in key.split("/")) or "\0" in key:
        raise UsageError(f"{key!r} is not a key inside the store. Give a relative path with no '.' or '..' in it.")
    return key


def require_create_if_absent(store: Store) -> None:
    key = _PROBE + os.urandom(16).hex()
    store.create(key, b"first")
    overwrote = store.create(key, b"second") or store.read(key) != b"first"
    store.delete(key)
    if overwrote:
        raise StoreError(
            f"The server behind {store.url} ignores create-if-absent (If-None-Match), so two runs could overwrite "
            "each other's ledger entries. Upgrade it and botocore, or "
            "use AWS S3, MinIO, SeaweedFS or a folder."
        )
