"""Prints pip constraints that hold each dependency with a floor in pyproject.toml to that floor."""

import re
import tomllib
from pathlib import Path


def floors(project):
    extras = (each for name, group in project["optional-dependencies"].items() if name != "bench" for each in group)
    found = (re.fullmatch(r"([\w.-]+)>=([\d.]+)", each) for each in (*project["dependencies"], *extras))
    return [f"{match[1]}=={match[2]}" for match in found if match]


if __name__ == "__main__":
    print(*floors(tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]), sep="\n")
