import numpy as np
import pytest

from slowloop.ppo_core.advantages import estimate_advantages


def estimate(reward, value, terminated, trains, discount=0.9, gae_lambda=0.5, **more):
    arrays = np.array(reward, float), np.array(value, float), np.array(terminated, bool), np.array(trains, bool)
    return estimate_advantages(*arrays, discount=discount, gae_lambda=gae_lambda, **more)


def by_definition(reward, value, terminated, trains, discount, gae_lambda, weight):
    """Each advantage on its own, as a sum over the steps that follow it."""
    advantages = np.zeros(len(reward))
    for first in np.flatnonzero(trains):
        factor, row = 1.0, first
        while trains[row]:
            after = 0.0 if terminated[row] else discount[row] * value[row + 1]
            advantages[first] += factor * (reward[row] + after - value[row])
            if terminated[row]:
                break
            factor *= discount[row] * gae_lambda * weight[row + 1]
            row += 1
    return advantages


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17, 255, 256, 257, 700])
@pytest.mark.parametrize("end_chance", [0.0, 0.03, 0.5])
def test_advantages_match_their_definition(count, end_chance):
    generator = np.random.default_rng(count)
    reward, value = generator.normal(size=(2, count))
    terminated, trains = generator.random(count) < end_chance, generator.random(count) >= end_chance
    trains[-1] = terminated[-1]
    discount, weight = generator.uniform(0.98, 1, (2, count))
    advantage, target = estimate(reward, value, terminated, trains, discount, 0.999, trace_weight=weight)
    expected = by_definition(reward, value, terminated, trains, discount, 0.999, weight)
    np.testing.assert_allclose(advantage, expected, atol=1e-10)
    np.testing.assert_allclose(target, value + weight * expected, atol=1e-10)


def test_truncation_bootstraps_and_termination_does_not():
    advantage, target = estimate([1, 0], [2, 10], [0, 0], [1, 0])
    assert (target[0], advantage[0]) == pytest.approx((10, 8))
    advantage, target = estimate([1, 0], [2, 10], [1, 0], [1, 0])
    assert (target[0], advantage[0]) == pytest.approx((1, -1))


def test_an_episode_earns_nothing_from_its_neighbour():
    assert estimate([1, 1, 100], [0, 0, 50], [0, 1, 1], [1, 1, 1])[0] == pytest.approx([1.45, 1, 50])
    assert estimate([100, 1, 1], [50, 0, 0], [1, 0, 1], [1, 1, 1])[0] == pytest.approx([50, 1.45, 1])


def test_an_unfinished_episode_bootstraps_from_its_closing_observation():
    assert estimate([0, 0, 1, 0], [0, 0, 0, 5], [0, 0, 0, 0], [1, 1, 1, 0])[1][2] == pytest.approx(5.5)


def test_a_hidden_step_cuts_the_trace():
    advantage, _ = estimate([1, 1000, 7], [0, 2, 0], [0, 0, 1], [1, 0, 1])
    assert advantage == pytest.approx([1 + 0.9 * 2, 0, 7])


def test_with_lambda_one_the_targets_are_the_returns():
    assert estimate([1, 2, 3], [9, -4, 5], [0, 0, 1], [1, 1, 1], 0.5, 1.0)[1] == pytest.approx([2.75, 3.5, 3])
