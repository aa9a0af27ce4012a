import gymnasium
import numpy as np
import pytest

from slowloop.cli.main import main
from slowloop.collector import gym_play
from slowloop.collector.gym_play import collect
from slowloop.contract import UsageError, keys
from slowloop.contract.gym_envs import make_env, spaces_of
from slowloop.contract.space_specs import space_to_spec
from tests.support.rigs import publish, random_bundle, uploaded_rows, uploaded_steps


def bundle_for(env_id, **options):
    return random_bundle(*map(space_to_spec, spaces_of(make_env(env_id))), **options)


def test_exactly_n_steps_that_the_environment_can_replay(store, capsys, monkeypatch):
    monkeypatch.setattr(gym_play, "MAX_FILE_BYTES", 20_000)
    publish(store, bundle_for("Pendulum-v1"), guards={"max_action_change": 0.5})
    assert main(["collect", store.url, "--env", "Pendulum-v1", "--steps", "250", "--seed", "4"]) == 0
    assert "250 steps of policy 0. Episodes ended: 1" in capsys.readouterr().out
    assert (len(uploaded_steps(store)), len(store.list(keys.INBOX)) > 2) == (250, True)
    env, ends = gymnasium.make("Pendulum-v1"), []
    obs, _ = env.reset(seed=4)
    for row in uploaded_rows(store):
        assert row["obs"] == obs.tolist()
        if "action" in row:
            obs, reward, *_ = env.step(np.float32(row.get("applied_action", row["action"])))
            assert row["reward"] == reward
        else:
            ends.append((row["step"], row["terminated"], row["truncated"], row["interrupted"]))
            obs, _ = env.reset()
    assert ends == [(200, False, True, False), (50, False, True, True)]
    sent = [step.get("applied_action", step["action"])[0] for step in uploaded_steps(store)[:200]]
    assert np.abs(np.diff(sent)).max() == pytest.approx(0.5, abs=1e-6)


def test_a_seed_repeats_the_steps_but_never_the_source(store):
    publish(store, bundle_for("CartPole-v1"))
    sources = [collect(store, "CartPole-v1", 60, seed=seed).source for seed in (1, 1, 2)]
    played = [[(s["obs"], s["action"]) for s in uploaded_steps(store) if s["source"] == name] for name in sources]
    assert len(set(sources)) == 3
    assert played[0] == played[1] != played[2]


def test_a_canary_gets_whole_episodes(store):
    publish(store, bundle_for("CartPole-v1"), canary=bundle_for("CartPole-v1", version=1), share=0.5)
    collect(store, "CartPole-v1", 400, seed=0)
    pairs = {(step["episode"], step["policy_version"]) for step in uploaded_steps(store)}
    assert len(pairs) == len(dict(pairs))
    assert set(dict(pairs).values()) == {0, 1}


def test_the_environments_mask_is_obeyed_and_recorded(store):
    env_id = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    publish(store, bundle_for(env_id))
    collect(store, env_id, 50, seed=0)
    assert all(s["action_mask"][s["action"]] and not all(s["action_mask"]) for s in uploaded_steps(store))


def test_another_environment_is_refused(store):
    publish(store, bundle_for("CartPole-v1"))
    with pytest.raises(UsageError, match="observation space"):
        collect(store, "Pendulum-v1", 10)
    assert uploaded_rows(store) == []
