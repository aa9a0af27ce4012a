"""The tables and the picture of docs/benchmarks.md, from the finished runs."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks.real_steps.curves import draw_curves
from benchmarks.real_steps.loop import ABLATIONS, CONDITIONS
from benchmarks.real_steps.results import PEERS, Run
from benchmarks.real_steps.tasks import CONTINUOUS_TASKS, HOLD, LONG_TASKS, TASKS, VARIED_TASKS

DOCS = Path(__file__).parents[2] / "docs"
NOT_RUN = "not run"
Cells = Mapping[tuple[str, str], list[Run]]  # By contender and task.


def write_report(runs: list[Run]) -> None:
    cells: Cells = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        cells[run.contender, run.task].append(run)
    tables = {
        "solve": _solve_table(cells),
        "ratios": _ratio_table(cells),
        "collapse": _collapse_table(cells),
        "long": _long_table(cells),
        "conditions": _variant_table(cells, CONDITIONS),
        "ablations": _variant_table(cells, ABLATIONS),
    }
    page = DOCS / "benchmarks.md"
    text = page.read_text()
    for name, table in tables.items():
        text = re.sub(rf"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1\n{table}\n\n\2", text, flags=re.DOTALL)
    page.write_text(text)
    draw_curves(cells, DOCS / "images" / "real-steps.png")


def _solve_table(cells: Cells) -> str:
    rows = [
        [
            f"{name} ({task.threshold:g})",
            *(
                _steps(cells[each, name]) if each != "sac" or name in CONTINUOUS_TASKS else ""
                for each in ("slowloop", *PEERS)
            ),
        ]
        for name, task in TASKS.items()
    ]
    return _table(["task (threshold)", "slowloop", *PEERS.values()], rows)


def _ratio_table(cells: Cells) -> str:
    ratios = {
        task: [_ratio(cells, task, peers) for peers in (["sb3-defaults"], ["sb3-defaults", "sb3-zoo", "sb3-512"])]
        for task in TASKS
        if cells["sb3-defaults", task] and cells["slowloop", task] and _median(cells["slowloop", task])[1]
    }
    means = [
        (statistics.geometric_mean(ratio for ratio, _ in column), all(exact for _, exact in column))
        for column in zip(*ratios.values(), strict=True)
    ]
    rows = [
        [name, *(f"{'' if exact else 'over '}{ratio:.1f}x" for ratio, exact in pair)]
        for name, pair in (ratios | {"geometric mean": means}).items()
    ]
    return _table(["task", "fewer steps than SB3 PPO's defaults", "than its best setting"], rows)


def _ratio(cells: Cells, task: str, peers: list[str]) -> tuple[float, bool]:
    steps, exact = min(_median(cells[peer, task]) for peer in peers if cells[peer, task])
    return steps / _median(cells["slowloop", task])[0], exact


def _collapse_table(cells: Cells) -> str:
    rows = []
    for name, task in TASKS.items():
        runs = cells["slowloop-5x", name]
        later = [
            score >= task.threshold
            for run in runs
            for steps, score in zip(run.steps, run.returns, strict=True)
            if steps >= run.steps_to_solve + HOLD * run.steps_between_scores
        ]
        ended = f"{sum(run.returns[-1] >= task.threshold for run in runs)} of {len(runs)}"
        lowest = f"{min((run.returns[-1] for run in runs), default=0):g}"
        rows.append([name, ended, lowest, f"{sum(later)} of {len(later)}"] if runs else [name, NOT_RUN, "", ""])
    return _table(
        ["task", "seeds that end at the threshold", "lowest last score", "later versions at the threshold"], rows
    )


def _long_table(cells: Cells) -> str:
    rows = []
    for name, task in LONG_TASKS.items():
        runs = cells["slowloop", name]
        last = ", ".join(f"{statistics.mean(run.returns[-HOLD:]):,.0f}" for run in runs) or NOT_RUN
        rows.append([name, last, ", ".join(f"{max(run.returns):,.0f}" for run in runs), f"{task.threshold:,}"])
    return _table(["task", "mean of the last 3 scores, by seed", "best score", "CleanRL PPO at 1,000,000 steps"], rows)


def _variant_table(cells: Cells, variants: Iterable[str]) -> str:
    rows = [[f"`{name}`", *(_steps(cells[name, task]) for task in VARIED_TASKS)] for name in variants]
    return _table(
        ["", *VARIED_TASKS], [["defaults", *(_steps(cells["slowloop", task]) for task in VARIED_TASKS)], *rows]
    )


def _median(runs: list[Run]) -> tuple[float, bool]:
    """The median steps, and whether that is exact. If not, it is a lower bound: too many runs were given up."""
    bound = statistics.median(min(run.steps_to_solve, run.steps[-1]) for run in runs)
    return bound, math.isfinite(statistics.median(run.steps_to_solve for run in runs))


def _steps(runs: list[Run]) -> str:
    if not runs:
        return NOT_RUN
    (median, exact), steps = _median(runs), sorted(run.steps_to_solve for run in runs)
    spread = ""
    if len(runs) > 1 and math.isfinite(steps[0]):
        spread = f"{steps[0]:,} to " + (f"{steps[-1]:,}; " if math.isfinite(steps[-1]) else "unsolved; ")
    return f"{'' if exact else 'over '}{median:,.0f} ({spread}n={len(runs)})"


def _table(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [heads, ["---"] * len(heads), *rows])
