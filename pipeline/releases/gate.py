"""What a candidate must pass. None of it says that the policy is better: only collectors' returns can."""

from dataclasses import dataclass

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.network import Network
from slowloop.contract.spaces import Array
from slowloop.pipeline.releases.candidates import Candidate, read_learner_state
from slowloop.pipeline.workspace import Workspace

TOLERANCE = 1e-5


@dataclass(frozen=True)
class Probe:
    """A few observations, and what the trainer's network makes of them."""

    obs: Array
    outputs: Array


def gate(workspace: Workspace, candidate: Candidate, probe: Probe) -> str:
    """Why the candidate is held back, or "" if it passes. It is judged as it was saved."""
    bundle = Bundle.read(workspace.store, candidate.version.bundle)
    tensors = (read_learner_state(workspace.store, candidate.version) or {}) | bundle.tensors
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        return "its weights are not finite; look for huge rewards or observations, or lower ppo.learning_rate"
    kl, cap = candidate.metrics.get("kl", 0.0), workspace.experiment.ppo.max_kl
    if not np.isfinite(kl) or (cap is not None and kl > cap * (1 + TOLERANCE)):
        return f"its KL from the parent is {kl:.3g}, past ppo.max_kl ({cap})"
    outputs, _ = Network(bundle.architecture, bundle.tensors).forward(probe.obs, None)
    if not np.allclose(outputs, probe.outputs, rtol=TOLERANCE, atol=TOLERANCE):
        return f"the saved bundle differs from the trainer's outputs by {np.abs(outputs - probe.outputs).max():.2g}"
    return ""
