import json
import subprocess
import sys

import pytest

from slowloop.pipeline import load_steps
from tests.support.programs import ROOT, slowloop


@pytest.mark.slow
def test_cql_learns_from_coin_tosses_and_publishes(tmp_path):
    store, example = tmp_path / "pole", ROOT / "examples" / "cql"
    slowloop("init", store, "--env", "CartPole-v1")
    subprocess.run([sys.executable, example / "log_cartpole.py", store / "inbox" / "coin.jsonl"], check=True)
    slowloop("ingest", store)
    subprocess.run([sys.executable, example / "cql.py", store], check=True)
    logged = load_steps(store, ["episode", "reward"]).groupby("episode").reward.sum().mean()
    played = json.loads(slowloop("evaluate", store, "--env", "CartPole-v1", "--episodes", 10, "--json").stdout)
    assert logged < 30
    assert played["mean_return"] > 120
