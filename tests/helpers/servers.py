"""Loopback HTTP servers: a base for stand-ins, and a proxy that causes faults a real agent cannot be made to show."""

import contextlib
import json
import os
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

# To keep the suite short, some faults that are much like others are tried only on request.
EVERY_FAULT = bool(os.environ.get("EVERY_FAULT"))


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


@contextlib.contextmanager
def serving(answer, tls=None):
    """`answer` takes a Request and returns (status, headers, body), or None to hang up. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := answer(Request(self.command, self.path, dict(self.headers), body)):
                status, headers, content = reply
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    for name, value in (headers | {"Content-Length": len(content)}).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    if self.command != "HEAD":
                        self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = respond

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def is_write(request):
    return request.method != "GET" and not request.path.partition("?")[0].endswith("/plan")


class Proxy:
    """`interfere(request, forward)` decides what happens to each request; by default it is passed on."""

    def __init__(self, upstream, interfere=lambda request, forward: forward()):
        self.upstream, self.interfere, self.requests = upstream, interfere, []

    def __call__(self, request):
        self.requests.append(request)
        return self.interfere(request, lambda: self._forward(request))

    def _forward(self, request):
        with requests.Session() as session:
            session.trust_env = False
            reply = session.request(
                request.method, self.upstream + request.path, headers=request.headers, data=request.body
            )
        return (
            reply.status_code,
            {name: text for name, text in reply.headers.items() if name.startswith("X-")},
            reply.content,
        )
