"""`slowloop act` and `slowloop wait`."""

import json
import os
import socket
import subprocess
import sys
import threading

import pytest

from slowloop.cli.main import main
from slowloop.collector import link
from slowloop.collector.wait_command import wait_for_policy
from slowloop.contract import Policy, StoreUnreachableError, keys, open_store
from slowloop.contract.store import FolderStore
from tests.support.programs import slowloop, slowloop_command
from tests.support.rigs import THREE, eventually, publish, random_bundle, uploaded_rows, uploaded_steps


@pytest.fixture
def act(store, tmp_path, capsys):
    def call(*flags, expect=0):
        status = main(["act", store.url, "--workdir", str(tmp_path / "rig"), *map(str, flags)])
        out, call.stderr = capsys.readouterr()
        assert status == expect, call.stderr
        return json.loads(out) if out else None

    return call


def test_every_kind_of_call_has_its_flags(store, act, tmp_path):
    publish(store, random_bundle(action=THREE), rewards="late")
    (tmp_path / "obs.json").write_text("[1, 1]")
    first = act("--obs", "[0, 0]", "--mask", "[0, 0, 1]", "--no-train", "--request-id", "a", "--name", "oven")
    assert first.items() >= {"action": 2, "policy_version": 0, "episode": 0, "step": 0}.items()
    assert act("--obs", "[0, 0]", "--request-id", "a") == first
    act("--applied-action", 1)
    act("--obs", f"@{tmp_path}/obs.json", "--log-action", 0, "--time", 7)
    assert act("--obs", "[2, 2]", "--reward", "-1e-3", "--truncated")["action"] is None
    act("--reward", -5, "--step", 0)
    act("--obs", "[3, 3]", "--no-explore", "--episode", "b")
    act("--new-episode", "--episode", "b")
    one, two, three = uploaded_steps(store)
    assert one.items() >= {"source": first["source"], "train": False, "applied_action": 1, "reward": -5}.items()
    assert two.items() >= {"obs": [1, 1], "action": 0, "policy_version": None, "time": 7, "reward": -1e-3}.items()
    assert three.items() >= {"episode": "b", "explore": False}.items()
    assert uploaded_rows(store)[-1]["interrupted"]


