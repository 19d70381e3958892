"""The program that opens watched files for `file_access`. It needs only the standard library.

Its standard input is a socket, and it ends when the other side closes that.
"""

import os
import stat
import struct
from contextlib import suppress

CHUNK = 2**18
OPEN, OPEN_FLUSHED, READ, CLOSE, OVERWRITE = range(5)
REQUEST = struct.Struct("<BiI")  # operation, descriptor, length of the paths that follow
REPLY = struct.Struct("<iiI")  # errno, descriptor or CLOSED, length of the bytes that follow
CLOSED = -1
# Never wait on a pipe, or follow a link, that took a file's place a moment ago.
CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def open_unnoticed(path: str | bytes, flags: int) -> int:
    """Reading through the descriptor leaves the access time alone, where the system allows."""
    try:
        return os.open(path, flags | CAREFULLY | getattr(os, "O_NOATIME", 0))
    except PermissionError:  # only the owner may ask for that
        return os.open(path, flags | CAREFULLY)


def _read(descriptor: int) -> tuple[int, bytes]:
    data = b""
    try:
        while len(data) < CHUNK and (more := os.read(descriptor, CHUNK - len(data))):
            data += more
    except OSError:
        os.close(descriptor)
        raise
    if len(data) == CHUNK:
        return descriptor, data
    os.close(descriptor)
    return CLOSED, data


def _overwrite(path: bytes, source: bytes) -> None:
    with open(source, "rb") as content, open(os.open(path, os.O_WRONLY | CAREFULLY), "wb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
            raise PermissionError(1, "it has another name")
        while chunk := content.read(CHUNK):
            file.write(chunk)
        file.truncate()
        os.fsync(file.fileno())


def _answer(operation: int, descriptor: int, paths: bytes) -> tuple[int, bytes]:
    if operation == CLOSE:
        os.close(descriptor)
        return CLOSED, b""
    if operation == OVERWRITE:
        _overwrite(*paths.split(b"\0"))
        return CLOSED, b""
    if operation != READ:
        descriptor = open_unnoticed(paths, os.O_RDONLY)
    if operation == OPEN_FLUSHED:
        with suppress(OSError):  # a read-only file system has nothing to flush
            os.fsync(descriptor)
    return _read(descriptor)


def _serve() -> None:
    os.set_blocking(0, True)
    with open(0, "rb") as requests, open(0, "wb", closefd=False) as replies:
        while header := requests.read(REQUEST.size):
            operation, descriptor, length = REQUEST.unpack(header)
            try:
                errno, (descriptor, data) = 0, _answer(operation, descriptor, requests.read(length))
            except OSError as error:
                errno, descriptor, data = error.errno or 5, CLOSED, b""
            replies.write(REPLY.pack(errno, descriptor, len(data)) + data)
            replies.flush()


# The fork leaves the host without a child that its `os.wait()` would wait for.
if __name__ == "__main__" and os.fork() == 0:
    _serve()
