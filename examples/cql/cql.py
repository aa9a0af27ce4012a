"""Conservative Q-learning (arXiv:2006.04779) on a store's table, for vector observations and one discrete action."""

import argparse
import copy
import itertools

import torch
from torch import nn
from torch.nn import functional

from slowloop.pipeline import StepDataset, publish_policy


def main(store: str, minibatches: int, gamma: float, caution: float, seed: int) -> None:
    torch.manual_seed(seed)
    dataset = StepDataset(store)
    loader = dataset.loader(256, seed=seed)
    sample = next(iter(dataset.loader(4096, seed=seed)))["obs"].float()
    mean, std = sample.mean(dim=0), sample.std(dim=0).clamp(min=1e-6)

    choices = dataset.action_space
    q = nn.Sequential(nn.Linear(len(mean), 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, choices.n))
    target, optimiser = copy.deepcopy(q), torch.optim.Adam(q.parameters(), lr=1e-3)

    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for done, batch in enumerate(itertools.islice(batches, minibatches)):
        obs, next_obs = ((batch[name].float() - mean) / std for name in ("obs", "next_obs"))
        with torch.no_grad():  # A truncated step bootstraps like any other; only termination ends the return.
            next_value = target(next_obs).gather(1, q(next_obs).argmax(dim=1, keepdim=True))[:, 0]
            wanted = batch["reward"] + gamma * ~batch["terminated"] * next_value
        values = q(obs)
        taken = values.gather(1, batch["applied_action"][:, None] - choices.start)[:, 0]
        unseen_optimism = (values.logsumexp(dim=1) - taken).mean()
        optimiser.zero_grad()
        (functional.smooth_l1_loss(taken, wanted) + caution * unseen_optimism).backward()
        optimiser.step()
        if done % 100 == 0:
            target.load_state_dict(q.state_dict())

    version = publish_policy(store, q, obs_mean=mean, obs_std=std, note="CQL")
    print(f"Published version {version}, learnt from {len(dataset):,} transitions.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--minibatches", type=int, default=2000)
    parser.add_argument("--gamma", type=float, default=0.9)
    parser.add_argument("--caution", type=float, default=0.2, help="the weight of the conservative term")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
