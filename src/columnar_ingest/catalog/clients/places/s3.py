"""Objects in an S3 bucket. boto3 signs and parses, and our own transport sends, under the deadline and the limits."""

import io
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
import httpx
from botocore import UNSIGNED
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, IncompleteReadError
from botocore.parsers import ResponseParserError
from urllib3 import HTTPResponse

from columnar_ingest.catalog.clients.places.base import Entry, FileSystem, Visit, check_count
from columnar_ingest.catalog.clients.places.wildcards import WILDCARD
from columnar_ingest.errors import ConfigurationError, FetchError
from columnar_ingest.http.addresses import RULE, public_only
from columnar_ingest.http.errors import AuthError, TransportError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.retry import Decision, default_request_error_handler
from columnar_ingest.http.transport import HttpxTransport

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CREDENTIALS = "Give the access key's id as options.user_env and its secret as options.password_env"


@contextmanager
def opened(visit: Visit) -> Iterator[FileSystem]:
    is_anonymous = False
    try:
        session = botocore.session.Session()
        # Where strangers name the bucket, the machine's own credentials would open the operator's to them.
        is_anonymous = not visit.user and (visit.public or session.get_credentials() is None)
        with _client(visit, session, is_anonymous=is_anonymous) as client:
            yield _Bucket(client, visit.location.host)
    except ClientError as error:
        raise _explained(error, is_anonymous=is_anonymous, is_public=visit.public) from None
    except (IncompleteReadError, ResponseParserError, httpx.TransportError) as error:
        lasts = isinstance(error, httpx.TransportError) and default_request_error_handler(error) is Decision.FAIL
        raise (FetchError if lasts else TransportError)(f"The transfer failed: {str(error)[:200]}.") from None
    except BotoCoreError as error:
        raise ConfigurationError(f"{str(error).rstrip('.')}. {_CREDENTIALS}, or check the AWS settings.") from None


@contextmanager
def _client(visit: Visit, session: botocore.session.Session, *, is_anonymous: bool) -> Iterator["S3Client"]:
    key, secret = visit.user, visit.secret(visit.options.password_env)
    config = Config(
        signature_version=UNSIGNED if is_anonymous else None,
        retries={"total_max_attempts": 1},
        response_checksum_validation="when_required",
    )
    session.set_config_variable("defaults_mode", "legacy")  # `auto` would ask the instance's metadata service
    client = boto3.Session(key, secret, botocore_session=session).client(
        "s3", visit.options.region, endpoint_url=visit.options.endpoint_url, config=config
    )
    bundle = session.get_config_variable("ca_bundle")
    with public_only(visit.public):
        transport = HttpxTransport(verify=ssl.create_default_context(cafile=bundle) if bundle else None)

    def send(request: AWSPreparedRequest, event_name: str, **_: Any) -> AWSResponse:
        limits = visit.limits if event_name.endswith("GetObject") else Limits()
        outgoing = httpx.Request(request.method, request.url, headers=dict(request.headers))
        answer = transport.send(outgoing, visit.deadline, limits)
        headers: Any = dict(answer.headers)
        if request.method == "GET":  # it may have been inflated
            headers["content-length"] = str(len(answer.body))
        return AWSResponse(
            request.url, answer.status, headers, HTTPResponse(io.BytesIO(answer.body), preload_content=False)
        )

    client.meta.events.register("before-send.s3", send)  # type: ignore[arg-type]
    with closing(transport), closing(client):
        yield client


class _Bucket(FileSystem):
    settle = 0.0  # an object appears only when it is whole

    def __init__(self, client: "S3Client", name: str) -> None:
        self._client, self._name = client, name

    def stat(self, path: str) -> Entry:
        told = self._client.head_object(Bucket=self._name, Key=path)
        size = None if told.get("ContentEncoding") else told.get("ContentLength")
        return Entry(path, size, tag=told.get("ETag"))

    def entries(self, folder: str, pattern: str) -> Iterator[Entry]:
        prefix, count = (folder and f"{folder}/") + WILDCARD.split(pattern)[0], 0
        for page in self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._name, Prefix=prefix, Delimiter="/"
        ):
            objects, folders = page.get("Contents", []), page.get("CommonPrefixes", [])
            check_count(count := count + len(objects) + len(folders))
            yield from (Entry(one["Prefix"][:-1], is_file=False) for one in folders)
            yield from (Entry(one["Key"], None, one["LastModified"].timestamp()) for one in objects)

    def read(self, path: str, most: int) -> bytes:
        return self._client.get_object(Bucket=self._name, Key=path)["Body"].read()[:most]


def _explained(error: ClientError, *, is_anonymous: bool, is_public: bool) -> Exception:
    status, told = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response.get("Error", {})
    said = f"S3 answered {told.get('Code')}: {told.get('Message')}".rstrip(".")
    if status == 404:
        return FileNotFoundError(None, f"No such bucket or object ({said})")
    if status in (408, 429) or status >= 500:
        return TransportError(f"{said}.")
    if status not in (401, 403):
        return FetchError(f"{said}. Check the flow's url, options.region and options.endpoint_url.")
    if is_anonymous:
        cause = f"'s own credentials are not used, since {RULE}" if is_public else " has no AWS credentials"
        return AuthError(f"{said}. This machine{cause}. {_CREDENTIALS}.")
    return AuthError(f"{said}. Check the name, and that the credentials may read the object and list the bucket.")
