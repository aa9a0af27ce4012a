"""A store in a local or mounted folder."""

import contextlib
import os
import stat
from collections.abc import Iterator

from slowloop.contract.errors import StoreError, StoreUnreachableError
from slowloop.contract.store.base import ObjectInfo, Store, require_inside

TEMPORARY_PREFIX = ".slowloop-tmp-"


class FolderStore(Store):
    """Listings leave out symbolic links, which could lead outside the store."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.url = os.path.abspath(os.path.expanduser(root))

    def read(self, key: str) -> bytes:
        with self._errors(key), open(self._path(key), "rb") as file:
            return file.read()

    def read_range(self, key: str, start: int, length: int) -> bytes:
        with self._errors(key), open(self._path(key), "rb") as file:
            file.seek(start)
            return file.read(length)

    def write(self, key: str, data: bytes) -> None:
        with self._errors(key, writing=True), self._staged(key, data) as temporary:
            os.replace(temporary, self._path(key))

    def create(self, key: str, data: bytes) -> bool:
        with self._errors(key, writing=True), self._staged(key, data) as temporary:
            try:
                os.link(temporary, self._path(key))  # Atomic, and fails if the name is taken.
            except FileExistsError:
                return False
        return True

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._errors(key):
            os.unlink(self._path(key))

    def info(self, key: str) -> ObjectInfo | None:
        with contextlib.suppress(FileNotFoundError), self._errors(key):
            status = os.lstat(self._path(key))
            return _describe(key, status) if stat.S_ISREG(status.st_mode) else None
        return None

    def list(self, folder: str) -> list[ObjectInfo]:
        with self._errors(folder):
            return sorted(self._walk(folder.strip("/")))

    def _walk(self, folder: str) -> Iterator[ObjectInfo]:
        try:
            with os.scandir(self._path(folder) if folder else self.url) as found:
                entries = [*found]
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            key = f"{folder}/{_printable(entry.name)}".lstrip("/")
            if entry.is_dir(follow_symlinks=False):
                yield from self._walk(key)
            elif entry.is_file(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):  # Another run may have just archived it.
                    yield _describe(key, entry.stat())

    def _path(self, key: str) -> str:
        return os.path.join(self.url, *_raw(require_inside(key)).split("/"))

    @contextlib.contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[str]:
        folder = os.path.dirname(self._path(key))
        _make_folder(folder)
        temporary = os.path.join(folder, TEMPORARY_PREFIX + os.urandom(8).hex())
        try:
            with open(temporary, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield temporary
            _sync_folder(folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)

    @contextlib.contextmanager
    def _errors(self, key: str, *, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except PermissionError as error:
            raise StoreError(f"{self.url}/{key}: permission denied. Give this user access to it.") from error
        except OSError as error:
            if not writing and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise FileNotFoundError(f"{self.url}/{key}") from error
            raise StoreUnreachableError(f"{self.url}/{key}: {error.strerror}. Mend that and try again.") from error


# Python keeps a name's non-UTF-8 bytes as lone surrogates, which JSON and Parquet refuse.
# Keys hold them as private-use characters instead.
_TO_PRIVATE_USE = {0xDC80 + byte: 0x10FF00 + byte for byte in range(128)}
_FROM_PRIVATE_USE = {private: surrogate for surrogate, private in _TO_PRIVATE_USE.items()}


def _printable(name: str) -> str:
    return name if name.isascii() else name.translate(_TO_PRIVATE_USE)


def _raw(key: str) -> str:
    return key if key.isascii() else key.translate(_FROM_PRIVATE_USE)


def _describe(key: str, status: os.stat_result) -> ObjectInfo:
    # The change time catches a rewrite that kept the size and restored the modification time, as `cp -p` does.
    return ObjectInfo(
        key, status.st_size, status.st_mtime, f"{status.st_size}-{status.st_ctime_ns}-{status.st_mtime_ns}"
    )


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        if parent != folder:
            _make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    """Make a new name survive a power cut. Windows and some network file systems have no such call."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
