"""The agent that `nomad job validate` asks first. It declines, so the binary validates by itself.

The request holds the rendered job, which spares `validate` a second run of the binary for each job.
"""

import contextlib
import secrets
import socketserver
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler


class Listener(socketserver.ThreadingTCPServer):
    """A port on loopback. It answers nothing, and keeps a request only if that has a token which it gave out."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests: dict[str, list[bytes]] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @contextlib.contextmanager
    def expecting(self) -> Iterator[tuple[dict[str, str], list[bytes]]]:
        """The environment for one run of the binary, and the list that the body of its request is added to."""
        token = secrets.token_hex(16)
        self.requests[token] = []
        try:
            yield (
                {"NOMAD_ADDR": f"http://127.0.0.1:{self.server_address[1]}", "NOMAD_TOKEN": token},
                self.requests[token],
            )
        finally:
            del self.requests[token]


class _Handler(BaseHTTPRequestHandler):
    """The answer to one request."""

    server: Listener

    def do_PUT(self) -> None:
        bodies = self.server.requests.get(self.headers.get("X-Nomad-Token", ""))
        if bodies is not None and self.path.startswith("/v1/validate/job"):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_error(HTTPStatus.NOT_IMPLEMENTED)

    def log_message(self, format: str, *args: object) -> None:
        """Nobody is to see its requests."""
