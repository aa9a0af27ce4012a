"""What rows mean to each other."""

import random

import numpy as np
import pytest

from slowloop.pipeline.table.steps import ANONYMOUS, Kind
from tests.support.files import assert_same_steps, episode_rows, every_format, first_problem, parse_rows, without


def outline(steps):
    """Each row as kind, episode, step and ending, such as "S0.2T"."""
    return [
        f"{Kind(kind).name[0]}{episode}.{step}{'T' * int(terminated)}{'t' * int(truncated)}"
        for kind, episode, step, terminated, truncated in zip(
            steps.kind, steps.episode, steps.step, steps.terminated, steps.truncated, strict=True
        )
    ]


def row(obs, action=0, reward=1.0, **others):
    return {"obs": None if obs is None else [obs, obs], "action": action, "reward": reward, **others}


@every_format
@pytest.mark.parametrize("dropped", [("episode",), ("step",), ("episode", "step")])
def test_missing_numbers_come_from_order_and_flags(ending, dropped):
    rows = episode_rows((3, 1, 1, 4))
    assert_same_steps(parse_rows(without(rows, *dropped), ending).steps, parse_rows(rows).steps)


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_sources_against_a_slow_count_and_as_the_file_grows(seed):
    rng = random.Random(seed)
    rows = [row(i, source=rng.choice("abc"), done=rng.random() < 0.3) for i in range(30)]
    expected, running, episodes = [], {}, 0
    for each in rows:
        if each["source"] not in running:
            running[each["source"]], episodes = [episodes, 0], episodes + 1
        expected.append(tuple(running[each["source"]]))
        running[each["source"]][1] += 1
        if each["done"]:
            del running[each["source"]]
    for count in (rng.randrange(1, 30), 30):
        steps = parse_rows(rows[:count]).steps
        assert list(zip(steps.episode.tolist(), steps.step.tolist(), strict=True)) == expected[:count]
        assert steps.sources == (ANONYMOUS,)
        assert steps.extras["source_name"].to_pylist() == [each["source"] for each in rows[:count]]


def test_given_numbers_and_the_files_order_are_kept():
    rows = [each | {"step": each["step"] + 1, "episode": each["episode"] + 1, "source": "a"} for each in episode_rows()]
    random.Random(0).shuffle(rows)
    steps = parse_rows(rows).steps
    assert steps.sources == ("a",)
    assert (steps.episode.tolist(), steps.step.tolist()) == ([r["episode"] for r in rows], [r["step"] for r in rows])


def test_steps_out_of_order_need_episodes_unless_there_is_one():
    assert not parse_rows(without(episode_rows((5,)), "episode")[::-1]).steps.episode.any()
    assert "backward" in first_problem(parse_rows, without(episode_rows((5, 5)), "episode")[::-1]).cause


def test_a_step_counter_that_runs_on_across_episodes():
    rows = [row(0, step=7), row(1, step=8, terminated=True), row(2, None, None, step=9), row(3, step=9)]
    assert outline(parse_rows(rows).steps) == ["S0.7", "S0.8T", "S1.9", "C0.9T"]


@every_format
def test_a_closing_row_gives_its_flags_to_the_step_before(ending):
    rows = [row(0), row(1), row(2, None, None, truncated=True), row(3), row(4, None, None)]
    steps = parse_rows(rows, ending).steps
    assert outline(steps) == ["S0.0", "S0.1t", "S1.0", "C0.2t", "C1.1"]
    assert steps.obs[:, 0].tolist() == [0, 1, 3, 2, 4]


def test_a_reward_on_a_closing_row_is_told():
    (warning,) = parse_rows([row(0, reward=0.0), row(1, None, 5.0, terminated=True)]).warnings
    assert (warning.row, "next_row" in warning.remedy) == (2, True)


