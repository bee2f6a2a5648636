"""A temporary PostgreSQL cluster on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from harness.processes import Process
from harness.programs import find_program
from harness.waiting import find_free_port


class Postgres:
    def __init__(self, *, durable=False):
        debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._bin_directory = (
            Path(find_program("initdb", "sudo apt-get install postgresql", *debian_directories)).resolve().parent
        )
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        self._durable = durable
        self._database_numbers = itertools.count()
        self.port = find_free_port()

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="sayso-postgres-"))
        if self._user:
            shutil.chown(self.directory, self._user)
        self._run_program(
            "initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -N 200 -c fsync={'on' if self._durable else 'off'}"
        self._run_program("pg_ctl", "start", "--wait", "--log", self.directory / "log", "--options", options)

    def stop(self):
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def create_database(self):
        """Create an empty database and return its URL."""
        server_url, name = f"postgresql://postgres@127.0.0.1:{self.port}", f"sayso_{next(self._database_numbers)}"
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server_url}/{name}"

    @contextmanager
    def run_pgbouncer(self, pool_mode, **options):
        """Yield the port of a PgBouncer that serves every database of this server."""
        port = find_free_port()
        options |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
        options |= {"pool_mode": pool_mode} | ({"user": self._user} if self._user else {})
        databases = f"[databases]\n* = host=127.0.0.1 port={self.port} user=postgres\n"
        config_path = self.directory / f"pgbouncer-{port}.ini"
        config_path.write_text(
            f"{databases}[pgbouncer]\n" + "".join(f"{name} = {value}\n" for name, value in options.items())
        )
        executable = find_program("pgbouncer", "sudo apt-get install pgbouncer", "/usr/sbin")
        with Process([executable, config_path], port, self.directory):
            yield port

    def _run_program(self, name, *arguments):
        command = [self._bin_directory / name, "-D", self.directory / "data", *arguments]
        result = subprocess.run(command, user=self._user, cwd=self.directory, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
