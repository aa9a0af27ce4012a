"""Access to one experiment's store: a folder or an s3:// prefix behind one interface."""

import os

from slowloop.contract.errors import UsageError
from slowloop.contract.store.base import ObjectInfo, Store, UnusableKeyError
from slowloop.contract.store.folder import FolderStore

StoreLike = Store | str | os.PathLike[str]

__all__ = ["FolderStore", "ObjectInfo", "Store", "StoreLike", "UnusableKeyError", "open_store"]


def open_store(location: StoreLike) -> Store:
    """Touches neither disk nor network."""
    if isinstance(location, Store):
        return location
    text = os.fspath(location)
    if text.startswith("s3://"):
        from slowloop.contract.store.s3 import S3Store

        return S3Store(text)
    if "://" in text or not text:
        scheme = text.partition("://")[0]  # The rest of a URL may hold a password.
        raise UsageError(f"A store is a folder or an s3://bucket/prefix URL, and {scheme + '://'!r} is neither.")
    return FolderStore(text)
