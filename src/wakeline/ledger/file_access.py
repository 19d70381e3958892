"""The only way in which wakeline opens what is in a watched folder.

Closing any descriptor of a file drops every POSIX lock that the process has on it, and SQLite
relies on those. Another thread can take one at any moment, so no check makes a close safe. Files
are therefore opened by a small process of their own, `reader_process`, started on first use.
"""

import errno
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager

from wakeline._runtime import forks
from wakeline._runtime.interrupts import pass_on, suppress
from wakeline.ledger import reader_process
from wakeline.ledger.open_files import is_open_here
from wakeline.ledger.reader_process import CHUNK, CLOSED, REPLY, REQUEST, open_unnoticed
from wakeline.schema.errors import StoreError

_BY_DESCRIPTOR = os.scandir in os.supports_fd
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class _ReaderLost(StoreError):
    """Not an `OSError`, which would pass for a file that cannot be read."""


class _Reader:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(None)
        try:
            # After an interrupt `subprocess` may close a `DEVNULL` twice, and so another's file.
            with theirs, open(os.devnull, "wb") as nowhere:
                subprocess.run(
                    [_interpreter(), "-I", "-S", reader_process.__file__],
                    stdin=theirs.fileno(),
                    stdout=nowhere,
                    stderr=nowhere,
                    cwd="/",
                    start_new_session=True,  # Ctrl-C is for the host, whose last scan comes after
                    check=True,
                )
        except BaseException:
            self.socket.close()
            raise

    def ask(self, operation: int, descriptor: int, *paths: str) -> tuple[int, bytes]:
        names = b"\0".join(map(os.fsencode, paths))
        with self._lock:
            try:
                request = REQUEST.pack(operation, descriptor, len(names)) + names
                self.socket.sendall(request, _NO_SIGPIPE)
                code, descriptor, length = REPLY.unpack(self._receive(REPLY.size))
                data = self._receive(length)
            except BaseException as error:
                was_closed = self.socket.fileno() < 0
                self.socket.close()  # or the next request would get this one's reply
                if was_closed or isinstance(error, ConnectionError):
                    raise _ReaderLost("the process that reads watched files has ended") from error
                raise
        if code:
            raise OSError(code, os.strerror(code), *paths[:1])
        return descriptor, data

    def _receive(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            if not (more := self.socket.recv(length - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += more
        return data


_starting = threading.Lock()
_readers: dict[tuple[int, int], _Reader | None] = {}  # one at most, under the user that it runs as


def read_chunks(path: str, *, flush: bool = False) -> Generator[bytes, None, None]:
    """A file's bytes. With `flush`, its dirty pages are written to disk first."""
    operation = reader_process.OPEN_FLUSHED if flush else reader_process.OPEN
    if (started := _ask(operation, path)) is None:
        yield from _read_here(path, flush)
        return
    reader, descriptor, data = started
    while descriptor != CLOSED:
        try:
            yield data
        except GeneratorExit:
            with suppress(_ReaderLost):
                reader.ask(reader_process.CLOSE, descriptor)
            raise
        descriptor, data = reader.ask(reader_process.READ, descriptor)
    yield data


def read_start(path: str) -> bytes:
    """A file's first chunk, or nothing if it cannot be read."""
    with suppress(OSError), closing(read_chunks(path)) as chunks:
        return next(chunks, b"")
    return b""


def overwrite(path: str, source: str) -> None:
    """Give a file the bytes of another, so that whoever has it open sees them."""
    if _ask(reader_process.OVERWRITE, path, source) is None:
        raise OSError(errno.EBUSY, "it is open, and no process can be started to write to it")


@contextmanager
def list_folder(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Like `os.scandir`, but the access time stays, and an entry's `path` is of no use."""
    # Through a descriptor, the system also need not walk the whole path again for each file.
    source = open_unnoticed(folder, os.O_DIRECTORY) if _BY_DESCRIPTOR else folder
    try:
        with os.scandir(source) as entries:
            yield entries
    finally:
        if isinstance(source, int):
            os.close(source)


def names_in(folder: str) -> list[str]:
    with list_folder(folder) as entries:
        return [entry.name for entry in entries]


def _ask(operation: int, *paths: str) -> tuple[_Reader, int, bytes] | None:
    def attempt() -> tuple[_Reader, int, bytes] | None:
        return (reader, *reader.ask(operation, CLOSED, *paths)) if (reader := _reader()) else None

    with suppress(_ReaderLost):  # a tool may have killed it, so it gets a successor
        return attempt()
    return attempt()


def _reader() -> _Reader | None:
    if sys.platform == "win32":  # where a lock belongs to its handle
        return None
    user = os.geteuid(), os.getegid()
    with _starting:
        if user not in _readers or ((known := _readers[user]) and known.socket.fileno() < 0):
            _dismiss()
            try:
                _readers[user] = _Reader()
            except (FileNotFoundError, PermissionError, subprocess.CalledProcessError):
                _readers[user] = None
            except OSError as error:
                pass_on()
                raise StoreError(f"no process can be started to read files: {error}") from error
        return _readers[user]


def _interpreter() -> str:
    # In uWSGI or a frozen program, `sys.executable` is the program itself.
    if os.path.basename(sys.executable or "").lower().startswith(("python", "pypy")):
        return sys.executable
    return os.path.join(sys.base_exec_prefix, "bin", "python3")


def _read_here(path: str, flush: bool) -> Iterator[bytes]:
    """For Windows, and for a program that has no Python to start."""
    if is_open_here(path):
        raise StoreError(
            f"reading {path!r} would drop this program's locks on it, and {_interpreter()} cannot "
            "be started to read it instead. Close the file, or leave it out with Watch(ignore=)."
        )
    with open(path, "rb", opener=open_unnoticed) as file:
        if flush:
            with suppress(OSError):
                os.fsync(file.fileno())
        while chunk := file.read(CHUNK):
            yield chunk


def _dismiss() -> None:
    while _readers:
        if reader := _readers.popitem()[1]:
            reader.socket.close()


def _in_child() -> None:
    global _starting
    _starting = threading.Lock()
    _dismiss()


forks.register(in_child=_in_child)
