"""A loopback receiver that checks each message with the Standard Webhooks library."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class WebhookReceiver(ThreadingHTTPServer):
    """Answers with each of `statuses`, then with `status`. `messages` are those that it took."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.statuses, self.status, self.answer_headers = [], 204, {}
        self.attempts, self.messages = [], []
        self.open = threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.open.set()
        self.shutdown()
        super().__exit__(*details)

    def data(self, kind):
        return [each["data"] for each in self.messages if each["type"] == kind]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        message = standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
        status = server.statuses.pop(0) if server.statuses else server.status
        server.attempts.append((self.path, self.headers["webhook-id"], body))
        server.open.wait(30)
        if status < 300:
            server.messages.append(message)
        self.send_response(status)
        for name, value in server.answer_headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
