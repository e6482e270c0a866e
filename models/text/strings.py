"""Quoted strings as models write them."""

import re

STRING = r"""(?:
      (?:(?<!\w)r)? (?: "{3}(?:[^"\\]|\\.|"(?!""))*+"{3} | "(?:[^"\\]|\\.|"\w[^"\\\n:]*+")*+" )
    | (?<!\w)r? (?: '{3}(?:[^'\\]|\\.|'(?!''))*+'{3} | '(?:[^'\\]|\\.|(?<=\w)'(?=\w))*+' )
    | “[^“”]*+”
    | <\|"\|> .*? <\|"\|> | <escape> .*? <escape>
)"""
"""A verbose pattern. A quote that a word follows directly cannot be the end: "say "hi"", 'it's'."""

_GEMMA_QUOTES = ('<|"|>', "<escape>")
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
    for quote in _GEMMA_QUOTES:
        if source.startswith(quote):
            return source[len(quote) : -len(quote)]
    quoted = source.removeprefix("r")
    width = 3 if quoted.startswith(('"""', "'''")) else 1
    body = quoted[width:-width]
    if source.startswith("r"):
        return body
    kinds = {escape.lastgroup for escape in _ESCAPE.finditer(body)}
    return None if "stray" in kinds and kinds - {"stray", "quote"} else unescaped(body)


def unescaped(text: str) -> str:
    return _ESCAPE.sub(_meaning, text)


def _meaning(escape: re.Match[str]) -> str:
    if escape["code"]:
        return chr(int(escape["code"][1:], 16))
    return escape["quote"] or _LETTERS.get(escape["letter"], escape[0])
