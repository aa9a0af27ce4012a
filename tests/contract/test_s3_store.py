import contextlib
import uuid

import pytest

from slowloop.contract import open_store
from slowloop.contract.errors import StoreError, StoreUnreachableError
from tests.support.proxy import HANG_UP, proxy, s3_error


@pytest.fixture
def behind(moto_server, monkeypatch):
    """An empty store on a server whose answers the test decides."""
    with contextlib.ExitStack() as stack:

        def start(meddle):
            server = stack.enter_context(proxy(moto_server, meddle))
            for name, value in server.environment.items():
                monkeypatch.setenv(name, value)
            return open_store(f"s3://{server.bucket}/{uuid.uuid4().hex}")

        yield start


def at_first(*answers):
    waiting = list(answers)
    return lambda request, forward: waiting.pop(0) if waiting else forward()


def test_a_listing_of_several_pages_is_whole(behind):
    pages = []

    def three_to_a_page(request, forward):
        if "list-type" in request.path:
            request.path += "&max-keys=3"
            pages.append(request.path)
        return forward()

    store, names = behind(three_to_a_page), [f"inbox/{number} +.csv" for number in range(8)]
    for name in names:
        store.write(name, b"rows")
    assert [info.key for info in store.list("inbox")] == names
    assert len(pages) == 3


@pytest.mark.parametrize(
    "answer",
    [s3_error(503, "SlowDown"), s3_error(409, "ConditionalRequestConflict"), HANG_UP],
    ids=["503", "409", "hang-up"],
)
def test_a_brief_fault_is_ridden_out(behind, answer):
    store = behind(at_first(answer))
    assert store.create("key", b"data")
    assert store.read("key") == b"data"


@pytest.mark.parametrize(
    "answer", [s3_error(507, "XMinioStorageFull"), s3_error(503, "ServiceUnavailable")], ids=["507", "503"]
)
def test_a_lasting_fault_is_never_taken_for_an_answer(behind, answer):
    store = behind(lambda request, forward: answer)
    store._s3.retries = 1
    for call in (store.read_if_present, store.info, store.list, lambda key: store.create(key, b"data")):
        with pytest.raises(StoreUnreachableError):
            call("key")


def test_a_download_that_breaks_off_is_not_returned(behind):
    def cut_short(request, forward):
        status, headers, body = forward()
        return status, headers, body[: len(body) // 2] if request.command == "GET" else body

    store = behind(cut_short)
    store.write("key", b"0123456789")
    with pytest.raises(StoreUnreachableError):
        store.read("key")


def test_denied_access_and_a_missing_bucket_are_explained(behind):
    store = behind(at_first(s3_error(403, "AccessDenied")))
    with pytest.raises(StoreError, match="access denied") as caught:
        store.read("key")
    assert not isinstance(caught.value, StoreUnreachableError)
    with pytest.raises(StoreError, match="no bucket 'absent'"):
        open_store("s3://absent/prefix").read_if_present("key")


def test_a_server_that_rejects_conditions_is_refused_for_create_and_tolerated_for_delete(behind):
    def unconditional(request, forward):
        conditional = "If-None-Match" in request.headers or "If-Match" in request.headers
        return s3_error(501, "NotImplemented") if conditional else forward()

    store = behind(unconditional)
    with pytest.raises(StoreError, match="no create-if-absent"):
        store.create("key", b"data")
    store.write("key", b"data")
    assert store.retire(store.info("key"), "copy")
    assert store.list("") == []


def test_an_upload_between_the_last_look_and_the_delete_is_kept(behind, moto_server):
    def upload_first(request, forward):
        if request.command == "DELETE":
            bucket, _, key = request.path[1:].partition("/")
            moto_server.client().put_object(Bucket=bucket, Key=key, Body=b"rows, and more")
        return forward()

    store = behind(upload_first)
    store.write("inbox/log", b"rows")
    assert not store.retire(store.info("inbox/log"), "archive/log")
    assert store.read("inbox/log") == b"rows, and more"
