"""experiment.yaml as typed models."""

from slowloop.contract.settings.experiment import Experiment

__all__ = ["Experiment"]
