"""Throwaway PostgreSQL and PgBouncer servers on loopback, and the fixtures that give a store's URL."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

PASSWORD = "s3cret-Pw"

_numbers = itertools.count()


def program(name):
    """Return the path of a server's program, or None. Debian keeps PostgreSQL's off the PATH."""
    folders = [os.environ.get("PATH", ""), *sorted(glob.glob("/usr/lib/postgresql/*/bin")), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


class _Server:
    """A child process with a folder and a port of its own. Neither server runs as root."""

    def __init__(self):
        self._user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        self.folder = Path(tempfile.mkdtemp(prefix="governor-test-"))
        if self._user:
            shutil.chown(self.folder, "nobody")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://governor:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        """Start the server, and wait until it answers."""
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                self.command, stdout=output, stderr=output, cwd=self.folder, **self._user
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)

    def stop(self):
        """Stop the server at once, as a crash would."""
        if self.process:
            self.process.send_signal(self.halt)
            self.process.wait()
            self.process = None


class Postgres(_Server):
    """A new cluster. With `durable`, commits wait for the disk, as they do in production."""

    halt = signal.SIGQUIT

    def __init__(self, durable=False):
        super().__init__()
        data, secret = self.folder / "data", self.folder / "password"
        secret.write_text(PASSWORD)
        options = ["-U", "governor", "-A", "password", f"--pwfile={secret}", "-E", "UTF8", "--locale=C", "-N"]
        subprocess.run(
            [program("initdb"), *options, data],
            check=True,
            capture_output=True,
            cwd=self.folder,
            **self._user,
        )
        self.command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.command += [] if durable else ["-F"]

    def new_database(self):
        """Create an empty database, and return its name."""
        name = f"test_{next(_numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return name


class PgBouncer(_Server):
    """A pooler in transaction mode, with so few server connections that clients must swap them."""

    halt = signal.SIGTERM

    def __init__(self, postgres):
        super().__init__()
        (self.folder / "users").write_text(f'"governor" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n"
        )
        self.command = [program("pgbouncer"), "pgbouncer.ini"]


def require(name):
    if not program(name):
        pytest.skip(f"{name} is not installed (on Debian: apt-get install postgresql pgbouncer)")


@pytest.fixture(scope="session")
def postgres():
    """The session's PostgreSQL server. A test that stops it starts it again."""
    require("initdb")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database."""
    name = postgres.new_database()
    yield postgres.url(name)
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def sqlite_url(tmp_path):
    """The URL of a file that does not exist yet."""
    return f"sqlite:///{tmp_path / 'usage.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def sql_url(request):
    """Runs the test on each SQL store."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store_url(request):
    """Runs the test on each store."""
    return None if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")
