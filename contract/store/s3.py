"""A store under an S3 prefix. Endpoint and keys come from the usual AWS variables and files."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

from slowloop.contract.errors import SlowloopError, StoreError, StoreUnreachableError, UsageError
from slowloop.contract.store.base import ObjectInfo, Store, UnusableKeyError, require_inside

_TIMEOUTS = {"connect_timeout": 5, "read_timeout": 60, "retries": {"total_max_attempts": 2}}
_CONFLICT_PAUSES_SECONDS = (0.1, 0.5, 2.0)
_UNUSABLE_KEY = (
    *("KeyTooLongError", "XMinioInvalidObjectName", "XMinioObjectExistsAsDirectory", "XMinioParentIsObject"),
    *("ExistingObjectIsDirectory", "ExistingObjectIsFile"),  # SeaweedFS
)


class S3Store(Store):
    """`options` go to s3fs.S3FileSystem, for callers that hold their own keys."""

    def __init__(self, url: str, **options: Any) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").strip("/").partition("/")
        if not self._bucket or "@" in self._bucket or ":" in self._bucket:
            raise UsageError(
                "An S3 store is written s3://bucket/prefix. Keys go in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and the server's address in AWS_ENDPOINT_URL."
            )
        self._prefix = f"{prefix}/" if prefix else ""
        self.url = f"s3://{self._bucket}/{prefix}".rstrip("/")
        self._options = options
        self._filesystems: dict[int, Any] = {}  # By process: a forked child cannot use its parent's connections.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_filesystems": {}, "_is_exclusive": False}

    @property
    def _s3(self) -> Any:
        if (process := os.getpid()) not in self._filesystems:
            try:
                import s3fs
            except ImportError as error:
                raise UsageError("An s3:// store needs the s3fs package: pip install s3fs") from error
            options = {"config_kwargs": _TIMEOUTS, **self._options}
            self._filesystems[process] = s3fs.S3FileSystem(
                use_listings_cache=False, max_concurrency=1, skip_instance_cache=True, **options
            )
            self._filesystems[process].retries = 3
        return self._filesystems[process]

    def read(self, key: str) -> bytes:
        return self._get(key)

    def read_range(self, key: str, start: int, length: int) -> bytes:
        return self._get(key, Range=f"bytes={start}-{start + length - 1}") if length else b""

    def _get(self, key: str, **request: str) -> bytes:
        from fsspec.asyn import sync

        with self._errors(key):
            response = self._s3.call_s3("get_object", **self._address(key), **request)
            return bytes(sync(self._s3.loop, response["Body"].read))

    def write(self, key: str, data: bytes) -> None:
        self._before_changing(key)
        with self._errors(key, writing=True):
            self._s3.call_s3("put_object", Body=data, **self._address(key))

    def create(self, key: str, data: bytes) -> bool:
        self._before_changing(key)
        pauses = iter(_CONFLICT_PAUSES_SECONDS)
        with self._errors(key, writing=True):
            while True:
                try:
                    self._s3.call_s3("put_object", Body=data, IfNoneMatch="*", **self._address(key))
                except OSError as error:
                    if _error_code(error) == "PreconditionFailed":
                        return False
                    if _error_code(error) == "NotImplemented":
                        raise StoreError(
                            f"The server behind {self.url} has no create-if-absent (If-None-Match), which the ledger "
                            "needs. Upgrade it, or use AWS S3, MinIO, SeaweedFS or a folder."
                        ) from error
                    # AWS answers so while another write to the key is under way, and that one may yet fail.
                    if _error_code(error) != "ConditionalRequestConflict" or not (pause := next(pauses, 0)):
                        raise
                    time.sleep(pause)
                else:
                    return True

    def delete(self, key: str) -> None:
        self._before_changing(key)
        with contextlib.suppress(FileNotFoundError), self._errors(key):
            self._s3.call_s3("delete_object", **self._address(key))

    def retire(self, listed: ObjectInfo, copy: str) -> bool:
        """A server that honours If-Match on a delete closes the gap between the two requests."""
        if not self.is_at_rest(listed):
            return False
        tag = listed.fingerprint.partition("-")[2]
        with contextlib.suppress(FileNotFoundError), self._errors(listed.key):
            try:
                self._s3.call_s3("delete_object", IfMatch=f'"{tag}"', **self._address(listed.key))
            except OSError as error:
                if _error_code(error) in ("PreconditionFailed", "ConditionalRequestConflict"):
                    return False
                if _error_code(error) != "NotImplemented":
                    raise
                return super().retire(listed, copy)
            return True
        return False

    def info(self, key: str) -> ObjectInfo | None:
        with contextlib.suppress(FileNotFoundError), self._errors(key):
            head = self._s3.call_s3("head_object", **self._address(key))
            return _describe(key, head["ContentLength"], head)
        return None

    def list(self, folder: str) -> list[ObjectInfo]:
        request = {"Bucket": self._bucket, "Prefix": self._prefix + f"{folder.strip('/')}/".lstrip("/")}
        found = []
        with self._errors(folder):
            while True:
                page = self._s3.call_s3("list_objects_v2", **request)
                for item in page.get("Contents", ()):
                    if not item["Key"].endswith("/"):  # Consoles mark folders with empty objects.
                        found.append(_describe(item["Key"].removeprefix(self._prefix), item["Size"], item))
                if not page.get("IsTruncated"):
                    return sorted(found)
                request["ContinuationToken"] = page["NextContinuationToken"]

    def _address(self, key: str) -> dict[str, str]:
        """Bucket and key go to s3fs apart: in a path it would read `*` as a pattern and `?versionId=` as a version."""
        return {"Bucket": self._bucket, "Key": self._prefix + require_inside(key)}

    @contextlib.contextmanager
    def _errors(self, key: str, *, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except SlowloopError:
            raise
        except Exception as error:  # s3fs, botocore and aiohttp each have their own family of errors.
            if _error_code(error) == "NoSuchBucket":
                raise StoreError(f"There is no bucket {self._bucket!r}. Create it, or mend the URL.") from error
            if isinstance(error, FileNotFoundError) or _error_code(error) in _UNUSABLE_KEY:
                if writing:
                    raise UnusableKeyError(f"{self.url}/{key} cannot be written: {error}") from error
                raise FileNotFoundError(f"{self.url}/{key}") from error
            if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
                self._filesystems.clear()  # A session reads its keys once, and they may have been renewed.
                raise StoreError(
                    f"{self.url}/{key}: access denied ({error}). Check AWS_ACCESS_KEY_ID, "
                    "AWS_SECRET_ACCESS_KEY or AWS_PROFILE, and the bucket's permissions."
                ) from error
            raise StoreUnreachableError(
                f"{self.url}/{key}: {str(error) or type(error).__name__}. Check the network and AWS_ENDPOINT_URL."
            ) from error


def _describe(key: str, size: int, item: dict[str, Any]) -> ObjectInfo:
    tag = item["ETag"].strip('"')
    return ObjectInfo(key, size, item["LastModified"].timestamp(), f"{size}-{tag}")


def _error_code(error: BaseException) -> str | None:
    response = getattr(error.__cause__, "response", None) or {}
    code: str | None = response.get("Error", {}).get("Code")
    return code