@every_format
def test_next_obs_closes_only_where_the_next_step_is_missing(ending):
    rows = [row(step, episode=0, step=step, next_obs=[step + 1] * 2, truncated=step == 4) for step in (0, 1, 3, 4)]
    parsed = parse_rows(rows, ending)
    assert outline(parsed.steps) == ["S0.0", "S0.1", "S0.3", "S0.4t", "C0.2", "C0.5t"]
    assert (parsed.steps.obs[4:, 0].tolist(), parsed.warnings) == ([2, 5], [])
    rows[2]["next_obs"] = [9, 9]
    (warning,) = parse_rows(rows, ending).warnings
    assert warning.column.startswith("next_obs")


@every_format
def test_late_rewards(ending):
    late = [{"source": "a", "episode": 0, "step": step, "reward": 10.0 * step} for step in (2, 1)]
    assert outline(parse_rows(late, ending).steps) == ["R0.2", "R0.1"]
    steps = parse_rows([row(0, reward=None, source="a", episode=0, step=2), *late], ending).steps
    assert (outline(steps), steps.reward.tolist()) == (["S0.2", "R0.1"], [20, 10])
    conflict = [row(0, reward=3.0, source="a", episode=0, step=2), *late]
    assert "already has the reward 3.0" in first_problem(parse_rows, conflict, ending).cause
    assert first_problem(parse_rows, without(late, "source"), ending).column == "obs"
    assert first_problem(parse_rows, [each | {"T_degC": 20, "valve": 1} for each in late], ending).column == "obs"


@every_format
def test_a_repeat_counts_once_and_a_conflict_is_refused(ending):
    rows = episode_rows()
    assert_same_steps(parse_rows([*rows, rows[1], rows[4]], ending).steps, parse_rows(rows).steps)
    problem = first_problem(parse_rows, [*rows, rows[1] | {"reward": 9.0}], ending)
    assert (problem.column, "also on row" in problem.cause) == ("reward", True)


@pytest.mark.parametrize("ended_by", [row(1, step=1, terminated=True), row(1, None, None, step=1, truncated=True)])
def test_steps_after_the_end_are_refused(ended_by):
    rows = [each | {"episode": 0} for each in (row(0, step=0), ended_by, row(2, step=2))]
    problem = first_problem(parse_rows, rows)
    assert (problem.row, "after its episode's end" in problem.cause) == (3, True)


class TestDone:
    ROWS = tuple(row(i, done=i in (9, 13, 23, 33)) for i in range(36))

    def endings(self, **mapping):
        parsed = parse_rows(self.ROWS, mapping=mapping)
        return "".join(name[-1] for name in outline(parsed.steps) if name[-1] in "Tt"), parsed.warnings

    def test_alone_it_means_terminated_and_equal_lengths_warn(self):
        endings, (warning,) = self.endings()
        assert (endings, "time_limit: 10" in warning.remedy) == ("TTTT", True)

    @pytest.mark.parametrize(
        ("mapping", "endings"),
        [({"done": "terminated"}, "TTTT"), ({"done": "truncated"}, "tttt"), ({"time_limit": 10}, "tTtt")],
    )
    def test_the_mapping_says_what_it_means(self, mapping, endings):
        assert self.endings(**mapping) == (endings, [])

    def test_beside_one_flag_it_gives_the_other(self):
        rows = [row(0, done=True, timeout=True), row(1, done=True, timeout=False)]
        assert outline(parse_rows(rows).steps) == ["S0.0t", "S1.0T"]
        rows = [row(0, done=True, terminated=False), row(1, done=True, terminated=True)]
        assert outline(parse_rows(rows).steps) == ["S0.0t", "S1.0T"]


@pytest.mark.parametrize(("end_of_file", "mark"), [("continues", ""), ("truncated", "t"), ("terminated", "T")])
def test_the_end_of_a_file(end_of_file, mark):
    steps = parse_rows([row(0), row(1), row(2, None, None)], mapping={"end_of_file": end_of_file}).steps
    assert outline(steps) == ["S0.0", f"S0.1{mark}", f"C0.2{mark}"]


