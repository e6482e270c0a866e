"""JSON and Python values inside a reply. Sloppy ones are repaired; nothing is ever guessed."""

import ast
import json
import re
from typing import Any

from glassloop.base.text import well_formed
from glassloop.models.text.strings import STRING, unquoted

MAX_NESTING = 64

_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_TOKEN = re.compile(
    rf"""
      (?P<string> {STRING} )
    | (?P<open> [{{\[(] )
    | (?P<close> [}}\])] )
    | (?P<tag> </(?:tool_calls?|function|function_call)> | <tool_call\|> )
    | (?P<gap> " | <escape> | (?<!\w)' | :\s*+[,}}] | \.\.\. )
    """,
    re.VERBOSE | re.DOTALL,
)
_PIECE = re.compile(
    rf"""
      (?P<comment> (?://|\#)(?![ ]*+[\d(])[^\n]*+ | /\*.*?(?:\*/|\Z) )  # 7 // 2 is arithmetic
    | (?: (?P<string> {STRING} )
        | (?P<constant> (?:true|false|null|True|False|None|NaN|Infinity|undefined)(?![\w.-]) )
        | (?P<words> [^\W\d][\w.-]*+ (?:[ ][\w.-]++(?!\s*+:))*+ )
      ) (?P<colon> \s*+: )?
    | (?P<padded> 0\d )                                                # the end of 1,000
    | \.?\d[\w.]*+ (?:(?<=[eE])[+-]\d++)?
    | \S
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
        return _json_value(source), end
    except PARSE_ERRORS:
        return literal(expression(_as_python(source))), end


def exact_value(source: str) -> Any:
    """The value of a JSON text or a Python literal."""
    try:
        return _json_value(source)
    except PARSE_ERRORS:
        return literal(expression(source))


def _json_value(source: str) -> Any:
    return well_formed(json.loads(source, strict=False))


def expression(source: str) -> ast.expr:
    """The syntax tree of a Python expression. Nothing is run."""
    try:
        return ast.parse(source, mode="eval").body
    except PARSE_ERRORS as error:
        raise Unreadable from error


def on_one_line(source: str) -> str:
    """Python source with each string that has a raw newline respelled, since Python refuses it."""

    def respelled(string: re.Match[str]) -> str:
        text = unquoted(string[0]) if "\n" in string[0].replace("\\\n", "") else None
        return string[0] if text is None else repr(text)

    return re.sub(STRING, respelled, source, flags=re.VERBOSE | re.DOTALL)


def literal(node: ast.expr | None) -> Any:
    """The JSON value that a syntax tree spells out."""
    match node:
        case ast.Constant(value=str() as text):
            return well_formed(text)
        case ast.Constant(value=int() | float() | None as value):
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


def _as_python(source: str) -> str:
    """Sloppy JSON respelled piece by piece. Only comments are left out, so no value can change."""
    pieces: list[str] = []
    for piece in _PIECE.finditer(source):
        if piece["comment"]:
            continue
        last = pieces[-1] if pieces else ","
        if (piece["colon"] and last not in ("{", ",")) or (last, piece[0]) == ("}", "{"):
            pieces.append(",")
        pieces.append(_respelled(piece))
    return " ".join(pieces)


def _respelled(piece: re.Match[str]) -> str:
    text = unquoted(piece["string"]) if piece["string"] else piece["words"]
    if piece["padded"] or (piece["string"] and text is None):
        raise Unreadable
    # The parentheses keep Python from joining two strings in a row.
    return piece[0] if text is None else f"({text!r}){':' if piece['colon'] else ''}"
