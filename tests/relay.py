"""A TCP relay on loopback whose connections can fall silent: open at both ends, with nothing passing."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """`url` is `target` through the relay, which listens on a Unix socket if it is given a `path`."""

    def __init__(self, target, path=None):
        parts = urlsplit(target)
        self._target = parts.hostname, parts.port
        if path:
            self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        else:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.url = target.replace(f":{parts.port}", f":{self._listener.getsockname()[1]}")
        self.fell_silent = threading.Event()
        self.pause = 0.0
        self.rewrite = bytes  # what the server sends
        self._trigger, self._everything, self._delivered = None, False, False
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, at=None, *, everything=False, delivered=False):
        """The first connection that sends the bytes `at` falls silent, and with `everything` all others, new ones too.

        With `delivered`, the server still gets those bytes. Without `at`, everything is silent from now on.
        """
        self._trigger, self._everything, self._delivered = at, everything or not at, delivered
        if not at:
            self.fell_silent.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for one in self._sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, silent = socket.create_connection(self._target), threading.Event()
                self._sockets += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._pump, args=(*ends, silent), daemon=True).start()

    def _pump(self, source, sink, upward, silent):
        with suppress(OSError):
            while True:
                data = source.recv(2**14)
                if upward and self._trigger and self._trigger in data and not self.fell_silent.is_set():
                    silent.set()
                    self.fell_silent.set()
                    sink.sendall(data if self._delivered else b"")
                if silent.is_set() or (self._everything and self.fell_silent.is_set()):
                    return
                if not data:
                    sink.shutdown(socket.SHUT_WR)
                    return
                if len(data) > 2**12:
                    time.sleep(self.pause)
                sink.sendall(data if upward else self.rewrite(data))
