"""A short episode as the `Controller` plays it, which every export carries to test itself."""

from dataclasses import replace

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.controller import Controller, Decision, EpisodeState
from slowloop.contract.spaces import Array, Box, leaves, to_user
from slowloop.pipeline.exports.flat import elements, flatten, guards_of, unflatten

STEPS = 6
_NAN_STEP = 3
_NEAR_TIE = 1e-4


def known_answers(bundle: Bundle) -> dict[str, Array]:
    """Flat arrays with a row for each step.

    Without exploring, `obs` and `mask` give `action`, guards included. `mean` and `logits` are the distribution before
    the mask, and `probe_logp` is the log-probability of `probe_action`: they are NaN where the observation is.
    """
    controller, state, generator, rows = Controller(bundle), EpisodeState(), np.random.default_rng(0), []
    floats = [at for at, each in enumerate(elements(controller.observation)) if "float" in each.kind]

    def decide(obs: Array, mask: Array | None = None) -> tuple[Decision, EpisodeState]:
        value = to_user(controller.observation, unflatten(controller.observation, obs[None]), single=True)
        return controller.step(value, state, mask=mask if mask is not None and len(mask) else None)

    for step, obs in enumerate(_observations(bundle, generator)):
        unmasked = decide(obs)[0].distribution
        assert unmasked is not None
        mask = _mask(unmasked.logits[0], unmasked.layout.logit_slices, without_best=step % 3 == 2)
        masked = replace(unmasked, logits=np.where(mask, unmasked.logits, -np.inf))
        probe = masked.choose(generator)
        answers = {"mean": unmasked.mean[0], "logits": unmasked.logits[0], "probe_logp": masked.log_prob(probe)}
        if (controller.guards.fallback is not None or controller.guards.trim) and step == _NAN_STEP and floats:
            obs[floats[0]], answers = np.nan, {name: value * np.nan for name, value in answers.items()}
        decision, state = decide(obs, mask)
        sent, probed = (flatten(controller.action, action)[0] for action in (decision.sent, probe))
        # Rounded, so that the last bit of another machine's matrix product seldom changes the file.
        answers = {name: value.astype(np.float32) for name, value in answers.items()}
        rows.append({"obs": obs, "mask": mask, "action": sent, "probe_action": probed, **answers})
    return {name: np.array([row[name] for row in rows], np.float64) for name in rows[0]}


def action_tolerance(bundle: Bundle) -> float:
    """1e-5, of the action's range where that is above 1: float32 has no more digits."""
    reach = np.abs(bundle.tensors["action.centre"]) + np.abs(bundle.tensors["action.scale"])
    reference = list(bundle.architecture.reference)
    if trim := guards_of(bundle).trim:
        reference += trim.features
    added = np.abs(bundle.tensors["obs.mean"][reference]) + 4 * bundle.tensors["obs.std"][reference]
    return 1e-5 * float(reach.max(initial=1.0) + added.max(initial=0.0))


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
