"""A rehearsal's trials in MLflow: one run each, in an experiment apart from the real one."""

import hashlib
import math
import time
from typing import Any

import msgspec

from slowloop.contract.durations import SECONDS_PER_DAY
from slowloop.infra.tracking.server import TrackingServer
from slowloop.pipeline.simulation.rehearsal import Trial

_KEY = "slowloop.trial"


def log_trials(name: str, variants: dict[str, list[Trial]], step_seconds: float | None) -> str:
    """Trials that are already there are passed over. Returns the command that opens them."""
    server = TrackingServer.configured()
    server.require_reachable()
    with server.session():
        from mlflow import MlflowClient

        client, title = MlflowClient(server.uri), f"{name} (rehearsal)"
        while (found := client.get_experiment_by_name(title)) and found.lifecycle_stage != "active":
            title = f"{name} (rehearsal, after {found.experiment_id})"  # A deleted experiment keeps its name.
        artifacts = str(server.artifact_folder / "rehearsals") if server.artifact_folder else None
        experiment = found.experiment_id if found else client.create_experiment(title, artifacts)
        for label, trials in variants.items():
            for trial in trials:
                _log_trial(client, experiment, label, trial, step_seconds)
    page = f"#/experiments/{experiment}/runs?workflowType=machine_learning"
    return server.ui_command(f"{server.browser_address or 'http://127.0.0.1:5000'}/{page}")


def _log_trial(client: Any, experiment: str, label: str, trial: Trial, step_seconds: float | None) -> None:
    from mlflow.entities import Metric, Param

    plan, now = trial.plan, int(time.time() * 1000)
    key = hashlib.sha256(msgspec.json.encode(trial, order="sorted")).hexdigest()
    if client.search_runs([experiment], f"tags.`{_KEY}` = '{key}'", max_results=1):
        return
    run = client.create_run(experiment, run_name=f"{label}, seed {plan.seed}").info.run_id
    metrics = [Metric("return", score, now, steps) for steps, score in trial.curve]
    if math.isfinite(needed := trial.steps_to_target):
        metrics.append(Metric("steps_to_target", needed, now, 0))
        metrics += (
            [Metric("rig_days_to_target", needed * step_seconds / SECONDS_PER_DAY, now, 0)] if step_seconds else []
        )
    chosen = {"variant": label, "env": plan.env, "seed": plan.seed, "target": plan.target, "max_steps": plan.max_steps}
    client.log_batch(run, metrics, [Param(name, str(value)) for name, value in chosen.items()])
    client.log_dict(run, plan.settings, "settings.json")
    client.set_tag(run, _KEY, key)
    client.set_terminated(run)
