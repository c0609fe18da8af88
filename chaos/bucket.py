"""A bucket in moto's S3, behind an origin that can spoil its answers."""

import os
import threading
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from columnar_ingest.testing import Origin, Received, Reply

# One request at a time makes moto's conditional writes atomic.
_ALONE = threading.Lock()


@cache
def _s3() -> Any:
    # Late, so that the product's processes are forked without it.
    from moto.moto_server.werkzeug_app import create_backend_app

    return create_backend_app("s3").test_client()


class Bucket(Origin):
    """Each object that it accepts is also written to the folder `mirror`, where a reader sees every version."""

    def __init__(self, mirror: Path) -> None:
        super().__init__({"*": self._serve_object})
        self._name, self._mirror = uuid4().hex, mirror
        self.store = f"s3://{self._name}"
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "chaos"),
            **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        }
        self.put("", b"")

    def put(self, path: str, content: bytes) -> None:
        with _ALONE:
            _s3().put(f"/{self._name}/{path}", data=content, headers={"authorization": "chaos"})

    def _serve_object(self, request: Received) -> Reply:
        if len(request.body) < int(request.headers.get("content-length", 0)):
            return Reply("<Error><Code>IncompleteBody</Code></Error>", 400)
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        with _ALONE:
            answer = _s3().open(
                request.url.removeprefix(self.url), method=request.method, headers=headers, data=request.body
            )
            file = self._mirror / request.path.removeprefix(f"/{self._name}").lstrip("/")
            if request.method == "DELETE":
                file.unlink(missing_ok=True)
            elif request.method == "PUT" and answer.status_code == 200 and request.body:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.with_suffix(".new").write_bytes(request.body)
                file.with_suffix(".new").replace(file)
        body = bytes(answer.content_length or 0) if request.method == "HEAD" else answer.data
        return Reply(body, answer.status_code, dict(answer.headers))
