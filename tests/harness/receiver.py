import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from .waiting import wait_until


class Hook(NamedTuple):
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Takes webhooks on loopback. `reply(hook)` may give another status, or a status and headers, and may block."""

    def __init__(self, reply=lambda hook: 204):
        self.hooks, self.reply = [], reply
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                hook = Hook(headers, self.rfile.read(int(headers["content-length"])))
                receiver.hooks.append(hook)
                answer = receiver.reply(hook)
                status, extra = answer if isinstance(answer, tuple) else (answer, {})
                self.send_response(status)
                for name, value in {"Content-Length": "0", **extra}.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 1024

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def of_type(self, kind):
        return [hook for hook in self.hooks if hook.json["type"] == kind]

    def wait_for(self, kind):
        return wait_until(lambda: self.of_type(kind), f"a {kind} webhook")[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
