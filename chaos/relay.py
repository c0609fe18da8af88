"""A loopback proxy whose connections can go silent: both ends stay open, and nothing passes, not even a close."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """`url` reaches the server at `target`. A connection goes silent once `trips` is true of something that it sends.

    With `whole`, so does every other, and so do new ones until `heal`.
    """

    def __init__(self, target: str, trips: Callable[[bytes], bool], *, whole: bool) -> None:
        self._port, self._trips, self._whole = urlsplit(target).port, trips, whole
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links: list[tuple[socket.socket, socket.socket, threading.Event]] = []
        self._down = self.tripped = False
        self.url = target.replace(f"127.0.0.1:{self._port}", f"127.0.0.1:{self._listener.getsockname()[1]}")
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def heal(self) -> None:
        self._down = False

    def close(self) -> None:
        _end(self._listener)
        self._acceptor.join()
        for client, server, _ in self._links:
            _end(client, server)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, server, silent = self._listener.accept()[0], socket.socket(), threading.Event()
                self._links.append((client, server, silent))
                if not self._down:
                    server.connect(("127.0.0.1", self._port))
                    for way in ((client, server, silent, True), (server, client, silent, False)):
                        threading.Thread(target=self._pass, args=way, daemon=True).start()

    def _pass(self, source: socket.socket, sink: socket.socket, silent: threading.Event, watched: bool) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (chunk := source.recv(1 << 16)) and not silent.is_set():
                # What trips it still arrives, so that the server is left in the middle of something.
                if watched and self._trips(chunk):
                    self._down, self.tripped = self._whole, True
                    for one in [link[2] for link in self._links] if self._whole else [silent]:
                        one.set()
                sink.sendall(chunk)
        if not silent.is_set():
            _end(source, sink)


def _end(*sockets: socket.socket) -> None:
    for one in sockets:
        with one, suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
