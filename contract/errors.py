"""Expected errors. Each message gives the cause and the remedy; commands print it with no traceback."""


class SlowloopError(Exception):
    exit_status = 1


class UsageError(SlowloopError, ValueError):
    """Wrong arguments or settings. Trying again cannot help."""

    exit_status = 2


class DataError(SlowloopError, ValueError):
    """A file or a value is at fault."""


class StoreError(SlowloopError):
    """The store is damaged, is too new for this program, or denies access."""


class StoreUnreachableError(StoreError):
    """A fault that may pass: a timeout, a 503, a full disk. A failed write may still have happened."""


def require_known_format(what: str, found: object, known: int) -> None:
    if not isinstance(found, int):
        raise StoreError(f"{what} has no format number, so it is damaged. Run `slowloop verify` on the store.")
    if found > known:
        raise StoreError(f"{what} has format {found}, and this slowloop reads up to format {known}. Upgrade slowloop.")
