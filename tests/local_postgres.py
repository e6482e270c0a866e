"""A real Postgres of our own, in a temporary folder, on a free loopback port."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
from bootstrap.cache import cache_dir
from bootstrap.install import install, private_install

PACKAGE = "Postgres", "postgresql >=15", "https://www.postgresql.org/download/"


def programs(folder):
    """The folder of `initdb` and `postgres`: on PATH, Debian's, or else conda-forge's."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    for initdb in [*on_path, *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))[::-1]]:
        if initdb.with_name("postgres").exists():
            return initdb.parent
    if os.geteuid() or all(up.stat().st_mode & 0o001 for up in (cache_dir() / "x").parents):
        return private_install(*PACKAGE)
    install(*PACKAGE, folder / "programs")  # the server's user cannot see into root's cache
    return folder / "programs" / "bin"


class Postgres:
    def __init__(self, folder, programs, fsync):
        self.folder, self.password = folder, f"pw-{secrets.token_hex(8)}"
        self._programs, self._fsync, self._user = programs, fsync, {}
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            self.port = unused.getsockname()[1]
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:
            self._leave_root()
        options = ["-U", "owner", "--pwfile=password", "-A", "scram-sha-256", "--no-sync"]
        initdb = self._run("initdb", "-D", "data", "-E", "UTF8", "--no-locale", *options)
        assert initdb.wait() == 0, self._log()

    def address(self, database="postgres"):
        return f"postgresql://owner:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The address of an empty database."""
        name = f"threads_{secrets.token_hex(4)}"
        with psycopg.connect(self.address(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.address(name)

    def start(self):
        settings = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", f"fsync={self._fsync}"]
        self._server = self._run("postgres", "-D", "data", *settings)
        deadline = time.monotonic() + 120
        while self._server.poll() is None and time.monotonic() < deadline:
            try:
                return psycopg.connect(self.address()).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"Postgres did not start:\n{self._log()}")

    def stop(self):
        self._server.send_signal(signal.SIGINT)  # its fast shutdown
        self._server.wait(120)

    def restart(self):
        self.stop()
        self.start()

    def _leave_root(self):
        """Postgres refuses to run as root."""
        nobody = pwd.getpwnam("nobody")
        self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        for path in (self.folder, self.folder / "password"):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)

    def _run(self, program, *args):
        with open(self.folder / "log", "a") as log:
            command = [self._programs / program, *args]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._user)

    def _log(self):
        return (self.folder / "log").read_text()


@contextmanager
def private_postgres(*, fsync="off"):
    with tempfile.TemporaryDirectory(prefix="glassloop-postgres-") as folder:
        server = Postgres(Path(folder), programs(Path(folder)), fsync)
        server.start()
        try:
            yield server
        finally:
            server.stop()
