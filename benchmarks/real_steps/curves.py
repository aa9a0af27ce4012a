"""Learning curves, a line for each run."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from benchmarks.real_steps.results import PEERS, Run
from benchmarks.real_steps.tasks import LONG_TASKS, TASKS

NAMES = PEERS | {"slowloop": "slowloop"}
COLOURS = dict(zip(NAMES, ("#999999", "#e69f00", "#009e73", "#cc79a7", "#0072b2"), strict=True))
FLOORS = {"Heater": -1000, "LunarLander-v3": -400}  # Early scores lie far below, and would flatten the rest.


def draw_curves(cells: Mapping[tuple[str, str], list[Run]], path: Path) -> None:
    tasks = {name: task for name, task in (TASKS | LONG_TASKS).items() if name in TASKS or cells["slowloop", name]}
    rows = -(-len(tasks) // 3)
    figure = Figure(figsize=(12, 3.2 * rows + 0.4), layout="constrained")
    for place, (name, task) in enumerate(tasks.items(), start=1):
        axes = figure.add_subplot(rows, 3, place)
        for contender, colour in COLOURS.items():
            trained_on = {run.seed: run for run in cells[f"{contender}-5x", name]}
            for run in (trained_on.get(run.seed, run) for run in cells[contender, name]):
                axes.plot(run.steps, run.returns, color=colour, linewidth=0.9, alpha=0.5 if name in TASKS else 0.9)
        axes.axhline(task.threshold, color="black", linestyle=":", linewidth=1)
        axes.set(title=name, xlabel="real steps", ylabel="return", xscale="log" if name in TASKS else "linear")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if name in FLOORS:
            axes.set_ylim(FLOORS[name], max(task.threshold * 1.5, 0))
        axes.spines[["top", "right"]].set_visible(False)
    lines = [Line2D([], [], color=colour, label=NAMES[contender]) for contender, colour in reversed(COLOURS.items())]
    figure.legend(handles=lines, loc="outside upper center", ncols=len(lines), frameon=False)
    figure.savefig(path, dpi=90)