class TestNextRowAlignment:
    @every_format
    @pytest.mark.parametrize("last_action", [0, None])
    def test_rewards_and_flags_move_up(self, ending, last_action):
        rows = [row(0, 1, 0.0), row(1, 2, 10.0), row(2, last_action, 20.0, done=True), row(3, 1, None), row(4, 2, 30.0)]
        parsed = parse_rows(rows, ending, mapping={"alignment": "next_row"})
        assert (outline(parsed.steps), parsed.warnings) == (["S0.0", "S0.1T", "S1.0", "S1.1", "C0.2T"], [])
        np.testing.assert_array_equal(parsed.steps.reward, [10, 20, 30, np.nan, np.nan])
        assert parsed.steps.action.tolist() == [1, 2, 1, 2, 0]

    def test_the_last_row_of_a_whole_episode_is_its_final_observation(self):
        steps = parse_rows(
            [row(0), row(1, 1, 7.0)], mapping={"alignment": "next_row", "end_of_file": "truncated"}
        ).steps
        assert (outline(steps), steps.reward[0]) == (["S0.0t", "C0.1t"], 7)

    def test_the_first_reward_of_a_later_file_is_a_late_reward(self):
        rows = [row(5, reward=7.0, source="a", episode=0, step=5)]
        steps = parse_rows(rows, mapping={"alignment": "next_row"}).steps
        assert (outline(steps), steps.reward[1]) == (["S0.5", "R0.4"], 7)


class TestVectorEnvironment:
    @staticmethod
    def logged(count, environments=1, *, with_next_obs=False):
        import gymnasium

        envs = gymnasium.make_vec("CartPole-v1", environments, vectorization_mode="sync", max_episode_steps=3)
        obs, rows = envs.reset(seed=0)[0], []
        for _ in range(count):
            following, rewards, terminated, truncated, _ = envs.step(np.zeros(environments, int))
            for i in range(environments):
                rows.append(
                    {"obs": obs[i, :2].tolist(), "action": 0, "reward": rewards[i], "env_index": i}
                    | {"terminated": bool(terminated[i]), "truncated": bool(truncated[i])}
                    | ({"next_obs": following[i, :2].tolist()} if with_next_obs else {})
                )
            obs = following
        return rows

    @pytest.mark.parametrize("with_next_obs", [False, True])
    def test_the_filler_row_is_named_and_the_setting_drops_it(self, with_next_obs):
        rows = without(self.logged(7, with_next_obs=with_next_obs), "env_index")
        (warning,) = parse_rows(rows).warnings
        assert (warning.row, "autoreset: next_step" in warning.remedy) == (4, True)
        parsed = parse_rows(rows, mapping={"autoreset": "next_step"})
        assert outline(parsed.steps)[:7] == ["S0.0", "S0.1", "S0.2t", "S1.0", "S1.1", "S1.2t", "C0.3t"]
        assert (parsed.steps.is_step.sum(), parsed.steps.obs[6].tolist(), parsed.warnings) == (6, rows[3]["obs"], [])
        assert not parse_rows(rows, mapping={"autoreset": "none"}).warnings

    def test_several_environments_in_one_file(self):
        steps = parse_rows(self.logged(7, 2), mapping={"autoreset": "next_step"}).steps
        assert np.bincount(steps.episode[steps.is_step]).tolist() == [3, 3, 3, 3]

    def test_a_real_step_is_never_dropped(self):
        assert first_problem(parse_rows, episode_rows(), mapping={"autoreset": "next_step"}).row == 4

    def test_sparse_rewards_do_not_warn(self):
        assert not parse_rows([row(i, reward=float(i % 5 == 4), terminated=i % 5 == 4) for i in range(50)]).warnings


def test_time_that_goes_backward_is_told_when_order_is_all_there_is():
    (warning,) = parse_rows([row(0, time=5), row(1, time=3)]).warnings
    assert (warning.row, warning.column) == (2, "time")
