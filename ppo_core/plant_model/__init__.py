"""A model of the plant, fitted to real steps, and PPO inside it. docs/plant-model.md tells how it works.

    log = Log.of(Plant.of(experiment, formula), transitions, experiment.model.max_steps)
    model = PlantModel.fit(log, experiment.model, seed=0, hold_out=True)
    learner = improve(model, parent, experiment.ppo, seed=0, cautious=True).learner
    forecast(model, learner.architecture, learner.policy_tensors(), seed=0).verdict

The model: plant, log, columns, old_controller, lags, regression, ensemble, dynamics, outcomes, model.
PPO inside it: imagination, player, practice, coordinates, candidate, pi_law, grafting, workshop, improvement.
Whether to believe it: excitation, accuracy, responses, evidence, forecasting.
"""

from slowloop.ppo_core.plant_model.environment import ModelEnvironment
from slowloop.ppo_core.plant_model.evidence import Evidence, Trial, gather_evidence, history_advice, trial
from slowloop.ppo_core.plant_model.excitation import Excitation, Probe, excitation_of
from slowloop.ppo_core.plant_model.forecasting import Forecast, Part, forecast
from slowloop.ppo_core.plant_model.improvement import Improved, explore_as_needed, improve, why_not_improved
from slowloop.ppo_core.plant_model.log import Log, chosen_steps
from slowloop.ppo_core.plant_model.model import PlantModel
from slowloop.ppo_core.plant_model.plant import Plant, why_no_model

__all__ = [
    "Evidence",
    "Excitation",
    "Forecast",
    "Improved",
    "Log",
    "ModelEnvironment",
    "Part",
    "Plant",
    "PlantModel",
    "Probe",
    "Trial",
    "chosen_steps",
    "excitation_of",
    "explore_as_needed",
    "forecast",
    "gather_evidence",
    "history_advice",
    "improve",
    "trial",
    "why_no_model",
    "why_not_improved",
]
