"""Paging through a WordPress site whose plugins print warnings before its JSON."""

from base64 import b64decode, b64encode
from dataclasses import replace

import httpx

from columnar_ingest.catalog.formats.php import warnings_length
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Response
from columnar_ingest.http.transport import Answer, HttpxTransport
from columnar_ingest.http.waiting import Deadline

_SET_ASIDE = "x-columnar-ingest-warnings"


class PastWarnings(HttpxTransport):
    """Sets the warnings aside, so that the body is JSON. `verbatim` puts them back."""

    def send(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> Answer:
        answer = super().send(request, deadline, limits)
        start = warnings_length(answer.body)
        answer.headers[_SET_ASIDE] = b64encode(answer.body[:start]).decode()
        return replace(answer, body=answer.body[start:])


def verbatim(response: Response) -> Response:
    return replace(response, body=b64decode(response.headers.get(_SET_ASIDE, "")) + response.body)
