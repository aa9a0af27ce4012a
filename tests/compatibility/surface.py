"""What a program can be written against: import paths, signatures, commands, flags and JSON keys."""

import argparse
import contextlib
import importlib
import inspect
import io
import json
import pkgutil

from slowloop.cli.main import build_parser, main
from tests.support import logs

ROOMS = ("cli", "collector", "contract", "flows", "infra", "pipeline", "ppo_core", "tasks")
_MARKS = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": ":"}


def parameters(thing):
    """In order. `:` marks one that goes by keyword alone, and `=` one that may be left out."""
    try:
        found = inspect.signature(getattr(thing, "fn", thing)).parameters.values()
    except (TypeError, ValueError):
        return None
    return [_MARKS.get(each.kind.name, "") + each.name + "=" * (each.default is not each.empty) for each in found]


def names():
    """`module:name` or `module:Class.member`, and its parameters if it is called."""
    found = {}
    for room in ROOMS:
        package = importlib.import_module(f"slowloop.{room}")
        below = (each.name for each in pkgutil.walk_packages(package.__path__, f"{package.__name__}."))
        for module in (importlib.import_module(name) for name in (package.__name__, *below) if "__main__" not in name):
            found |= _names_in(module)
    return found


def _names_in(module):
    source, found = inspect.getsource(module), {}
    defined = [name for name in vars(module) if any(f"\n{start}" in source for start in _definitions(name))]
    for name in sorted(name for name in {*defined, *getattr(module, "__all__", ())} - {"logger"} if name[0] != "_"):
        thing = getattr(module, name)
        is_ours = getattr(getattr(thing, "fn", thing), "__module__", "").startswith("slowloop") and callable(thing)
        found[f"{module.__name__}:{name}"] = parameters(thing) if is_ours else None
        if inspect.isclass(thing) and thing.__module__ == module.__name__:
            for member in vars(thing):
                if member[0] != "_" and f"def {member}(" in source:
                    found[f"{module.__name__}:{name}.{member}"] = parameters(getattr(thing, member))
    return found


def _definitions(name):
    return f"def {name}(", f"class {name}(", f"class {name}:", f"{name} =", f"{name}: "


def commands():
    """For each command, its flags and its positional arguments, with the values that each takes."""
    [chooser] = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {
        command: {
            flag: {"required": action.required, "choices": list(action.choices or ())}
            for action in parser._actions
            for flag in action.option_strings or [action.dest]
        }
        for command, parser in chooser.choices.items()
    }


def json_keys(folder):
    """The paths to every value that the commands print as JSON, on a small experiment."""
    store, act = str(folder / "store"), ("act", str(folder / "store"), "--workdir", str(folder / "workdir"))
    _run("init", store, "--env", "CartPole-v1", "--set", "steps_per_update=16", "--set", "ppo.epochs=1")
    _run("collect", store, "--env", "CartPole-v1", "--steps", "40", "--seed", "1")
    (folder / "store/inbox/wrong.csv").write_bytes(logs.encode("wrong.csv", logs.episode(0, 3)))
    (folder / "log.csv").write_bytes(logs.encode("log.csv", logs.episode(0, 3)))
    _run("ingest", store, "--final")
    _run("train", store)
    calls = {
        "status": ("status", store, "--json"),
        "quarantine": ("quarantine", store, "--json"),
        "verify": ("verify", store, "--json"),
        "gc": ("gc", store, "--json"),
        "check": ("check", str(folder / "log.csv"), "--json"),
        "evaluate": ("evaluate", store, "--env", "CartPole-v1", "--episodes", "1", "--json"),
        "error": ("status", str(folder / "nowhere"), "--json"),
        "act": (*act, "--obs", "[0, 0, 0, 0]"),
        "peek": (*act, "--obs", "[0, 0, 0, 0]", "--peek"),
        "sync": (*act, "--sync"),
    }
    return {name: sorted(set(_paths(json.loads(_run(*call))))) for name, call in calls.items()}


def _run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
        main(arguments)
    return printed.getvalue()


def _paths(value, prefix=""):
    yield prefix
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _paths(inner, f"{prefix}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _paths(inner, f"{prefix}[]")
