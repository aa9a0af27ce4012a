"""YAML as people write it: 1e-3 is a number, `off` is a word, and a key given twice is a mistake."""

import codecs
import re
from typing import Any

import yaml

from slowloop.contract.errors import UsageError

MAX_BYTES = 2**20
MAX_NESTING = 32
MAX_VALUES = 200_000  # With every alias written out.

_TAG = "tag:yaml.org,2002:"
# YAML 1.2's rules. Those of 1.1, which PyYAML follows, read 1e-3 as text, 010 as 8, and no and off as false.
_PLAIN_VALUES = {
    "null": (r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    "bool": (r"true|True|TRUE|false|False|FALSE", list("tTfF")),
    "int": (r"[-+]?[0-9]+(_[0-9]+)*", list("-+0123456789")),
    "float": (
        r"[-+]?([0-9]++(_[0-9]++)*+(\.[0-9]*+)?|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
        list("-+.0123456789"),
    ),
    "merge": (r"<<", ["<"]),
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Outside quotes and comments, a tab or a no-break space between words is just a space.
_ODD_SPACE = re.compile(
    r"""((?<![^\s\[{,:])(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')|^ *+\t[ \t]*+(?=[^\s#]))|[\t\xa0]""", re.MULTILINE
)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML's way to start from none.

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        mark = self.peek_event().start_mark  # type: ignore[no-untyped-call]
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise _FaultError(mark, f"values are nested past the limit of {MAX_NESTING} levels. Flatten them.")
        node = super().compose_node(parent, index)
        assert node is not None
        self._depth -= 1
        if is_alias and id(node) not in self._sizes:
            raise _FaultError(mark, "an alias stands inside its own anchor. Write the value out.")
        if not is_alias:
            self._sizes[id(node)] = 1 + sum(self._sizes[id(child)] for child in _children(node))
        if self._sizes[id(node)] > MAX_VALUES:
            raise _FaultError(
                mark, f"with aliases written out, this is past the limit of {MAX_VALUES:,} values. Shorten it."
            )
        if isinstance(node, yaml.MappingNode) and not is_alias:
            _refuse_repeated_keys(node)
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either version of YAML would read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


class _FaultError(Exception):
    """Holds a position and a sentence."""


for _kind, (_pattern, _first) in _PLAIN_VALUES.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), _first)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))


def parse_yaml(data: bytes | str, where: str) -> Any:
    if len(data) > MAX_BYTES:
        raise UsageError(f"{where} is past the limit of {MAX_BYTES // 2**20} MiB. Check that it is the settings file.")
    text = (data if isinstance(data, str) else _decode(data)).removeprefix("\ufeff")
    text = _ODD_SPACE.sub(lambda found: found[1] or " ", re.sub(r"\r\n?", "\n", text))
    text = re.sub(r"^```\w*$", "", text, flags=re.MULTILINE)
    try:
        return yaml.load(text, _Loader)
    except _FaultError as fault:
        mark, sentence = fault.args
        raise UsageError(f"{where}, line {mark.line + 1}: {sentence}") from None
    except yaml.MarkedYAMLError as error:
        raise UsageError(_explain(error, text, where)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UsageError(f"{where}, line {line}: it holds a control character. Save it as plain UTF-8 text.") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{where}: a value cannot be read ({error!s:.80}). Remove any !!tag, or quote it.") from None


def dump_yaml(settings: dict[str, Any]) -> bytes:
    return yaml.dump(
        settings, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120
    ).encode()


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in lines:
                raise _FaultError(key.start_mark, f"{key.value!r} is also set on line {lines[key.value]}. Keep one.")
            lines[key.value] = key.start_mark.line + 1


def _explain(error: yaml.MarkedYAMLError, text: str, where: str) -> str:
    mark = error.problem_mark or error.context_mark
    number = mark.line if mark else 0
    line = [*text.split("\n"), ""][number]
    place = f"{where}, line {number + 1}"
    if re.match(r" *\t", line):
        return f"{place}: it is indented with a tab, which YAML does not allow. Indent with spaces."
    if "alias" in f"{error.context} {error.problem}":
        return f'{place}: a value that starts with * needs quotes, as in match: "*.csv".'
    if "escape" in f"{error.problem}":
        return f"{place}: a backslash inside double quotes starts an escape. Use / or single quotes."
    opened = error.context_mark
    context = f", {error.context} from line {opened.line + 1}" if opened and opened.line != number else ""
    return (
        f"{place}: this is not valid YAML ({error.problem}{context}). "
        "Check the indentation and the brackets, put a space after each colon, and quote text that holds : { [ or #."
    )
