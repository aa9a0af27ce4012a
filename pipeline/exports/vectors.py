"""A short episode with known answers, which every export carries to test itself."""

from collections import defaultdict

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.policy import Policy
from slowloop.contract.spaces import Array, Box, leaves
from slowloop.pipeline.exports.flat import elements, flatten, guards_of, unflatten

STEPS = 6
_NAN_STEP = 3
_NEAR_TIE = 1e-4


def known_answers(bundle: Bundle) -> dict[str, Array]:
    """Flat arrays with a row for each step.

    Without exploring, `obs` and `mask` give `action`, guards included. `mean` and `logits` are the distribution before
    the mask, and `probe_logp` is the log-probability of `probe_action`: they are NaN where the observation is.
    """
    policy, guards, generator = Policy(bundle), guards_of(bundle), np.random.default_rng(0)
    columns: dict[str, list[Array]] = defaultdict(list)
    state = previous = None
    for step, obs in enumerate(_observations(bundle, generator)):
        batch = unflatten(policy.observation_space, obs[None])
        unmasked = policy.batch_distribution(batch, state=state)
        mask = _mask(unmasked.logits[0], policy.layout.logit_slices, without_best=step % 3 == 2)
        distribution = policy.batch_distribution(batch, state=state, mask=mask if len(mask) else None)
        probe = policy.layout.clip(distribution.sample(generator))
        answers = {"mean": unmasked.mean[0], "logits": unmasked.logits[0], "probe_logp": distribution.log_prob(probe)}
        floats = [index for index, each in enumerate(elements(policy.observation_space)) if "float" in each.kind]
        if guards.fallback is not None and step == _NAN_STEP and floats:
            obs[floats[0]], answers = np.nan, {name: value * np.nan for name, value in answers.items()}
        else:
            state = distribution.next_state
        tripped = guards.fallback is not None and not guards.accepts(obs)
        previous = guards.fallback if tripped else guards.limit(distribution.mode(), previous)
        assert previous is not None
        sent, probed = (flatten(policy.action_space, action)[0] for action in (previous, probe))
        # Rounded, so that the last bit of another machine's matrix product seldom changes the file.
        answers = {name: value.astype(np.float32).astype(np.float64) for name, value in answers.items()}
        for name, value in {"obs": obs, "mask": mask, "action": sent, "probe_action": probed, **answers}.items():
            columns[name].append(value)
    return {name: np.array(rows, np.float64) for name, rows in columns.items()}


def action_tolerance(bundle: Bundle) -> float:
    """1e-5, of the action's range where that is above 1: float32 has no more digits."""
    reach = np.abs(bundle.tensors["action.centre"]) + np.abs(bundle.tensors["action.scale"])
    return 1e-5 * float(reach.max(initial=1.0))


def _observations(bundle: Bundle, generator: np.random.Generator) -> Array:
    """Like those that the policy has met."""
    space, guards = bundle.architecture.observation, guards_of(bundle)
    mean, std = bundle.tensors["obs.mean"], bundle.tensors["obs.std"]
    columns, feature = [], 0
    for _, leaf in leaves(space):
        shape = (STEPS, leaf.size)
        if not isinstance(leaf, Box):
            columns.append(generator.integers(leaf.counts, size=shape) + np.array(leaf.starts))
            feature += leaf.size if elements(leaf)[0].kind == "bit" else sum(leaf.counts)
        elif leaf.is_image:
            columns.append(generator.integers(256, size=shape))
        else:
            own = slice(feature, feature + leaf.size)
            values, feature = mean[own] + std[own] * generator.standard_normal(shape), own.stop
            if not leaf.dtype.startswith("float"):
                values = values.round().clip(np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)
            columns.append(values)
    flat = np.concatenate(columns, axis=1, dtype=np.float64).clip(guards.low, guards.high)
    return flatten(space, unflatten(space, flat))


def _mask(logits: Array, choices: list[slice], *, without_best: bool) -> Array:
    """It also shuts out values that nearly tie with the best, between which rounding would decide."""
    allowed = np.ones(len(logits), bool)
    for part in choices:
        ranked = part.start + np.argsort(-logits[part], kind="stable")
        if without_best and len(ranked) > 1:
            allowed[ranked[0]], ranked = False, ranked[1:]
        allowed[ranked[1:]] = logits[ranked[1:]] < logits[ranked[0]] - _NEAR_TIE
    return allowed
