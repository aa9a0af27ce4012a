"""Naming a store on servers that many stores share."""

import hashlib
import os

from slowloop.contract.store import Store


def address_of(store: Store) -> str:
    """The same however the store was spelt."""
    return store.url if "://" in store.url else os.path.realpath(store.url)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:16]