def test_a_peek_prints_the_distribution(store, act):
    policy = Policy(publish(store, random_bundle(action=THREE, guards={"fallback_action": 2})))
    seen = act("--peek", "--obs", "[0, 1]", "--mask", "[1, 0, 1]", "--log-action", 2)
    assert seen["logp"] == pytest.approx(policy.log_prob([0, 1], 2, mask=[1, 0, 1]))
    assert seen["probabilities"][0][1] == 0
    assert sum(seen["probabilities"][0]) == pytest.approx(1)
    assert act("--peek", "--obs", "[NaN, null]") == {"action": 2, "policy_version": 0}
    assert uploaded_rows(store) == []


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--obs", "[0,5 1]"], 2, "--obs is not JSON"),
        (["--obs", "[" * 100_000], 2, "--obs is not JSON"),
        (["--obs", "@missing.json"], 2, "cannot be read"),
        (["--obs", f"[{10**400}, 0]"], 1, "infinity"),
        (["--obs", '{"a": 1}'], 1, "must be numbers"),
        (["--obs", "[0, 0]", "--step", 3], 2, "['step'] cannot be part of a step"),
        (["--obs", "[0, 0]", "--seed", -1], 2, "from 0 up"),
        (["--log-action", 1], 2, "obs is missing"),
        (["--stream", "--reward", 1], 2, "belongs in each request"),
        ([], 2, "nothing to do"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_wrong_calls_are_explained(flags, status, message, store, act):
    publish(store)
    assert act(*flags, expect=status) is None
    assert message in act.stderr


def test_it_syncs_by_itself_and_switches_policy_between_episodes_or_when_told(store, act):
    publish(store)

    def step(*flags):
        return act("--obs", "[0, 0]", "--reward", 0, *flags)["policy_version"], len(uploaded_steps(store))

    assert step() == (0, 1)
    publish(store, random_bundle(version=1))
    assert step("--no-sync") == (0, 1)
    assert step("--sync-every", "1h") == (0, 1)
    assert step() == (0, 4)
    assert step("--sync") == (1, 5)
    step("--terminated")
    publish(store, random_bundle(version=2))
    assert step() == (2, 6)
    os.rename(store.url, store.url + "-away")
    assert act("--obs", "[0, 0]", "--reward", 0)["action"]
    assert "Could not sync" in act.stderr
    assert act("--sync")["unsent_steps"] == 1


def test_a_stream_answers_each_line_and_outlives_wrong_ones(store, tmp_path):
    publish(store)
    command = slowloop_command("act", store.url, "--workdir", tmp_path / "rig", "--stream")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def ask(line):
            process.stdin.write(line + b"\r\n")
            return json.loads(process.stdout.readline())

        first = ask(b'{"obs": [0, 0], "reward": null, "terminated": false}')
        for wrong in (b"{", b"[1]", b"\xff", b'{"obz": 1}', b'{"obs": [1, 1], "reward": 1, "terminated": "no"}'):
            assert ask(wrong).keys() == {"error", "status"}
        publish(store, random_bundle(version=1))
        assert ask(b'{"obs": [1, 1], "reward": 2, "terminated": 1}')["action"] is None
        assert [(step["action"], step["reward"]) for step in uploaded_steps(store)] == [(first["action"], 2)]
        assert ask(b'{"obs": [0, 0]}')["policy_version"] == 1
    assert process.returncode == 0
    assert len(uploaded_steps(store)) == 2


def test_on_s3_the_command_ends_without_waiting_and_the_step_follows(moto_server, tmp_path, monkeypatch):
    for name, value in moto_server.environment.items():
        monkeypatch.setenv(name, value)
    store = open_store(f"s3://{moto_server.bucket}/{tmp_path.name}")
    publish(store)
    call = ("act", store.url, "--workdir", tmp_path / "rig", "--obs", "[0, 0]")
    slowloop(*call)
    eventually(lambda: len(uploaded_steps(store)) == 1)
    eventually(lambda: not (tmp_path / "rig" / "collector.sqlite-wal").exists())  # That sync's process has ended.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "Could not sync" not in slowloop(*call, "--reward", 1).stderr
        silent.settimeout(120)
        connection, _ = silent.accept()
        connection.recv(10_000)  # The command has ended, and its sync is still waiting for this reply.
        connection.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        connection.close()
        eventually(lambda: not (tmp_path / "rig" / "collector.sqlite-wal").exists())
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server.endpoint)
    assert "In touch" in slowloop(*call, "--reward", 2, "--terminated").stderr
    assert [step["reward"] for step in uploaded_steps(store)] == [1, 2]


def test_a_step_imports_no_heavy_package(store, tmp_path):
    publish(store)
    code = "import sys; from slowloop.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "act", store.url, "--workdir", tmp_path / "rig", "--obs", "[0, 0]"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "sqlite3" in loaded
    assert not loaded & {"asyncio", "fsspec", "gymnasium", "pandas", "pyarrow", "pydantic", "torch"}


def test_wait_prints_the_newer_version_or_says_why_not(store, capsys):
    assert main(["wait", store.url, "--newer-than", "0"]) == 1
    assert "slowloop init" in capsys.readouterr().err
    publish(store)
    assert main(["wait", store.url, "--newer-than", "0", "--timeout", "0.1"]) == 1
    assert "The current one is 0" in capsys.readouterr().err
    threading.Timer(0.2, publish, (store, random_bundle(version=3))).start()
    assert main(["wait", store.url, "--newer-than", "0", "--timeout", "2m"]) == 0
    assert capsys.readouterr().out == "3\n"


def test_wait_sits_out_an_outage_and_reads_only_the_pointer(store):
    class Returning(FolderStore):
        faults = 2

        def read(self, key):
            assert key == keys.CURRENT
            if self.faults:
                self.faults -= 1
                raise StoreUnreachableError("503.")
            return super().read(key)

    publish(store, random_bundle(version=1))
    assert wait_for_policy(Returning(store.url), 0, 10 * link.PATIENCE_SECONDS) == 1
