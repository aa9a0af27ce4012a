"""The numpy policy, as a user calls it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from slowloop.contract import DataError, Policy, StoreError
from tests.support.logs import experiment


@pytest.fixture
def policy(store):
    action = {"type": "box", "shape": [1], "low": -1, "high": 1}
    return Policy.load(experiment(store, action=action, start={"action": 0, "spread": 1}).store)


def test_a_clipped_action_gets_the_tail_and_a_raw_one_the_density(policy):
    found = policy.log_prob([0, 0], [[1.5], [1.0], [-1.0], [0.3]])
    assert found == pytest.approx([-2.0439, -1.8410, -1.8410, stats.norm.logpdf(0.3)], abs=1e-4)


def test_draws_stay_inside_the_bounds_and_pile_up_on_them(policy):
    actions = policy.act(np.zeros((20_000, 2)), explore=True, generator=np.random.default_rng(0))
    assert (actions.shape, actions.min(), actions.max()) == ((20_000, 1), -1, 1)
    assert np.mean(actions == 1) == pytest.approx(stats.norm.sf(1), abs=0.01)


def test_one_observation_gives_one_action(store):
    policy = Policy.load(experiment(store, action={"type": "discrete", "n": 3, "start": 5}, start={"action": 6}).store)
    assert (policy.act([0.0, 1.0]), policy.act([[0.0, 1.0]] * 2).tolist()) == (6, [6, 6])
    assert policy.log_prob([0, 0], 6) == pytest.approx(np.log(0.8))
    with pytest.raises(DataError, match="from 5 to 7"):
        policy.log_prob([0, 0], 0)


@pytest.mark.parametrize(("obs", "message"), [([1, 2, 3], "shape"), ([1, np.nan], "NaN"), (["hot", 1], "numbers")])
def test_a_wrong_observation_is_explained(policy, obs, message):
    with pytest.raises(DataError, match=message):
        policy.act(obs)


def test_a_damaged_or_newer_bundle_is_refused(policy, store):
    pointer = json.loads(store.read("policies/current.json"))
    key = f"{pointer['policy']['folder']}/weights.safetensors"
    store.write(key, store.read(key)[:-1] + b"\x01")
    with pytest.raises(StoreError, match="checksum"):
        Policy.load(store)
    store.write("policies/current.json", json.dumps(pointer | {"format": 99}).encode())
    with pytest.raises(StoreError, match="format 99"):
        Policy.load(store)


@pytest.mark.usefixtures("policy")
def test_it_needs_numpy_alone(store):
    script = (
        f"import sys; from slowloop.contract import Policy; Policy.load({store.url!r}).act([0, 0]); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "pandas", "pyarrow", "pydantic", "prefect", "mlflow"} & set(loaded)
