"""Quoted strings as models write them, and text that UTF-8 can carry."""

import re

STRING = r"""(?:
      (?:(?<!\w)r)? (?: "{3}(?:[^"\\]|\\.|"(?!""))*+"{3} | "(?:[^"\\]|\\.|"\w[^"\\\n:]*+")*+" )
    | (?<!\w)r? (?: '{3}(?:[^'\\]|\\.|'(?!''))*+'{3} | '(?:[^'\\]|\\.|(?<=\w)'(?=\w))*+' )
    | “[^“”]*+”
)"""
"""A verbose pattern. A quote that a word follows directly cannot be the end: "say "hi"", 'it's'."""

_ESCAPE = re.compile(
    r"""\\(?:
          (?P<quote> ["'] )
        | (?P<letter> [\\/bfnrt] )
        | (?P<code> x[0-9a-fA-F]{2} | u[0-9a-fA-F]{4} | U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4} )
        | (?P<stray> . )
    )""",
    re.VERBOSE | re.DOTALL,
)
_LETTERS = dict(zip("\\/bfnrt", "\\/\b\f\n\r\t", strict=True))


def unquoted(source: str) -> str | None:
    r"""The text of a `STRING`. A backslash that escapes nothing stays, as in `\d`.

    None if it also has escapes, which may then be plain backslashes too, as in `C:\new\dir`.
    """
    quoted = source.removeprefix("r")
    width = 3 if quoted.startswith(('"""', "'''")) else 1
    body = quoted[width:-width]
    if source.startswith("r"):
        return body
    kinds = {escape.lastgroup for escape in _ESCAPE.finditer(body)}
    return None if "stray" in kinds and kinds - {"stray", "quote"} else _ESCAPE.sub(_meaning, body)


def _meaning(escape: re.Match[str]) -> str:
    if escape["code"]:
        return chr(int(escape["code"][1:], 16))
    return escape["quote"] or _LETTERS.get(escape["letter"], escape[0])
