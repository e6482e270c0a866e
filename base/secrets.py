"""Taking credentials out of the text of a failure, before a model, a log or a store gets it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

HIDDEN = "***"

SHORTEST_SECRET = 8
"""A shorter value of an environment variable is more likely a setting, such as `true`."""

_SECRET_VARIABLE = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|WEBHOOK|DSN|_PASS|_PWD|_PAT|_AUTH)"
    r"S?(?![A-Z])",
    re.IGNORECASE,
)

# How the name of a credential ends. In a query, vaguer names mean one too.
_NAME = r"""(?: password | passwd | passphrase | pwd | secret | token | credentials? | cookie
    | authorization | (?: api | access | account | private | secret | subscription ) [-_]? key )"""
_QUERY_NAME = rf"(?: {_NAME} | key | sig | signature | auth | pass | jwt | appid | (?<=[?&]) code )"
_QUOTED = r"""b?" (?: [^"\\\n] | \\. ){0,4096}+ " | b?' (?: [^'\\\n] | \\. ){0,4096}+ '"""
_NOT_A_WORD = r"(?! (?-i: [A-Za-z][a-z]{0,19} ) (?![\w+/=-]) )"

# Each pattern has one group, the secret. A repeat that can fail is bounded, or ends where the
# next match could begin, so that the time taken is linear in the text.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.VERBOSE)
    for pattern in (
        # scheme://user:password@host, and the same with a bare / ? or # in the password
        r""":// ( [^\s/?\#"']+ ) @""",
        r""":// ( [\w.%+-]*+ : (?! \d+\b ) [^\s@]{1,256}+ ) @""",
        # ?api_key=value
        rf"""[?&] [\w.-]{{0,64}}? {_QUERY_NAME} = ( [^\s&\#"'<>]+ )""",
        # password=value, as in a connection string
        rf"""{_NAME} (?: = | [ ]=[ ] )
            ( {_QUOTED} | \{{ [^}}\n]{{0,256}}+ \}} | [^\s;&"']* [^\s;&"',)] )""",
        # "x-api-key": "value", as in JSON or a printed dict or pair
        rf"""{_NAME} (?: ["']: | (?<= authorization ) ["'], ) [ ]? ( {_QUOTED} )""",
        # Authorization: Basic value, but not "invalid token: expired"
        rf"""{_NAME} : [ ]? (?: (?: basic | bearer | bot | token | api-?key ) [ ] )?
            {_NOT_A_WORD} ( [\w+/] [^\s"',;]{{5,}} )""",
        rf"""\b bearer [ ] {_NOT_A_WORD} ( [\w.~+/=|:-]{{6,}} )""",
    )
]


def without_secrets(text: str, known: Iterable[str] = ()) -> str:
    """Return `text` with `***` for each credential in it.

    Those are the credentials in addresses, connection strings and headers, the values of
    environment variables that are named like secrets, and the `known` ones, however short.
    """
    spans = [match.span(1) for pattern in _PATTERNS for match in pattern.finditer(text)]
    for secret in (*known, *secrets_among(os.environ.copy())):
        for spelling in _spellings(secret.strip()):
            spans += (match.span() for match in re.finditer(re.escape(spelling), text))
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += text[position:start], HIDDEN
        position = max(position, end)
    return "".join(parts) + text[position:]


def secrets_among(variables: Mapping[str, str]) -> Iterator[str]:
    """The values of the environment variables that are named like secrets."""
    for name, value in variables.items():
        is_secret = len(value.strip()) >= SHORTEST_SECRET and _SECRET_VARIABLE.search(name)
        if is_secret and not os.path.exists(value):  # The path of a key's file is no secret.
            yield value


def _spellings(secret: str) -> set[str]:
    """A secret as it is, as an address writes it, and as `repr` does."""
    data = secret.encode(errors="replace")
    return {secret, quote(data), quote(data, safe=""), quote_plus(data), repr(secret)[1:-1]} - {""}
