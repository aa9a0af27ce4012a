import subprocess
import sys

import numpy as np
import pytest

from slowloop.contract import Policy, UsageError
from slowloop.contract.bundle import Bundle
from slowloop.ppo_core.start import architecture_for, initial_policy
from tests.support.rollouts import VALVES, assert_same_tensors, experiment_of

WILD = np.array([[0, 0, 0], [1e6, -3e8, 273]], np.float32)


def first_distribution(action, start):
    return Policy(Bundle(0, *initial_policy(experiment_of(action=action, start=start)))).distribution(WILD)


@pytest.mark.parametrize(
    ("action", "start", "mean", "std"),
    [
        (VALVES, {}, [50, 0], [25, 0.5]),
        (VALVES, {"action": [30.1, 1], "spread": [0.01, 2]}, [30.1, 1], [0.01, 2]),
        (VALVES | {"names": ["steam", "vent"]}, {"action": {"steam": 0}, "spread": "0.1"}, [0, 0], [0.1, 0.1]),
        ({"type": "box", "shape": [2], "low": [None, 5]}, {}, [0, 5], [0.5, 0.5]),
        ({"type": "box", "shape": [1]}, {"action": 1200, "spread": 40}, [1200], [40]),
        ({"type": "box", "shape": [1], "low": 0.1, "high": 0.7}, {"action": 0.7, "spread": 0.1}, [0.7], [0.1]),
        ("dict", {"action": {"valves": [10, None]}}, [10, 0], [25, 0.5]),
    ],
)
def test_policy_zero_does_what_the_settings_say_whatever_it_sees(action, start, mean, std):
    distribution = first_distribution(action, start)
    assert distribution.mean.tolist() == [mean, mean]
    assert distribution.std == pytest.approx(std, rel=1e-6)


@pytest.mark.parametrize(
    ("action", "start", "chances"),
    [
        ("discrete", {}, [[1 / 3] * 3]),
        ("discrete", {"action": -1}, [[0.8, 0.1, 0.1]]),
        ("multi_discrete", {"action": [2, 0], "spread": [0.5, 0.1]}, [[0.25, 0.25, 0.5], [0.9, 0.1]]),
        ("multi_binary", {"action": [1, None, 0]}, [[0.2, 0.8], [0.5, 0.5], [0.8, 0.2]]),
    ],
)
def test_a_favoured_choice_leaves_the_spread_to_the_others(action, start, chances):
    for log_probs, expected in zip(first_distribution(action, start).choice_log_probs(), chances, strict=True):
        np.testing.assert_allclose(np.exp(log_probs), [expected] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("action", "start", "message"),
    [
        ("box", {"action": [101, 0]}, "from 0 to 100"),
        ("box", {"action": [1, 2, 3]}, "one for each element"),
        ("box", {"action": "open"}, "not 'open'"),
        ("box", {"action": {"steam": 1}}, "start.action: give one number"),
        ("box", {"spread": float("nan")}, "start.spread"),
        ("box", {"spread": 0}, "above 0"),
        ("discrete", {"action": 2}, "from -1 to 1"),
        ("discrete", {"action": 0.5}, "whole number"),
        ("discrete", {"action": 0, "spread": 1}, "below 1"),
        ("discrete", {"spread": 0.1}, "Set that too"),
        ("dict", {"action": 1}, "by key"),
        ("dict", {"action": {"valve": 1}}, "Did you mean 'valves'"),
    ],
)
def test_wrong_start_settings_are_refused(action, start, message):
    with pytest.raises(UsageError, match=message):
        first_distribution(action, start)


def test_the_seed_decides_the_weights():
    first, again, other = (initial_policy(experiment_of(seed=seed))[1] for seed in (1, 1, 2))
    assert_same_tensors(first, again)
    assert (first["body.0.weight"] != other["body.0.weight"]).all()


@pytest.mark.parametrize("shape", [[1, 1], [2, 9], [8, 8, 1], [3, 47, 47], [84, 84, 4], [210, 160, 3]])
def test_any_image_gets_convolutions_that_fit(shape):
    policy = Policy(Bundle(0, *initial_policy(experiment_of({"type": "box", "shape": shape, "dtype": "uint8"}))))
    assert policy.act(np.zeros(shape, np.uint8)).tolist() == [50, 0]


@pytest.mark.parametrize(
    ("network", "message"),
    [({"convolutions": [[8, 8, 4], [8, 4, 1]]}, "kernel of 4"), ({"hidden": [8192] * 3}, "limit")],
)
def test_a_network_that_cannot_be_built_is_refused(network, message):
    with pytest.raises(UsageError, match=message):
        architecture_for(experiment_of("image", network=network))


def test_policy_zero_needs_no_torch():
    code = "import sys, slowloop.ppo_core.start; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
