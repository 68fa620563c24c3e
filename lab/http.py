"""A small HTTP server, for the stand-ins."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    url: str
    content_type: str
    body: str


class Response(NamedTuple):
    status: int
    body: str
    content_type: str = "application/json"


@contextmanager
def serving(listener: socket.socket, answer: Callable[[Request], Response]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            response = answer(Request(self.command, self.path, self.headers.get("Content-Type", ""), body))
            with suppress(ConnectionError):  # The caller's sandbox has ended.
                self.send_response(response.status)
                self.send_header("Content-Type", response.content_type)
                self.send_header("Content-Length", str(len(response.body.encode())))
                self.end_headers()
                self.wfile.write(response.body.encode())

        do_POST = do_DELETE = do_GET

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        listener.listen(1024)
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
