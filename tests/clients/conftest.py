import gc
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import wakeline
from tests.support import internals, offline
from tests.support.providers import Reply
from wakeline.testing import Capture

offline.switch_off()


@pytest.fixture(autouse=True)
def stays_local():
    gc.freeze()
    offline.refused.clear()
    yield
    assert not offline.refused


@pytest.fixture
def traced():
    capture = Capture(store=False)
    capture.instrument(metrics=False, capture_content=True)
    stop = internals.watch_spans(capture.spans.append)
    yield capture
    stop()
    wakeline.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.path, dict(self.headers), body))
        reply = self.server.reply
        reply = reply(json.loads(body)) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        self.send_response(reply.status)
        fixed = {"transfer-encoding": "chunked", "connection": "close"}
        for header in {"content-type": reply.content_type, **fixed, **reply.headers}.items():
            self.send_header(*header)
        self.end_headers()
        for piece in (*reply.pieces(), b""):
            if callable(piece):
                piece()
            elif piece is None:  # the connection drops
                return
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """On loopback. Set `.reply`; each of its pieces is one HTTP chunk, or a function to call."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as listener:
        listener.seen, listener.url = [], f"http://127.0.0.1:{listener.server_port}"
        listener.handle_error = lambda *_: None  # a client may hang up
        threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
        yield listener
        listener.shutdown()
