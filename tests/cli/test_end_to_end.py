"""The main job with default settings, and from an installed package."""

import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from slowloop.cli.main import main
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow


def reaches(store, env, target, seed, capsys):
    def run(command, *arguments):
        assert main([command, str(store), *map(str, arguments)]) == 0
        return capsys.readouterr().out

    run("init", "--env", env, "--set", f"seed={seed}")
    for done in range(15_000 // 512):
        run("collect", "--env", env, "--steps", 512, "--seed", 100 * seed + done)
        run("ingest")
        run("train")
        if json.loads(run("evaluate", "--env", env, "--episodes", 20, "--json"))["mean_return"] >= target:
            return True
    return False


@pytest.mark.parametrize(("env", "target"), [("CartPole-v1", 475), ("Pendulum-v1", -200)])
def test_most_seeds_learn_within_15000_steps(tmp_path, capsys, env, target):
    outcomes = []
    while outcomes.count(True) < 2 and outcomes.count(False) < 2:
        outcomes.append(reaches(tmp_path / str(len(outcomes)), env, target, len(outcomes), capsys))
    assert outcomes.count(True) == 2


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_package(tmp_path, origin):
    def call(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        call("git", "clone", "--quiet", ROOT, "source")
        call(sys.executable, "-m", "build", "--outdir", "dist", "source")  # By way of the source distribution.
        [package] = (tmp_path / "dist").glob("*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env" / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", package)
    # The dependencies are borrowed. A folder that is added this way does not bring the editable checkout with it.
    packages = Path(call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert call(python, "-c", "import slowloop.flows as room; print(room.__file__)").startswith(str(packages))
    assert not (packages / "flows").exists()

    printed = call(tmp_path / "env" / "bin" / "slowloop", "demo")
    assert float(re.search(r"mean return of ([\d.]+)", printed)[1]) >= 475
    assert (tmp_path / "slowloop-demo" / "learning-curve.png").stat().st_size > 10_000
    assert "mlflow" in printed.splitlines()[-1]
    call(tmp_path / "env" / "bin" / "slowloop", "export", "slowloop-demo", "--format", "c", "--out", "c")
