"""A policy as an MLflow model. Logged models name this module as their loader, so it must keep its name."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import yaml

from slowloop.contract.bundle import Bundle
from slowloop.contract.policy import Policy
from slowloop.contract.spaces import Dict, Space


class PolicyModel:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        """The most likely actions for observations, or for a dict of `obs` with `mask` or `state`.

        Given `state` (None at an episode's start), it returns a dict of `action` and the next `state`.
        """
        space = self.policy.observation_space
        own_keys = {key for key, _ in space.spaces} if isinstance(space, Dict) else set()
        request = data if isinstance(data, Mapping) and "obs" in data and set(data) != own_keys else {"obs": data}
        obs = _observations(space, request["obs"])
        action, state = self.policy.step(obs, mask=request.get("mask"), state=request.get("state"))
        return {"action": action, "state": state} if "state" in request else action

    def get_raw_model(self) -> Policy:
        return self.policy


def model_files(bundle: Bundle, run_id: str) -> dict[str, bytes]:
    """A folder in MLflow's model format, with nothing pickled."""
    python = platform.python_version()
    flavor = {"loader_module": __name__, "data": "bundle", "python_version": python}
    description = {
        "flavors": {"python_function": flavor | {"env": {"virtualenv": "python_env.yaml"}}},
        "run_id": run_id,
        "mlflow_version": version("mlflow"),
        "metadata": {"policy_version": bundle.version},
    }
    # slowloop is not listed: pip would fetch whatever a public index holds under that name.
    return {f"bundle/{name}": data for name, data in bundle.to_files().items()} | {
        "MLmodel": yaml.safe_dump(description).encode(),
        "python_env.yaml": yaml.safe_dump({"python": python, "dependencies": ["-r requirements.txt"]}).encode(),
        "requirements.txt": b"mlflow\nnumpy\nsafetensors\n",
    }


def _observations(space: Space, data: Any) -> Any:
    """A DataFrame's columns are taken by name where they have the space's names."""
    if not hasattr(data, "columns"):
        return data
    if isinstance(space, Dict):
        return {name: data[name].tolist() for name in data.columns}
    for names in (space.names, [f"obs_{at}" for at in range(space.size)] if "obs_0" in data.columns else ()):
        if names and set(names) <= set(data.columns):
            return data[list(names)].to_numpy()
    return data["obs"].tolist() if "obs" in data.columns else data.to_numpy()


def _load_pyfunc(folder: str) -> PolicyModel:
    return PolicyModel(Policy.from_folder(folder))
