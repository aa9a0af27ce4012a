"""A store in memory, and a wrapper that does something of the test's choosing at each call to a store."""

import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

from slowloop.contract.bundle import sha256
from slowloop.contract.errors import StoreUnreachableError
from slowloop.contract.store import ObjectInfo, Store
from slowloop.contract.store.base import require_inside


class MemoryStore(Store):
    """As S3 behaves. It is copied in an instant, so that each of hundreds of trials starts from the same state."""

    def __init__(self, objects=()):
        self.url, self._objects = f"memory://{uuid.uuid4().hex}", dict(objects)

    def copy(self):
        return MemoryStore(self._objects)

    def read(self, key):
        if require_inside(key) not in self._objects:
            raise FileNotFoundError(key)
        return self._objects[key][1]

    def write(self, key, data):
        self._objects[require_inside(key)] = (
            ObjectInfo(key, len(data), time.time(), f"{len(data)}-{sha256(data)}"),
            data,
        )

    def create(self, key, data):
        if absent := key not in self._objects:
            self.write(key, data)
        return absent

    def delete(self, key):
        self._objects.pop(key, None)

    def info(self, key):
        return self._objects[key][0] if key in self._objects else None

    def list(self, folder):
        return sorted(info for key, (info, _) in self._objects.items() if key.startswith(f"{folder}/".lstrip("/")))


class Call(NamedTuple):
    number: int
    name: str
    key: str
    perform: Callable

    @property
    def writes(self):
        return self.name in ("write", "create", "delete", "retire")

    def __str__(self):
        return f"call {self.number}, {self.name} {self.key}"


class Intercepted(Store):
    """`intercept(call)` answers each call, as `call.perform()` would."""

    def __init__(self, real, intercept=lambda call: call.perform()):
        self.url, self.calls, self._real, self._intercept = real.url, [], real, intercept

    def _call(self, name, key, *arguments):
        self.calls.append(Call(len(self.calls), name, key, lambda: getattr(self._real, name)(*arguments)))
        return self._intercept(self.calls[-1])

    def read(self, key):
        return self._call("read", key, key)

    def read_range(self, key, start, length):
        return self._call("read_range", key, key, start, length)

    def write(self, key, data):
        return self._call("write", key, key, data)

    def create(self, key, data):
        return self._call("create", key, key, data)

    def delete(self, key):
        return self._call("delete", key, key)

    def retire(self, listed, copy):
        return self._call("retire", listed.key, listed, copy)

    def is_at_rest(self, listed):
        return self._call("is_at_rest", listed.key, listed)

    def info(self, key):
        return self._call("info", key, key)

    def list(self, folder):
        return self._call("list", folder, folder)


class Crash(BaseException):
    """The process is dead: no handler runs, and no later call reaches the store."""


# Each of these takes the number of a call, and gives an `intercept`.


def crash_before(at):
    def intercept(call):
        if call.number >= at:
            raise Crash
        return call.perform()

    return intercept


def crash_after(at):
    def intercept(call):
        try:
            return call.perform() if call.number <= at else None
        finally:
            if call.number >= at:
                raise Crash

    return intercept


def timeout(at):
    """Or a 503: the stores report both in one way."""

    def intercept(call):
        if call.number == at:
            raise StoreUnreachableError("timed out")
        return call.perform()

    return intercept


def full_disk(at):
    def intercept(call):
        if call.number >= at and call.name in ("write", "create"):
            raise StoreUnreachableError("No space left on device")
        return call.perform()

    return intercept


def lost_answer(at):
    """The write succeeds, and reports failure."""

    def intercept(call):
        result = call.perform()
        if call.number == at:
            raise StoreUnreachableError("the connection was reset")
        return result

    return intercept


def repeated_request(at):
    """The client loses the answer and asks again by itself, so a create is told that its own key is taken."""

    def intercept(call):
        if call.number == at:
            call.perform()
        return call.perform()

    return intercept


def meanwhile(at, action):
    """Something else happens to the store just before the call."""

    def intercept(call):
        if call.number == at:
            action()
        return call.perform()

    return intercept
