"""A program that was written against a release still finds every name, argument, flag and JSON key."""

import functools
import importlib
import json
from pathlib import Path

import pytest

from tests.compatibility import surface
from tests.compatibility.pin import RELEASED

# Inner helpers that no released test, example or page used, and that are gone: a name or a whole module on each line.
RETIRED = {line for path in (Path(__file__).parent / "retired").glob("*.txt") for line in path.read_text().split()}


@pytest.fixture(params=sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def released(request):
    return lambda part: json.loads((request.param / f"{part}.json").read_text())


def takes_the_same_calls(then, now):
    def bare(parameter):
        return parameter.strip(":=")

    by_place_then, by_place_now = ([bare(each) for each in side if each[0] not in ":*"] for side in (then, now))
    required_then, required_now = (
        {bare(each) for each in side if each[0] != "*" and each[-1] != "="} for side in (then, now)
    )
    return (
        by_place_now[: len(by_place_then)] == by_place_then
        and {*map(bare, then)} <= {*map(bare, now)}
        and required_now <= required_then
    )


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        (["a", "b=", "new=", ":c="], True),
        (["a=", "b=", "c="], True),
        (["b=", "a=", ":c="], False),
        (["a", "b", ":c="], False),
        (["a", "b="], False),
        (["a", "b=", ":c=", ":new"], False),
    ],
)
def test_which_changes_of_a_signature_break_a_caller(now, fits):
    assert takes_the_same_calls(["a", "b=", ":c="], now) == fits


def test_every_name_is_where_it_was_and_takes_the_same_calls(released):
    broken = []
    for place, then in released("names").items():
        module, _, name = place.partition(":")
        if RETIRED & {place, module, f"{module}:{name.partition('.')[0]}"}:
            continue
        try:
            thing = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        except (ImportError, AttributeError):
            broken.append(f"{place} is gone")
            continue
        if then is not None and not takes_the_same_calls(then, now := surface.parameters(thing) or []):
            broken.append(f"{place} took {then}, and takes {now}")
    assert broken == []


def test_every_command_takes_its_flags(released):
    today = surface.commands()
    for command, flags in released("commands").items():
        assert flags.keys() <= today[command].keys(), command
        for flag, now in today[command].items():
            then = flags.get(flag, {"required": False, "choices": []})
            assert now["required"] <= then["required"], (command, flag)
            assert set(then["choices"]) <= set(now["choices"]), (command, flag)


def test_every_json_key_is_still_printed(released, tmp_path):
    today = surface.json_keys(tmp_path)
    assert {name: lost for name, keys in released("json_keys").items() if (lost := {*keys} - {*today[name]})} == {}
