"""A WebSocket server on loopback that keeps what it is sent."""

import threading
from contextlib import contextmanager, suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve


@contextmanager
def listening():
    """Gives its address, and a list that is complete once the block has ended."""
    heard, handlers = [], []

    def handle(socket):
        handlers.append(threading.current_thread())
        with suppress(ConnectionClosed):
            for message in socket:
                heard.append(message)

    with serve(handle, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}", heard
        for handler in handlers:
            handler.join(10)
