import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from slowloop.ppo_core.runners import Runner
from slowloop.ppo_core.update import update
from tests.support.rollouts import assert_same_tensors, experiment_of, learner_of, play, random_policy


def train_every_kind():
    """The fast path, autograd and sequences; a minibatch of one row leaves the second rank with nothing.

    Returns the tensors, and how often this process took a gradient on each row or sequence.
    """
    tensors, draw = {}, Runner.draw

    def counting(*arguments):
        for minibatch in draw(*arguments):
            drawn[minibatch.members] += 1
            yield minibatch

    for observation, recurrent, minibatch in (
        ("vector", None, 32),
        ("dict", None, 32),
        ("vector", "lstm", 16),
        ("vector", None, 1),
    ):
        experiment = experiment_of(observation, "dict", {"minibatch": minibatch}, network={"recurrent": recurrent})
        policy = random_policy(experiment)
        learner, rollout = learner_of(policy), play({0: policy}, [23, 18] if minibatch > 1 else [5])[0]
        drawn = np.zeros(len(rollout))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Runner, "draw", counting)
            update(learner, rollout, {0: policy}, experiment.ppo, seed=0)
        trained = learner.policy_tensors() | learner.state_tensors() | {"drawn": drawn}
        tensors |= {f"{observation}/{recurrent}/{minibatch}/{name}": each for name, each in trained.items()}
    return tensors


def test_two_ranks_give_the_single_process_result(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "tests.ppo_core.test_parallel", tmp_path]
    ranks = [subprocess.Popen([*command, rank], env=environment, cwd=Path(__file__).parents[2]) for rank in "01"]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (safetensors.numpy.load_file(tmp_path / rank) for rank in "01")
    alone = train_every_kind()
    for name in [name for name in alone if name.endswith("/drawn")]:
        mine, theirs, whole = first.pop(name), second.pop(name), alone.pop(name)
        assert mine.any(), name
        assert theirs.any() == (name.split("/")[2] != "1"), name
        np.testing.assert_array_equal(mine + theirs, whole, "Each row falls to exactly one rank.")
    assert_same_tensors(first, second)
    assert_same_tensors(first, alone, 1e-4)


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), sys.argv[2]
    torch.distributed.init_process_group(
        "gloo", init_method=(folder / "meeting").as_uri(), rank=int(rank), world_size=2
    )
    safetensors.numpy.save_file(train_every_kind(), folder / rank)
    torch.distributed.destroy_process_group()
