"""Plain arrays out of a pickle, without unpickling it.

`pickletools` lists the opcodes. A name in the pickle stays a string here, and nothing that it names is imported or
called: the few calls by which numpy describes an array are recognised, and the array is made from their arguments.
"""

import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from slowloop.pipeline.readers import limits

_VALUE_OPCODES = re.compile(r"(SHORT_)?BIN(UNICODE|BYTES|STRING)8?|BYTEARRAY8|BININT[12]?|LONG1|BINFLOAT")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_PLAIN_DTYPE = re.compile(r"b1|[iu][1248]|f[248]")


class NotPlainError(ValueError):
    """The pickle holds more than numbers, arrays, and lists and dicts of them."""


@dataclass(eq=False)
class _Name:
    dotted: str


@dataclass(eq=False)
class _Call:
    function: Any
    arguments: Any
    state: Any = None


def plain_value(data: bytes) -> Any:
    try:
        return _Resolver(len(data)).resolve(_describe(data), 0)
    except NotPlainError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        raise NotPlainError("is damaged") from None


def _describe(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop_from(start: int) -> list[Any]:
        items, stack[start:] = stack[start:], []
        return items

    for opcode, argument, _ in pickletools.genops(data):
        match name := opcode.name:
            case "PROTO" | "FRAME" | "READONLY_BUFFER" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])  # type: ignore[index]
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop_from(marks.pop() if name == "TUPLE" else -int(name[-1]))))
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if name == "EMPTY_LIST" else {})
            case "APPEND" | "APPENDS":
                items = pop_from(-1 if name == "APPEND" else marks.pop())
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = pop_from(-2 if name == "SETITEM" else marks.pop())
                if not all(isinstance(key, str) for key in items[::2]):
                    raise NotPlainError("holds a dict whose keys are not text")
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_Name(".".join(argument.split() if argument else pop_from(-2))))
            case "REDUCE":
                call = _Call(*pop_from(-2))
                stack.append({} if call.function.dotted == "collections.OrderedDict" else call)
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _ if name in _CONSTANTS or _VALUE_OPCODES.fullmatch(name):
                stack.append(_CONSTANTS.get(name, argument))
            case _:
                raise NotPlainError(f"uses the opcode {name}")
    return stack.pop()


class _Resolver:
    def __init__(self, size: int) -> None:
        self._budget = 100 * size  # A pickle can name one value many times over.

    def resolve(self, value: Any, depth: int) -> Any:
        self._budget -= 50
        if depth > limits.MAX_NESTING or self._budget < -1000:
            raise NotPlainError("nests or repeats its values past the limit")
        if isinstance(value, list | tuple):
            return [self.resolve(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return {key: self.resolve(item, depth + 1) for key, item in value.items()}
        if isinstance(value, _Call):
            array = _array(value)
            self._budget -= array.nbytes
            return array if array.ndim else array.item()
        if value is None or isinstance(value, int | float):
            return value
        raise NotPlainError(f"holds {value.dotted[:80]!r}" if isinstance(value, _Name) else "holds text")


def _array(call: _Call) -> Any:
    name = call.function.dotted.replace("._core.", ".core.")
    if name == "numpy.core.numeric._frombuffer":
        data, dtype, shape, order = call.arguments
    elif name == "numpy.core.multiarray._reconstruct":
        _, shape, dtype, is_fortran, data = call.state
        order = "F" if is_fortran else "C"
    elif name == "numpy.core.multiarray.scalar":
        (dtype, data), shape, order = call.arguments, (), "C"
    else:
        raise NotPlainError(f"calls {name[:80]!r}")
    if dtype.function.dotted != "numpy.dtype" or not _PLAIN_DTYPE.fullmatch(dtype.arguments[0]):
        raise NotPlainError("holds an array that is not of numbers")
    if isinstance(data, _Call) and data.function.dotted == "_codecs.encode":  # How protocol 2 writes bytes.
        data = data.arguments[0]
    kind = np.dtype(dtype.arguments[0]).newbyteorder(">" if dtype.state[1] == ">" else "<")
    return np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, kind).reshape(shape, order=order)
