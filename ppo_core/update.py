"""One PPO update, from top to bottom."""

from collections.abc import Callable

import numpy as np

from slowloop.contract.errors import DataError
from slowloop.contract.settings.learning import PPOSettings
from slowloop.ppo_core.actor import ActorFit
from slowloop.ppo_core.behaviour import Behaviours, behaviour_log_probs
from slowloop.ppo_core.critic import CriticFit
from slowloop.ppo_core.learner import Learner
from slowloop.ppo_core.machine import reproducible
from slowloop.ppo_core.rollout import Rollout

# A new critic knows nothing, and would lead a policy that is already good astray.
NEW_CRITIC_WARMUP_FACTOR = 4


def update(
    learner: Learner,
    rollout: Rollout,
    behaviours: Behaviours,
    settings: PPOSettings,
    *,
    seed: int,
    progress: Callable[[float], None] | None = None,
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

        warmup = settings.critic_warmup * (1 if learner.critic_optimiser.steps else NEW_CRITIC_WARMUP_FACTOR)
        for epoch in range(-warmup, settings.epochs):
            if epoch <= 0 or settings.refresh_advantages:
                advantage = critic.estimate()
            if epoch >= 0:
                actor.train(advantage)
            critic.train(settings.critic_passes)
            if progress:
                progress((warmup + epoch + 1) / (warmup + settings.epochs))

        learner.trained_steps += int(rollout.fresh.sum())
        return actor.metrics() | critic.metrics()
