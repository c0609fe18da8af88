"""An S3 and DynamoDB server on loopback. It takes one request at a time, which makes its conditional writes atomic."""

import subprocess
import sys
import threading
import uuid
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest

SERVE = """
import logging
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

logging.disable(logging.INFO)
server = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app), threaded=False)
print(server.port, flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="session")
def s3_endpoint():
    with subprocess.Popen([sys.executable, "-c", SERVE], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.fixture
def s3_store(s3_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    bucket = f"store-{uuid.uuid4().hex}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return f"s3://{bucket}/some/prefix"


@pytest.fixture(params=["disk", "s3"])
def any_store(request, tmp_path):
    return request.getfixturevalue("s3_store") if request.param == "s3" else str(tmp_path / "store")


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        gateway = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.is_read = self.command == "GET" and "range" in self.headers
        fault = gateway.hook(self)
        if isinstance(fault, tuple):
            status, headers, content = *fault, b""
        else:
            with closing(HTTPConnection(gateway.upstream)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                answer = upstream.getresponse()
                status, headers, content = answer.status, dict(answer.headers), answer.read()
        if self.is_read:
            gateway.reads.append((self.path, len(content)))
        self.send_response_only(status)
        for name, value in headers.items():
            if not (fault == "cut, no length" and name.lower() == "content-length"):
                self.send_header(name, value)
        with suppress(OSError):
            if fault != "silent":
                self.end_headers()
                self.wfile.write(content[: len(content) // 2] if fault else content)
            if fault in ("silent", "stall"):
                gateway.closed.wait()

    do_GET = do_HEAD = do_PUT = do_DELETE = forward


@pytest.fixture
def s3_gateway(s3_store, s3_endpoint, monkeypatch):
    """Stands before the server for stores opened from now on. `reads` has each ranged read's path and size.

    `hook` sees each request, and may return "cut", "cut, no length", "stall", "silent" or a status and its headers.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as gateway:
        gateway.upstream, gateway.url = s3_endpoint.removeprefix("http://"), f"http://127.0.0.1:{gateway.server_port}"
        gateway.hook, gateway.reads, gateway.closed = lambda request: None, [], threading.Event()
        threading.Thread(target=gateway.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.url)
        yield gateway
        gateway.closed.set()
        gateway.shutdown()
