"""A PostgreSQL server with a new cluster, and a pooler for it."""

import os
import shutil
import signal
import socket
import subprocess
import uuid
from pathlib import Path

from tests.stack.rig.process import Server, free_address, port_of


class Postgres(Server):
    """Any role may connect without a password; `postgres` is the superuser."""

    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def __init__(self, folder):
        self.address = free_address()
        self._bin = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if user:
            shutil.chown(folder, user)
        initdb = [self._bin / "initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "data"], cwd=folder, user=user, check=True, capture_output=True)
        listen = ["-h", "127.0.0.1", "-p", port_of(self.address), "-k", ""]
        super().__init__(folder, [self._bin / "postgres", "-D", "data", *listen], user=user)

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@{self.address}/{database}"

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        subprocess.run(
            [self._bin / "psql", "-qc", f"CREATE DATABASE {name}", self.url()], check=True
        )
        return self.url(name)

    def is_ready(self):
        return subprocess.run([self._bin / "pg_isready", "-qd", self.url()]).returncode == 0


class PgBouncer(Server):
    """Pools by transaction, in front of every database of a `Postgres`."""

    def __init__(self, folder, postgres):
        self.address = free_address()
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={port_of(postgres.address)} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port_of(self.address)}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
        )
        super().__init__(folder, ["/usr/sbin/pgbouncer", "pgbouncer.ini"], user=user)

    def is_ready(self):
        socket.create_connection(("127.0.0.1", port_of(self.address))).close()
        return True
