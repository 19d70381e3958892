"""A WebSocket server on loopback that keeps what it is sent."""

import threading
from contextlib import contextmanager, suppress
from socketserver import ThreadingTCPServer

from websockets.frames import Opcode
from websockets.http11 import Request
from websockets.server import ServerProtocol


@contextmanager
def listening():
    """Gives its address, and a list that is complete once the block has ended.

    The library's own server may never call its handler for a client that closes at once.
    """
    heard = []

    def handle(socket, *_):
        protocol = ServerProtocol()
        socket.settimeout(30)
        with suppress(OSError):
            while data := socket.recv(65536):
                protocol.receive_data(data)
                for event in protocol.events_received():
                    if isinstance(event, Request):
                        protocol.send_response(protocol.accept(event))
                    elif event.opcode is Opcode.TEXT:
                        heard.append(bytes(event.data).decode())
                    elif event.opcode is Opcode.BINARY:
                        heard.append(bytes(event.data))
                for reply in protocol.data_to_send():
                    if not reply:
                        return
                    socket.sendall(reply)

    with ThreadingTCPServer(("127.0.0.1", 0), handle) as server:  # closing joins its handlers
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"ws://127.0.0.1:{server.server_address[1]}", heard
        finally:
            server.shutdown()
