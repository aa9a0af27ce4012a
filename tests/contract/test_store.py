"""What every kind of store promises."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from slowloop.contract import open_store
from slowloop.contract.errors import UsageError
from tests.support.names import ODD_NAMES

# moto makes no promise about requests that overlap.
on_real_stores = pytest.mark.parametrize(
    "any_store", ["folder", pytest.param("minio", marks=pytest.mark.slow)], indirect=True
)


def keys_of(store, folder=""):
    return [info.key for info in store.list(folder)]


def test_what_is_written_is_read_replaced_and_deleted(any_store):
    any_store.write("a/b/c", b"first")
    any_store.write("a/b/c", b"0123456789")
    assert any_store.read("a/b/c") == b"0123456789"
    assert [any_store.read_range("a/b/c", *span) for span in ((0, 3), (8, 5), (4, 0))] == [b"012", b"89", b""]
    any_store.delete("a/b/c")
    any_store.delete("a/b/c")
    assert keys_of(any_store) == []


@pytest.mark.parametrize("key", ["absent", "folder", "folder/file/below"])
def test_a_key_that_holds_no_object_is_missing(any_store, key):
    any_store.write("folder/file", b"data")
    with pytest.raises(FileNotFoundError):
        any_store.read(key)
    assert any_store.info(key) is None
    assert any_store.read_if_present(key) is None


@pytest.mark.parametrize(("first", "second"), [(b"first", b"second"), (b"", b"second"), (b"first", b"")])
def test_create_never_replaces(any_store, first, second):
    assert any_store.create("key", first)
    assert not any_store.create("key", second)
    assert any_store.read("key") == first
    assert keys_of(any_store) == ["key"]


@on_real_stores
def test_one_of_several_racing_creates_wins(any_store):
    racers, start = [open_store(any_store.url) for _ in range(6)], threading.Barrier(6)

    def race(key, racer):
        start.wait(60)
        return racers[racer].create(key, bytes([racer]) * 10_000)

    with ThreadPoolExecutor(6) as pool:
        for key in map(str, range(10)):
            won = list(pool.map(race, [key] * 6, range(6)))
            assert sum(won) == 1
            assert any_store.read(key) == bytes([won.index(True)]) * 10_000


@on_real_stores
def test_a_reader_never_sees_half_of_a_write(any_store):
    contents, writer = [bytes([fill]) * 300_000 for fill in range(12)], open_store(any_store.url)
    writer.write("key", contents[0])
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [writer.write("key", data) for data in contents])
        while not writing.done():
            assert any_store.read("key") in contents
        writing.result()


def test_a_listing_is_sorted_deep_and_keeps_to_its_folder(any_store):
    for key in ("inbox/b", "inbox/a/z", "inbox/a.csv", "inbox2/c", "inboxed"):
        any_store.write(key, key.encode())
    assert keys_of(any_store, "inbox") == ["inbox/a.csv", "inbox/a/z", "inbox/b"]
    assert any_store.list("nothing") == any_store.list("inboxed") == []
    for listed in any_store.list(""):
        info = any_store.info(listed.key)
        assert (listed.size, listed.fingerprint) == (len(listed.key), info.fingerprint)
        assert listed.modified == pytest.approx(info.modified, abs=1)


def test_another_writer_is_seen_at_once(any_store):
    assert (any_store.list("inbox"), any_store.info("inbox/new")) == ([], None)
    open_store(any_store.url).write("inbox/new", b"data")
    assert keys_of(any_store, "inbox") == ["inbox/new"]
    assert any_store.read("inbox/new") == b"data"


def test_odd_names_stay_text(any_store):
    for name in ODD_NAMES:
        assert any_store.create(f"inbox/{name}", name.encode())
    assert keys_of(any_store) == sorted(f"inbox/{name}" for name in ODD_NAMES)
    for done, name in enumerate(ODD_NAMES, 1):
        assert any_store.read(f"inbox/{name}") == name.encode()
        any_store.delete(f"inbox/{name}")
        assert len(any_store.list("inbox")) == len(ODD_NAMES) - done


@pytest.mark.parametrize("key", ["../beside", "a/../../beside", "/root", "a//b", "a/./b", "a/", "", "a\0b"])
def test_a_key_that_could_leave_the_store_is_refused(any_store, key):
    for call in (any_store.read, any_store.info, any_store.delete):
        with pytest.raises(UsageError):
            call(key)
    for call in (any_store.write, any_store.create):
        with pytest.raises(UsageError):
            call(key, b"data")


def test_only_an_unchanged_object_is_retired(any_store):
    any_store.write("archive/log", b"rows")
    any_store.write("inbox/log", b"rows")
    stale = any_store.info("inbox/log")
    any_store.write("inbox/log", b"rows, and more")
    assert not any_store.retire(stale, "archive/log")
    assert any_store.read("inbox/log") == b"rows, and more"

    any_store.write("inbox/log", b"rows")
    [listed] = any_store.list("inbox")
    assert any_store.retire(listed, "archive/log")
    assert not any_store.retire(listed, "archive/log")
    assert keys_of(any_store) == ["archive/log"]
    assert any_store.read("archive/log") == b"rows"


@pytest.mark.parametrize("location", ["gs://user:secret@bucket/x", "s3://user:secret@bucket/x", "s3://", ""])
def test_a_location_that_is_no_store_is_refused_without_its_secret(location):
    with pytest.raises(UsageError) as caught:
        open_store(location)
    assert "secret@" not in str(caught.value)
