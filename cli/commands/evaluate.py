"""Score a policy on a simulated plant. It acts greedily, behind the rig's guards, and records nothing."""

import argparse
import json
import statistics

from slowloop.cli import arguments
from slowloop.cli.text import counted, number


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_store(parser)
    parser.add_argument("--env", metavar="ID", required=True, help="a Gymnasium environment")
    parser.add_argument("--episodes", metavar="N", type=arguments.positive_int, default=10, help="to play; default: 10")
    parser.add_argument("--seed", metavar="S", type=arguments.non_negative_int, default=0, help="default: 0")
    parser.add_argument("--version", metavar="V", type=arguments.non_negative_int, help="default: the current one")
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from slowloop.contract import Policy
    from slowloop.contract.gym_envs import make_env
    from slowloop.contract.rig_settings import bundle_as_played
    from slowloop.pipeline.simulation.evaluation import evaluate

    policy = Policy(bundle_as_played(args.store, args.version))
    with make_env(args.env) as env:
        result = evaluate(policy, env, episodes=args.episodes, seed=args.seed)
    if args.json:
        summary = {
            "policy_version": policy.version,
            "episodes": args.episodes,
            "mean_return": result.mean_return,
            "return_std": statistics.pstdev(result.returns),
            "mean_length": statistics.fmean(result.lengths),
            "returns": result.returns,
        }
        print(json.dumps(summary))
    else:
        print(
            f"Version {policy.version} on {args.env}: mean return {number(result.mean_return)} over "
            f"{counted(args.episodes, 'episode')}, from {number(min(result.returns))} to {number(max(result.returns))}."
        )
