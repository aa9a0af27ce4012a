"""Run the current policy on a simulated plant, and upload the steps.

Exactly N steps are uploaded. An episode that N cuts off is truncated.
"""

import argparse

from slowloop.cli.arguments import add_store, non_negative_int, positive_int


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument("--env", required=True, metavar="ID", help="a Gymnasium id, such as CartPole-v1")
    parser.add_argument("--steps", required=True, type=positive_int, metavar="N", help="how many steps to play")
    parser.add_argument("--seed", type=non_negative_int, metavar="S", help="makes the steps reproducible")


def run(args: argparse.Namespace) -> None:
    from slowloop.collector.gym_play import collect

    result = collect(args.store, args.env, args.steps, seed=args.seed)
    ended = len(result.returns)
    outcome = (
        f"Episodes ended: {ended}, mean return {sum(result.returns) / ended:.1f}." if ended else "No episode ended."
    )
    print(f"Uploaded {result.steps:,} steps of policy {result.policy_version}. {outcome}")
