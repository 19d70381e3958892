"""A real program, run on loopback for a test."""

import os
import random
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parents[3]
CONFIG = ROOT / "collector-config"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wakeline"

_ports = iter(random.SystemRandom().sample(range(23000, 24000), 1000))


def installed(name):
    """The path of something that install.sh puts in the cache."""
    path = CACHE / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run tests/stack/rig/install.sh")
    return path


def free_address():
    """A loopback `host:port` below the ephemeral range, so still free after a restart."""
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return f"127.0.0.1:{port}"
    raise OSError("no free port is left")


def port_of(address):
    return address.rpartition(":")[2]


def fetch(url):
    with urllib.request.urlopen(url, timeout=30) as response:
        return response.read().decode()


def eventually(check, timeout=60):
    """The first true result of `check`, which may also fail by an assertion or a refusal."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
        else:
            return result


class Server:
    """Runs for the length of a `with` block. A restart keeps the addresses and the data."""

    stop_signal = signal.SIGTERM

    def __init__(self, folder, command, *, health=None, env=None, **options):
        self.log = folder / "server.log"
        self._command = [str(part) for part in command]
        self._health = health
        self._options = {"cwd": folder, "env": {**_inherited(), **(env or {})}, **options}
        self._process = None

    def start(self):
        if self._process:
            return
        with self.log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        try:
            eventually(self._is_up)
        except BaseException as error:
            self.stop()
            error.add_note(self.log.read_text()[-4000:])
            raise

    def stop(self, how=None):
        if not self._process:
            return
        process, self._process = self._process, None
        process.send_signal(how or self.stop_signal)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    def is_ready(self):
        fetch(self._health)
        return True

    def _is_up(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} exited with {self._process.returncode}")
        return self.is_ready()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def _inherited():
    # Jaeger and the Collector read OTEL_* themselves, and a test may have set them for wakeline.
    return {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
