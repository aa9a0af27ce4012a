"""The probability that each logged action had under the policy that chose it."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from slowloop.contract.architecture import Architecture, Tensors
from slowloop.contract.encoding import ActionLayout
from slowloop.contract.spaces import Array
from slowloop.ppo_core.distribution import Actions, Distribution
from slowloop.ppo_core.inputs import Inputs, in_batches
from slowloop.ppo_core.networks import Network
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.sequences import Sequences, episode_starts, recorded_states, replay

Behaviours = Mapping[int, tuple[Architecture, Tensors]]


@torch.no_grad()
def behaviour_log_probs(rollout: Rollout, behaviours: Behaviours, device: torch.device) -> Array:
    """One for each row; 0 where the row does not train."""
    versions = np.unique(rollout.policy_version[rollout.trains]).tolist()
    players = {
        version: (Network(*behaviours[version], device), Inputs(rollout.obs, *behaviours[version], device, keep=False))
        for version in versions
    }
    layout = ActionLayout(behaviours[versions[0]][0].action)
    outputs = torch.zeros(len(rollout), layout.continuous_count + layout.logit_count, device=device)
    if any(network.architecture.recurrent for network, _ in players.values()):
        _replay_as_collected(rollout, players, outputs)
    log_probs = np.zeros(len(rollout))
    for version, (network, inputs) in players.items():
        layout = ActionLayout(network.architecture.action)
        for rows in in_batches(np.flatnonzero(rollout.trains & (rollout.policy_version == version)), inputs.batch_rows):
            head = outputs[rows] if network.architecture.recurrent else network(inputs[rows])
            mask = None if rollout.action_mask is None else rollout.action_mask[rows]
            tensors, reference = behaviours[version][1], inputs.references(rows)
            actions = Actions.encode(layout, tensors, rollout.action[rows], mask, device, reference=reference)
            distribution = Distribution(layout, head, network.weights["log_std"], actions.mask)
            log_probs[rows] = distribution.log_prob(actions).cpu().numpy()
    return log_probs


def bounds_drawn_within(rollout: Rollout, behaviours: Behaviours, layout: ActionLayout) -> Array | None:
    """For `Rollout.drawn_within`. An action on an old bound was clipped there, though it now lies inside the range."""
    whole = np.stack([layout.low, layout.high])
    layouts = {version: ActionLayout(architecture.action) for version, (architecture, _) in behaviours.items()}
    own = {version: np.stack([each.low, each.high]) for version, each in layouts.items()}
    if all(np.array_equal(bounds, whole) for bounds in own.values()):
        return None
    by_row = np.tile(whole, (len(rollout), 1, 1))
    for version, bounds in own.items():
        by_row[rollout.policy_version == version] = bounds
    return by_row


def _replay_as_collected(rollout: Rollout, players: Mapping[int, tuple[Network, Inputs]], outputs: Tensor) -> None:
    """As in the collector, a state passes from one version to the next if it fits. A recorded state overrides it."""
    acting = _acting_versions(rollout.policy_version, list(players))
    known = episode_starts(rollout)
    if rollout.state is not None:
        known |= ~np.isnan(rollout.state).any(axis=1)
    longest = min(64, *(inputs.batch_rows for _, inputs in players.values()))
    sequences = Sequences.cut(known, longest, also_before=np.diff(acting, prepend=acting[0]) != 0)
    last_states: dict[int, Tensor] = {}
    for wave in sequences.waves(None if rollout.block is None else rollout.block[sequences.first]):
        earlier, last_states = last_states, {}
        for version, (network, inputs) in players.items():
            chosen = wave[acting[sequences.first[wave]] == version]
            if not (len(chosen) and network.architecture.recurrent):
                continue
            states = recorded_states(rollout, sequences.first[chosen], network)
            for place, sequence in enumerate(chosen.tolist()):
                if sequences.depth[sequence] and len(carried := earlier.get(sequence - 1, ())) == states.shape[1]:
                    states[place] = torch.as_tensor(carried)
            reached = replay(network, inputs, sequences, chosen, states, outputs)
            last_states.update(zip(chosen.tolist(), reached, strict=True))


def _acting_versions(logged: Array, available: list[int]) -> Array:
    """A context row whose own version is not at hand is replayed by the next one that is."""
    named = np.flatnonzero(np.isin(logged, available))
    return np.asarray(logged[named[np.minimum(np.searchsorted(named, np.arange(len(logged))), len(named) - 1)]])
