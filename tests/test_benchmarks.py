"""The measure behind the headline, and that the manual's tables are those of the recorded runs."""

import math

import pytest

from benchmarks.real_steps.report import PAGES, with_tables
from benchmarks.real_steps.results import RESULTS, Run, read_runs


def cartpole_run(returns):
    return Run("CartPole-v1", "slowloop-5x", 0, 512, 1.0, returns)


@pytest.mark.parametrize(
    ("returns", "steps"),
    [([475, 500, 500], 512), ([500, 500, 474, 500, 500, 500, 9], 2048), ([9, 500, 500], math.inf), ([], math.inf)],
)
def test_a_task_is_solved_at_the_first_of_three_good_versions_in_a_row(returns, steps):
    assert cartpole_run(returns).steps_to_solve == steps


def test_a_run_that_trained_on_holds_the_run_that_stopped():
    assert cartpole_run([9, 500, 480, 490, 9, 500]).up_to_solving("slowloop").returns == [9, 500, 480, 490]
    assert cartpole_run([9, 500, 9]).up_to_solving("slowloop").returns == [9, 500, 9]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_recorded_runs(page):
    text, runs = page.read_text(), read_runs(RESULTS)
    assert len({(run.contender, run.task, run.seed) for run in runs}) == len(runs)
    assert with_tables(text, runs) == text
    assert with_tables(text, [run for run in runs if run.task != "Heater" and run.seed == 100]) != text
