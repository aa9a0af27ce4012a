"""From a formula's text to its program. Operators bind as they do in Python."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from slowloop.contract.errors import UsageError
from slowloop.contract.formula.names import WORD, Names
from slowloop.contract.formula.tree import COMPARISONS, FUNCTIONS, Formula, Instruction, Operation, Term, When
from slowloop.contract.space_specs import suggestion
from slowloop.contract.spaces import Space

MOST_CHARACTERS = 2000
MOST_NESTING = 32

_QUOTED = r"`(?:[^`]|``)+`"
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>(?:{WORD}|{_QUOTED})(?:\.(?:\w+|{_QUOTED})|\[[0-9]+\])*)"
    r"|(?P<symbol>\*\*|[<>=!]=|\S)"
)
_BOTH = "For `and`, multiply the comparisons: (a > 0) * (b > 0). For `or`, take their max()."
_HINTS = {
    "^": "Write a power as **.",
    "=": "Compare with ==, and give only the right-hand side of the formula.",
    "if": "Write where(condition, then, otherwise).",
    ",": "Write numbers with a decimal point.",
    "`": "Close the name with a second backtick.",
    "\N{MINUS SIGN}": "Write a plain hyphen for minus.",
    **dict.fromkeys(("and", "or", "&", "|"), _BOTH),
    **dict.fromkeys("'\"", "Put a name with odd characters in backticks: `Flow (m3/h)`."),
}
_SHOWN_AROUND = 30


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse_formula(text: str, observation: Space, action: Space) -> Formula:
    """Raises a UsageError that names the place of the first mistake."""
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"reward_formula has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
    return Formula(text, _Parser(text, Names(observation, action)).parse())


class _Parser:
    """One method for each level of binding, loosest first. Each appends what it read to the program."""

    def __init__(self, text: str, names: Names) -> None:
        self._text, self._names = text, names
        found = [_Token(str(match.lastgroup), match[0], match.start()) for match in _TOKEN.finditer(text)]
        self._tokens = [_Token("end", "", len(text.rstrip())), *reversed(found)]  # The next is last.
        self._program: list[Instruction] = []
        self._depth = 0

    def parse(self) -> tuple[Instruction, ...]:
        self._comparison()
        self._expect("", "an operator")
        return tuple(self._program)

    def _comparison(self) -> None:
        """`a < b < c` is `(a < b) * (b < c)`."""
        self._sum()
        middle: list[Instruction] = []
        while symbol := self._take(*COMPARISONS):
            self._program += middle
            start = len(self._program)
            self._sum()
            right = self._program[start:]
            self._program += [Operation(symbol, 2), *[Operation("*", 2)] * bool(middle)]
            if self._tokens[-1].text in COMPARISONS and any(Operation(each, 2) in right for each in COMPARISONS):
                raise self._mistake(self._tokens[-1], f"a chain of comparisons cannot hold another. {_BOTH}")
            middle = right

    def _sum(self) -> None:
        self._product()
        while symbol := self._take("+", "-"):
            self._product()
            self._program.append(Operation(symbol, 2))

    def _product(self) -> None:
        self._signed()
        while symbol := self._take("*", "/"):
            self._signed()
            self._program.append(Operation(symbol, 2))

    def _signed(self) -> None:
        if symbol := self._take("+", "-"):
            self._nested(self._signed)
            self._program += [Operation("negate", 1)] * (symbol == "-")
            return
        self._value()
        if self._take("**"):
            self._nested(self._signed)
            self._program.append(Operation("**", 2))

    def _value(self) -> None:
        token = self._tokens[-1]
        if token.kind not in ("number", "name"):
            self._expect("(", "a number or a name")
            self._nested(self._comparison)
            self._expect(")", "an operator or a closing bracket")
            return
        self._tokens.pop()
        if token.kind == "number":
            if math.isinf(float(token.text)):
                raise self._mistake(token, "this number is too large.")
            self._program.append(float(token.text))
        elif self._take("("):
            self._call(token)
        else:
            self._program.append(self._term(token))

    def _call(self, function: _Token) -> None:
        if function.text not in FUNCTIONS:
            advice = suggestion(function.text.rpartition(".")[2].lower(), FUNCTIONS)
            raise self._mistake(function, f"there is no function {function.text!r}. {advice}")
        count = 0
        while not count or self._take(","):
            self._nested(self._comparison)
            count += 1
        self._expect(")", "an operator or a closing bracket")
        _, wanted = FUNCTIONS[function.text]
        if not (count >= 2 if "..." in wanted else count == len(wanted)):
            raise self._mistake(function, f"write {function.text}({', '.join(wanted)}). Here it is given {count}.")
        self._program.append(Operation(function.text, count))

    def _term(self, token: _Token) -> Term:
        prefix, dot, rest = token.text.partition(".")
        shifts: dict[str, When] = {"next.": "next", "previous.": "previous"}
        when = shifts.get(prefix + dot, "now")
        name = re.sub(_QUOTED, lambda quoted: quoted[0][1:-1].replace("``", "`"), token.text if when == "now" else rest)
        found = self._names.find(name)
        if not found and when == "now" and self._names.find(rest):
            raise self._mistake(token, f"there is no {name!r}. {suggestion(prefix.lower() + dot, shifts)}")
        if not found:
            raise self._mistake(token, f"there is no number called {name!r}. {self._names.advice(name)}")
        if when == "next":
            found = [element for element in found if element.role == "obs"]
        if not found:
            raise self._mistake(token, f"{name} is an action, and `next` is the observation after this step.")
        if len(found) > 1:
            choices = (f"{when}." * (when != "now") + self._names.in_full(element) for element in found)
            raise self._mistake(token, f"more than one number is called {name!r}. Write {' or '.join(choices)}.")
        return Term(when, found[0])

    def _nested(self, read: Callable[[], None]) -> None:
        self._depth += 1
        if self._depth > MOST_NESTING:
            raise self._mistake(self._tokens[-1], f"brackets, signs and powers nest past the limit of {MOST_NESTING}.")
        read()
        self._depth -= 1

    def _take(self, *symbols: str) -> str | None:
        return self._tokens.pop().text if self._tokens[-1].text in symbols else None

    def _expect(self, symbol: str, wanted: str) -> None:
        token = self._tokens[-1]
        if self._take(symbol) is None:
            found = "the formula ends" if token.kind == "end" else f"it has {token.text!r:.40}"
            raise self._mistake(token, f"{found} where {wanted} belongs. {_HINTS.get(token.text, '')}".rstrip())

    def _mistake(self, token: _Token, cause: str) -> UsageError:
        first = max(0, token.start - _SHOWN_AROUND)
        shown = re.sub(r"\s", " ", self._text[first : token.start + _SHOWN_AROUND])
        pointer = " " * (token.start - first) + "^"
        return UsageError(f"reward_formula, at character {token.start + 1}: {cause}\n  {shown}\n  {pointer}")
