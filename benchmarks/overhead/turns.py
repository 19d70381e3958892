"""Start contenders on one core, and give them turns, so that all meet the same noise."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from sink import Received

HERE = Path(__file__).resolve().parent
VENVS = HERE.parents[1] / ".venvs"


class Mode(NamedTuple):
    content: bool = False
    everything: bool = False  # metrics, and for wakeline the store too


class Block(NamedTuple):
    """Calls that are timed together, with one flush."""

    work: str
    calls: int
    turn: int  # the calls in one turn
    run_length: int  # the calls in one agent run, or 0 for calls outside any run

    def warm_up(self):
        """A few turns of the same work."""
        calls = 4 * self.turn
        return self._replace(calls=calls, run_length=min(self.run_length, calls))

    @property
    def spans(self):
        own = 0 if self.work.startswith("post") else self.calls
        return own + (self.calls // self.run_length if self.run_length else 0)


class Process:
    """A contender, or the twin, which does the same work with nothing traced."""

    def __init__(self, name, mode, sink):
        self.name, self._mode, self._sink = name, mode, sink
        self._folder = tempfile.TemporaryDirectory(prefix="wakeline-bench-")
        self._sender = Path(self._folder.name).name
        is_peer = name not in ("wakeline", "twin")
        python = VENVS / f"peer-{name}/bin/python" if is_peer else sys.executable
        setup = [name, sink.url(self._sender), *mode]
        self._process = subprocess.Popen(
            [python, HERE / "worker.py", json.dumps(setup)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self._folder.name,
            # None of the user's keys, proxies or endpoints.
            env={"HOME": self._folder.name, "PYTHONHASHSEED": "0"},
        )
        # From the start, since shared cores differ in speed by up to 70% from moment to moment.
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self._process.pid, {max(os.sched_getaffinity(0))})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()  # all that it had to send has been checked
        self._process.communicate()
        self._folder.cleanup()

    def wait_until_ready(self):
        """The seconds of CPU that its set-up took."""
        seconds = self._read()
        self.check(Block("chat", 1, 1, 0))
        return seconds

    def ask(self, message=None):
        print(json.dumps(message), file=self._process.stdin, flush=True)
        return self._read()

    def check(self, block):
        """A figure counts only if the sink got all that the contender was to send, and no more."""
        got = self._sink.take(self._sender)
        # Langfuse has no switch for the content of model calls.
        content = self._mode.content or (self.name == "langfuse" and block.work != "tool")
        wanted = Received(block.spans, content, self._mode.everything)
        if self.name != "twin" and got != wanted:
            raise SystemExit(f"{self.name}, {block}: the sink got {got}, and expected {wanted}")

    def _read(self):
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise SystemExit(f"{self.name}'s process has ended")


def take_turns(blocks):
    """Have each process work through its block. Gives each one's microseconds of CPU a call."""
    for process, block in blocks.items():
        process.ask(block)
    (turns,) = {block.calls // block.turn for block in blocks.values()}
    for _ in range(turns):
        # The answer to the last turn is the block's time.
        seconds = [process.ask() for process in blocks]
    for process, block in blocks.items():
        process.check(block)
    return [each / block.calls * 1e6 for each, block in zip(seconds, blocks.values(), strict=True)]
