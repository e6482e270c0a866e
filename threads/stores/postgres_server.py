"""Reaching a Postgres server: its address, waiting out a restart, and errors with no password."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line
from glassloop.threads.errors import StorageError, StoreUnavailable

T = TypeVar("T")

RECONNECT_SECONDS = 30
"""How long a read or a write waits for a server that has gone."""

_DEFAULTS = {
    "connect_timeout": "10",
    "fallback_application_name": "glassloop",
    "keepalives_idle": "30",
    "tcp_user_timeout": "60000",
}
_LOST = ("08", "57P")  # SQLSTATE: the connection failed, or the server is stopping or starting
_FIXES = {
    "25006": "The database is read-only. Use the primary server, as a user who may write.",
    "42501": "Grant this user the rights to the checkpoint tables and their schema.",
    "53100": "Free some space on the server; what was stored before is safe.",
}


class Server:
    def __init__(self, address: str) -> None:
        given = _parsed(address)
        self.conninfo = make_conninfo(**{**_DEFAULTS, **given})
        self._secrets = [given[key] for key in ("password", "sslpassword") if given.get(key)]
        host = ":".join(given[key] for key in ("host", "port") if key in given)
        self._name = f"postgresql://{host}/{given.get('dbname', '')}"

    def connect(self) -> psycopg.Connection[Any]:
        """Its queries are plain text, which leaves nothing behind: no statement, no snapshot."""
        return psycopg.connect(self.conninfo, autocommit=True, cursor_factory=psycopg.ClientCursor)

    def attempt(self, work: Callable[[], T], *, patient: bool = True) -> T:
        """Do work that is safe to repeat, again if the connection was lost."""
        deadline, pause = time.monotonic() + RECONNECT_SECONDS * patient, 0.005
        while True:
            try:
                return work()
            except psycopg.Error as error:
                if not is_lost(error):
                    fix = _FIXES.get(error.sqlstate or "", "")
                    failure = self.error(f"{self._first_line(error)}. {fix}")
                    break
                if time.monotonic() >= deadline:
                    fix = "Check the address, and that the server runs."
                    failure = self.error(f"{self._first_line(error)}. {fix}", StoreUnavailable)
                    break
            time.sleep(pause)
            pause = min(pause * 2, 0.5)
        raise failure  # out here, so that it does not carry the driver's error with it

    def error(self, why: str, kind: type[StorageError] = StorageError) -> StorageError:
        return kind(f"Cannot keep threads in {self._name}: {why.strip()}")

    def _first_line(self, error: psycopg.Error) -> str:
        text = str(error)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return one_line(text.partition("\n")[0], 400).rstrip(".")


def is_lost(error: psycopg.Error) -> bool:
    state = error.sqlstate or _LOST[0]
    return isinstance(error, psycopg.OperationalError) and state.startswith(_LOST)


def _parsed(address: str) -> dict[str, Any]:
    """A password with a bare @ or / is read as part of the host or database, and would be shown."""
    try:
        given: dict[str, Any] | None = conninfo_to_dict(address)
    except (psycopg.Error, UnicodeError):  # its message quotes the address
        given = None
    if (
        given is None
        or "@" in given.get("host", "") + given.get("dbname", "")
        or given.get("port", "").strip("0123456789,")
    ):
        raise UsageError(
            "The Postgres address cannot be read. Write postgresql://user:password@host:port/"
            "database, and in the password %40 for @, %2F for /, %25 for % and %20 for a space."
        )
    return given
