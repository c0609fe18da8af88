"""Posting to the operator's webhook, for pipelines and flows alike. Its address is a secret."""

import html
import http.client
import json
import threading
import urllib.error
import urllib.request
from queue import Empty, SimpleQueue
from typing import Any

from columnar_ingest.errors import IngestError

WEBHOOK_SETTING = "COLUMNAR_INGEST_WEBHOOK_URL"


class WebhookError(IngestError):
    """The webhook did not accept a post."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET, and so report success for a post that nobody got."""

    def redirect_request(self, *_: Any) -> None:
        return None


def post(url: str, text: str, fields: dict[str, Any], *, timeout: float) -> None:
    """Post `fields` as JSON, with `text` escaped for Slack. Returns or raises within `timeout` seconds."""
    body = json.dumps({"text": html.escape(text, quote=False), **fields}).encode()
    causes: SimpleQueue[str | None] = SimpleQueue()
    # A socket's timeout limits neither looking up the name nor an answer that trickles.
    threading.Thread(target=lambda: causes.put(_send(url, body, timeout)), daemon=True).start()
    try:
        cause = causes.get(timeout=timeout)
    except Empty:
        cause = f"no answer within {timeout:g} seconds"
    if cause:
        raise WebhookError(f"Could not post to the webhook in {WEBHOOK_SETTING}: {cause}.")


def _send(url: str, body: bytes, timeout: float) -> str | None:
    """Why it failed, in words that quote no part of the address. httpx would log that."""
    if not url.strip().lower().startswith(("http://", "https://")):
        return "it is not an http or https URL"
    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.build_opener(_NoRedirects).open(request, timeout=timeout).close()
    except urllib.error.HTTPError as error:
        error.close()
        return f"it answered {error.code}"
    except (OSError, ValueError, http.client.HTTPException) as error:
        return type(getattr(error, "reason", error)).__name__
    return None
