"""A released path."""

from slowloop.ppo_core.update import CriticFit as CriticFit
