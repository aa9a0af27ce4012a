"""One PPO update, from top to bottom."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from slowloop.contract.errors import DataError
from slowloop.contract.settings.learning import PPOSettings
from slowloop.ppo_core.actor import ActorFit
from slowloop.ppo_core.behaviour import Behaviours, behaviour_log_probs
from slowloop.ppo_core.critic import CriticFit
from slowloop.ppo_core.learner import Learner
from slowloop.ppo_core.losses import surprise_of
from slowloop.ppo_core.machine import reproducible
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.runners import Progress

# A new critic knows nothing, and would lead a policy that is already good astray.
NEW_CRITIC_WARMUP_FACTOR = 8


def update(
    learner: Learner,
    rollout: Rollout,
    behaviours: Behaviours,
    settings: PPOSettings,
    *,
    seed: int,
    progress: Progress | None = None,
) -> dict[str, float]:
    """Train the learner in place, and return the update's metrics. `progress` hears the share that is done.

    `behaviours` holds each version that a training row names. The same inputs and seed give the same weights.
    Under torch.distributed every rank makes the same call, and all end with the same learner.
    """
    if not rollout.trains.any():
        raise DataError("No step of this rollout can train. Collect more steps, then update again.")
    generator = np.random.default_rng(seed)
    with reproducible(settings.threads):
        learner.observe(rollout.obs, np.flatnonzero(rollout.fresh if learner.moments.count else rollout.trains))
        inputs = learner.inputs(rollout.obs)
        behaviour_log_prob = behaviour_log_probs(rollout, behaviours, learner.device)
        actor = ActorFit(learner, inputs, rollout, behaviour_log_prob, settings, generator)
        critic = CriticFit(learner, inputs, rollout, settings, generator, trace_weight=np.minimum(actor.weight, 1))

        # The work follows the fresh steps, so a step gets the same attention in a round of any size.
        fresh_share = max(rollout.fresh.sum(), 1) / rollout.trains.sum()
        warmup = settings.critic_warmup
        if learner.critic_optimiser.steps == 0 and learner.actor.layer("head")[0].any():
            warmup *= NEW_CRITIC_WARMUP_FACTOR
        stages = _stages(progress, warmup + 2 * settings.epochs)
        for _ in range(warmup):
            critic.estimate()
            critic.train(settings.critic_passes * fresh_share, next(stages))
        advantage = critic.estimate()
        surprise = surprise_of(advantage, rollout.trains, rollout.fresh)
        actor.set_pace(surprise)
        for epoch in range(settings.epochs):
            if epoch and settings.refresh_advantages:
                advantage = critic.estimate()
            actor.train(advantage, min(settings.actor_passes * fresh_share, 1), next(stages))
            critic.train(settings.critic_passes * fresh_share, next(stages))
        if settings.max_kl is not None:
            actor.retreat_to(settings.max_kl)

        learner.trained_steps += int(rollout.fresh.sum())
        return actor.metrics() | critic.metrics() | {"surprise": surprise}


def _stages(progress: Progress | None, count: int) -> Iterator[Progress]:
    def report(stage: int, share: float) -> None:
        if progress:
            progress((stage + share) / count)

    return (partial(report, stage) for stage in range(count))
