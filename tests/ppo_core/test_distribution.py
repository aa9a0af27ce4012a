"""The log-probability is written twice: in numpy for the rig and the audit, and in torch for the update."""

import numpy as np
import pytest
import torch

from slowloop.contract.distribution import ActionDistribution
from slowloop.contract.encoding import ActionLayout
from slowloop.ppo_core.distribution import Actions, Distribution
from tests.support.rollouts import ACTIONS, experiment_of

ROWS = 200


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("log_std", [0.0, -3.0], ids=["wide", "narrow, so far into the tails"])
def test_numpy_and_torch_agree_inside_the_bounds_on_them_and_under_a_mask(action, log_std):
    layout, generator = ActionLayout(experiment_of(action=action).action), np.random.default_rng(0)
    count = layout.continuous_count
    centre, scale = (layout.low + layout.high) / 2, (layout.high - layout.low) / 2
    outputs = generator.normal(size=(ROWS, count + layout.logit_count)).astype(np.float32)
    mask = generator.random((ROWS, layout.logit_count)) < 0.6
    mask[:, [part.start for part in layout.logit_slices]] = True
    logits = np.where(mask, outputs[:, count:].astype(float), -np.inf)
    actions = layout.clip(ActionDistribution(layout, np.tile(centre, (ROWS, 1)), scale, logits, None).sample(generator))

    in_numpy = ActionDistribution(layout, centre + scale * outputs[:, :count], scale * np.exp(log_std), logits, None)
    scaling = {"action.centre": centre, "action.scale": scale}
    encoded = Actions.encode(layout, scaling, actions, mask, torch.device("cpu"))
    in_torch = Distribution(layout, torch.tensor(outputs), torch.full((count,), log_std), encoded.mask)
    assert not count or set(encoded.bound.ravel().tolist()) == {-1, 0, 1}
    np.testing.assert_allclose(in_torch.log_prob(encoded), in_numpy.log_prob(actions), rtol=1e-5, atol=1e-5)
