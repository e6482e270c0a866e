"""JSON and Python values inside a reply. Sloppy ones are repaired; cut-off ones never are."""

import ast
import json
import re
from typing import Any

MAX_NESTING = 64
MAX_REPAIR = 10_000
"""The longest text that is repaired. Repair alone does not take linear time."""

_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_TOKEN = re.compile(
    r"""
      (?P<string> "{3}(?:[^"\\]|\\.|"(?!""))*+"{3} | "(?:[^"\\]|\\.)*+"
        | (?<!\w)(?: '{3}(?:[^'\\]|\\.|'(?!''))*+'{3} | '(?:[^'\\]|\\.)*+' ) )
    | (?P<open> [{\[(] )
    | (?P<close> [}\])] )
    | (?P<tag> </(?:tool_calls?|function|function_call)> )
    | (?P<gap> " | (?<!\w)' | :\s*+[,}] | \.\.\. )
    """,
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "null": None}
PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class Unreadable(Exception):
    """Text that starts as a call or a value, but is cut off or beyond repair."""


def bracketed(text: str, start: int) -> tuple[str, int]:
    """The source of the value whose bracket opens at `start`, and where it ends.

    Brackets left open are closed only at a closing tag, which shows that nothing was cut off.
    """
    expected: list[str] = []
    for token in _TOKEN.finditer(text, start):
        if token.lastgroup == "open":
            expected.append(_CLOSERS[token[0]])
        elif token.lastgroup == "close":
            expected.pop()
            if not expected:
                return text[start : token.end()], token.end()
        elif token.lastgroup == "tag":
            source = text[start : token.start()].rstrip()
            if source[-1] in ":,=([{":
                break
            return source + "".join(reversed(expected)), token.start()
        if token.lastgroup == "gap" or len(expected) > MAX_NESTING:
            break
    raise Unreadable


def value_at(text: str, start: int) -> tuple[Any, int]:
    """The object or list that opens at `start`, and where it ends."""
    source, end = bracketed(text, start)
    try:
        return exact_value(source), end
    except Unreadable:
        return _repaired(source), end


def exact_value(source: str) -> Any:
    """The value of a JSON text or a Python literal."""
    try:
        return json.loads(source, strict=False)
    except PARSE_ERRORS:
        return literal(expression(source))


def expression(source: str) -> ast.expr:
    """The syntax tree of a Python expression. Nothing is run."""
    try:
        return ast.parse(source, mode="eval").body
    except PARSE_ERRORS as error:
        raise Unreadable from error


def literal(node: ast.expr | None) -> Any:
    """The JSON value that a syntax tree spells out."""
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_key(key): literal(value) for key, value in zip(keys, values, strict=True)}
    raise Unreadable


def _key(node: ast.expr | None) -> str:
    return node.id if isinstance(node, ast.Name) else str(literal(node))


def _repaired(source: str) -> Any:
    import json_repair

    if len(source) > MAX_REPAIR:
        raise Unreadable
    try:
        return json_repair.loads(source, skip_json_loads=True)
    except PARSE_ERRORS as error:
        raise Unreadable from error
