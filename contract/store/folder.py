"""A store in a local or mounted folder."""

import contextlib
import errno
import logging
import os
import signal
import stat
import sys
import time
from collections.abc import Iterator

from slowloop.contract import keys
from slowloop.contract.errors import StoreError, StoreUnreachableError
from slowloop.contract.store.base import ObjectInfo, Store, UnusableKeyError, require_inside

TEMPORARY_PREFIX = ".slowloop-tmp-"
_OPEN_ELSEWHERE = 32  # Windows' ERROR_SHARING_VIOLATION.
_MOST_READS = 3  # One that never holds still is being appended to, and any reading is a true beginning of it.
_QUIET_SECONDS = 86_400  # After which a file counts as closed, where nothing can tell.
_REPLACE_PAUSES_SECONDS = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0)
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)
_NAME_TAKEN = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)

logger = logging.getLogger("slowloop.store")


class FolderStore(Store):
    """A symbolic link in the store's top level is its owner's choice, such as an inbox on another disk.

    Any deeper one could lead outside the store, so it is neither listed, read nor written through.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.url = os.path.abspath(os.path.expanduser(root))
        self._passed_over: set[str] = set()

    def read(self, key: str) -> bytes:
        """A file that is rewritten meanwhile could come out half old and half new, so it is read again."""
        with self._errors(key), open(self._path(key), "rb", buffering=0) as file:
            for _ in range(_MOST_READS):
                changed = os.fstat(file.fileno()).st_mtime_ns
                file.seek(0)
                data = file.read()
                if os.fstat(file.fileno()).st_mtime_ns == changed:
                    break
            return data

    def read_range(self, key: str, start: int, length: int) -> bytes:
        with self._errors(key), open(self._path(key), "rb") as file:
            file.seek(start)
            return file.read(length)

    def write(self, key: str, data: bytes) -> None:
        self._before_changing(key)
        with self._errors(key, writing=True), self._staged(key, data) as temporary:
            _replace(temporary, self._path(key))

    def create(self, key: str, data: bytes) -> bool:
        self._before_changing(key)
        with self._errors(key, writing=True), self._staged(key, data) as temporary:
            try:
                os.link(temporary, self._path(key))  # Atomic, and fails if the name is taken.
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                raise StoreError(
                    f"{self.url} lies on a file system with no hard links (such as FAT, or some shares), so two runs "
                    "could overwrite each other's ledger entries. Use another disk, or S3."
                ) from error
        return True

    def delete(self, key: str) -> None:
        self._before_changing(key)
        with contextlib.suppress(FileNotFoundError), self._errors(key):
            os.unlink(self._path(key))

    def retire(self, listed: ObjectInfo, copy: str) -> bool:
        """The file itself takes the copy's place, so that no write to it can be lost."""
        with contextlib.suppress(FileNotFoundError), self._errors(listed.key):
            path = self._path(listed.key)
            if not self.is_at_rest(listed):
                return False
            try:
                os.replace(path, self._path(copy))
            except OSError as error:
                if getattr(error, "winerror", None) == _OPEN_ELSEWHERE:
                    return False
                if error.errno != errno.EXDEV:
                    raise
                return super().retire(listed, copy)
            return True
        return False

    def is_at_rest(self, listed: ObjectInfo) -> bool:
        with contextlib.suppress(FileNotFoundError), self._errors(listed.key):
            is_open = _is_being_written(self._path(listed.key))
            if is_open and _is_being_written(os.path.join(self.url, keys.SETTINGS)):
                is_open = None  # NFSv4 refuses every lease.
            if is_open is None:
                is_open = time.time() - listed.modified < _QUIET_SECONDS
            return not is_open and super().is_at_rest(listed)
        return False

    def info(self, key: str) -> ObjectInfo | None:
        with contextlib.suppress(FileNotFoundError), self._errors(key):
            status = os.stat(self._path(key))
            return _describe(key, status) if stat.S_ISREG(status.st_mode) else None
        return None

    def list(self, folder: str) -> list[ObjectInfo]:
        with contextlib.suppress(FileNotFoundError), self._errors(folder):
            return sorted(self._walk(folder.strip("/")))
        return []

    def _walk(self, folder: str) -> Iterator[ObjectInfo]:
        with os.scandir(self._path(folder) if folder else self.url) as found:
            entries = [*found]
        for entry in entries:
            key = f"{folder}/{_printable(entry.name)}".lstrip("/")
            try:
                if entry.is_dir(follow_symlinks=not folder):
                    yield from self._walk(key)
                elif entry.is_file(follow_symlinks=not folder):
                    yield _describe(key, os.stat(entry.path))  # On Windows the entry's own lags behind a writer.
                elif entry.is_symlink():
                    self._pass_over(key, "it is a symbolic link. Put the file itself there")
            except PermissionError:  # One closed folder, such as lost+found, must not hide the others.
                self._pass_over(key, "permission denied. Give this user access to it")
            except OSError as error:
                if error.errno not in _NO_SUCH_FILE:  # Another run may have just archived it.
                    raise

    def _pass_over(self, key: str, reason: str) -> None:
        if key not in self._passed_over:
            self._passed_over.add(key)
            logger.warning("Passing over %r in %s: %s.", key, self.url, reason)

    def _path(self, key: str) -> str:
        top, *deeper = _raw(require_inside(key)).split("/")
        path = os.path.join(self.url, top)
        for name in deeper:
            path = os.path.join(path, name)
            if os.path.islink(path):
                raise OSError(errno.ELOOP, f"{path} is a symbolic link, which could lead outside the store")
        return path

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
            if not writing and error.errno in _NO_SUCH_FILE:
                raise FileNotFoundError(f"{self.url}/{key}") from error
            if error.errno in (*_NAME_TAKEN, errno.ELOOP):
                raise UnusableKeyError(f"{self.url}/{key} cannot be written: {error.strerror}.") from error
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


def _is_being_written(path: str) -> bool | None:
    """Linux refuses a lease on a file that is open for writing. None if it will not say, as of another user's file."""
    if sys.platform == "linux":
        import fcntl

        try:
            with open(path, "rb") as file:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The usual signal for a broken lease would kill us.
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return True if isinstance(error, BlockingIOError) else None
    return False


def _replace(source: str, target: str) -> None:
    """Windows refuses while anyone reads the target, which takes a moment."""
    for pause in _REPLACE_PAUSES_SECONDS if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)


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
