"""An HTTP proxy on loopback that counts, delays, refuses and cuts the requests to an S3 server."""

import random
import threading
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_FAULTS = ("503", "503", "cut_before", "cut_after", "cut_body")
_HOP_HEADERS = ("connection", "transfer-encoding", "content-length", "expect")


class Proxy(ThreadingHTTPServer):
    """Use it in a `with` block, and set `delay_s`, `fault_rate`, `refusal` or `from_memory` at any time."""

    request_queue_size = 128

    def __init__(self, upstream_url: str, seed: int = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream_url.removeprefix("http://")
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.delay_s = 0.0
        self.fault_rate = 0.0
        self.refusal: tuple[int, str] | None = None  # the status and S3 code of every answer
        self.from_memory: dict[str, bytes] = {}  # by the last name of a key; each is always sent whole
        self.counts: Counter[str] = Counter()
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def handle_error(self, *_: object) -> None:
        """Clients get killed here on purpose."""

    def next_fault(self) -> str | None:
        with self._lock:
            fault = self._random.choice(_FAULTS) if self._random.random() < self.fault_rate else None
            self.counts.update(["requests", fault] if fault else ["requests"])
            return fault


class _Handler(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with closing(HTTPConnection(self.server.upstream, timeout=60)) as self._upstream:
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def _forward(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.next_fault()
        threading.Event().wait(self.server.delay_s)
        if refusal := (503, "SlowDown") if fault == "503" else self.server.refusal:
            return self._refuse(*refusal)
        if data := self.server.from_memory.get(self.path.rpartition("/")[2]):
            headers = {"Content-Length": str(len(data)), "Last-Modified": self.date_time_string()}
            return self._answer(200, list(headers.items()), data)
        self.close_connection = fault is not None
        if fault == "cut_before":
            return None
        try:
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            self._upstream.request(self.command, self.path, body or None, headers)
            response = self._upstream.getresponse()
            data = response.read()
        except (OSError, HTTPException):
            self._upstream.close()
            return self._refuse(502, "BadGateway")
        if fault != "cut_after":  # with it, the server did the work and the client never hears of it
            passed = [(name, value) for name, value in response.getheaders() if name.lower() not in _HOP_HEADERS]
            length = response.getheader("Content-Length", str(len(data)))
            self._answer(
                response.status, [*passed, ("Content-Length", length)], data[: len(data) // 2] if fault else data
            )
        return None

    def _refuse(self, status: int, code: str) -> None:
        # Real servers quote the request's credentials in some refusals.
        data = f"<Error><Code>{code}</Code><Message>{self.headers['Authorization']}</Message></Error>".encode()
        self._answer(status, [("Content-Length", str(len(data)))], data)

    def _answer(self, status: int, headers: list[tuple[str, str]], data: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _forward
