"""A released path."""

from slowloop.ppo_core.update import ActorFit as ActorFit
