import errno
import os
import sys
from pathlib import Path

import pytest

from slowloop.contract.errors import StoreError, StoreUnreachableError
from slowloop.contract.store import UnusableKeyError


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/private.csv").write_bytes(b"private")
    return tmp_path / "outside"


def test_links_below_the_top_level_lead_nowhere(store, outside, caplog):
    store.write("inbox/real.csv", b"rows")
    inbox = Path(store.url, "inbox")
    (inbox / "file.csv").symlink_to(outside / "private.csv")
    (inbox / "folder").symlink_to(outside)
    (inbox / "loop").symlink_to(inbox)
    (inbox / "broken").symlink_to(outside / "nothing")

    assert [info.key for info in store.list("inbox")] == [info.key for info in store.list("")] == ["inbox/real.csv"]
    assert len([message for message in caplog.messages if "symbolic link" in message]) == 4  # Once each.
    assert store.list("inbox/folder") == []
    for key in ("inbox/file.csv", "inbox/folder/private.csv"):
        assert store.info(key) is None
        assert store.read_if_present(key) is None
        store.delete(key)
    for key in ("inbox/file.csv", "inbox/folder/private.csv", "inbox/folder/new/new.csv", "inbox/broken"):
        with pytest.raises(UnusableKeyError, match="symbolic link"):
            store.write(key, b"overwritten")
    assert [(path.name, path.read_bytes()) for path in outside.iterdir()] == [("private.csv", b"private")]


def test_a_link_in_the_top_level_is_followed(store, outside):
    store.write("ledger/1", b"entry")
    Path(store.url, "inbox").symlink_to(outside)
    assert [info.key for info in store.list("")] == ["inbox/private.csv", "ledger/1"]
    assert store.read("inbox/private.csv") == b"private"


@pytest.mark.parametrize("key", ["file/below", "file/far/below", "folder", "n" * 300])
def test_a_key_that_the_file_system_cannot_hold_is_no_passing_fault(store, key):
    store.write("file", b"data")
    store.write("folder/file", b"data")
    with pytest.raises(UnusableKeyError):
        store.write(key, b"other")
    assert [info.key for info in store.list("")] == ["file", "folder/file"]


def test_a_full_disk_leaves_the_old_content_and_no_litter(store, monkeypatch):
    store.write("key", b"old")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    for call, key in ((store.write, "key"), (store.create, "new")):
        with pytest.raises(StoreUnreachableError, match="No space left"):
            call(key, b"new")
    assert os.listdir(store.url) == ["key"]
    assert store.read("key") == b"old"


def test_a_file_that_is_rewritten_during_its_reading_is_read_again(store, monkeypatch):
    store.write("log", b"old")
    path, fstat, calls = Path(store.url, "log"), os.fstat, []

    def rewrite_before_the_second_look(descriptor):
        calls.append(descriptor)
        if len(calls) == 2:
            path.write_bytes(b"new, and longer")
            os.utime(path, (1, 1))
        return fstat(descriptor)

    monkeypatch.setattr(os, "fstat", rewrite_before_the_second_look)
    assert store.read("log") == b"new, and longer"


def test_a_file_system_with_no_hard_links_is_named(store, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    with pytest.raises(StoreError, match="no hard links"):
        store.create("key", b"data")


def test_a_closed_folder_does_not_hide_the_others(store, monkeypatch, caplog):
    store.write("inbox/closed/a", b"a")
    store.write("inbox/open/b", b"b")
    scandir = os.scandir  # Permission bits would not stop root.
    monkeypatch.setattr(
        os, "scandir", lambda path: (failing(errno.EACCES) if path.endswith("closed") else scandir)(path)
    )
    assert [info.key for info in store.list("inbox")] == ["inbox/open/b"]
    assert "inbox/closed" in caplog.text
    with pytest.raises(StoreError, match="permission denied"):
        store.list("inbox/closed")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_has_a_key_that_json_can_hold(store):
    store.write("inbox/plain", b"")
    with open(os.fsencode(store.url) + b"/inbox/temp\xe9rature.csv", "wb") as file:
        file.write(b"rows")
    key = store.list("inbox")[1].key
    assert store.read(key.encode().decode()) == b"rows"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell")
def test_a_file_that_is_open_for_writing_is_not_retired(store):
    store.write("archive/log", b"rows")
    store.write("inbox/log", b"rows")
    with open(Path(store.url, "inbox/log"), "ab"):
        assert not store.retire(store.info("inbox/log"), "archive/log")
    assert store.retire(store.info("inbox/log"), "archive/log")


def test_a_file_on_another_disk_is_retired_by_deleting_it(store, monkeypatch):
    store.write("archive/log", b"rows")
    store.write("inbox/log", b"rows")
    monkeypatch.setattr(os, "replace", failing(errno.EXDEV))
    assert store.retire(store.info("inbox/log"), "archive/log")
    assert [info.key for info in store.list("")] == ["archive/log"]
