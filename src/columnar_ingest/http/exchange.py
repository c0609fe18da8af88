"""One attempt on the wire: credentials, cookies and redirects, and the secrets that they involve."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx

from columnar_ingest.errors import LimitError
from columnar_ingest.http import redaction
from columnar_ingest.http.auth import Auth, basic_header
from columnar_ingest.http.body import ACCEPT_ENCODING
from columnar_ingest.http.errors import RefusedResponseError
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.transport import Answer
from columnar_ingest.http.urls import Site, parse_url, same_site, site_of, without_params
from columnar_ingest.http.waiting import Deadline

MAX_REDIRECTS = 10
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
# Headers copied from a browser would otherwise misdescribe our body, or ask for encodings that we cannot check.
_OURS = frozenset({"content-length", "transfer-encoding", "accept-encoding"})


@dataclass
class Exchange:
    """`secrets` grows as credentials are used, so that even a failure can be told without them."""

    request: Request
    deadline: Deadline
    send: Callable[[httpx.Request, Deadline], Answer]
    headers: Mapping[str, str]
    auth: httpx.Auth | None
    cookies: httpx.Cookies
    stand_in: Site | None
    secrets: set[str] = field(default_factory=set)

    def run(self) -> Response:
        self.secrets |= self.request.secrets
        if isinstance(self.auth, Auth):
            self.secrets.update(self.auth.secrets())
        hop = self.request
        for _ in range(MAX_REDIRECTS + 1):
            answer = self._visit(hop)
            if answer.status not in _REDIRECTS or "location" not in answer.headers:
                return self._response(hop, answer)
            hop = self._redirected(hop, answer)
        raise LimitError(f"The origin redirected more than {MAX_REDIRECTS} times.")

    def recorded(self) -> Request:
        """The request for the record. A next link may repeat our key under any name, and then it is masked."""
        if self.request.home is None or not self.secrets:
            return self.request
        echoed = {name: redaction.MASK for name, value in self.request.params.items() if value in self.secrets}
        return self.request.replace(params=echoed) if echoed else self.request

    def _at_home(self, url: str) -> bool:
        if url is self.request.url and self.request.home is None:
            return True
        # A stand-in's links name its own address, where the real origin's would name the declared one.
        site = site_of(url)
        return site == self.stand_in or same_site(site_of(self.request.home or self.request.url), site)

    def _visit(self, hop: Request) -> Answer:
        at_home = self._at_home(hop.url)
        outgoing = self._outgoing(hop, at_home)
        if self.auth is None or not at_home:
            return self._send(outgoing)
        plain_headers, plain_url = dict(outgoing.headers), outgoing.url
        with closing(self.auth.sync_auth_flow(outgoing)) as flow:
            step = next(flow)
            while True:
                self._note_added(step, plain_headers, plain_url)
                answer = self._send(step)
                headers = [pair for pair in answer.headers.raw if pair[0].lower() != b"content-encoding"]
                try:
                    step = flow.send(httpx.Response(answer.status, headers=headers, content=answer.body, request=step))
                except StopIteration:
                    return answer

    def _outgoing(self, hop: Request, at_home: bool) -> httpx.Request:
        headers = {name: value for name, value in {**self.headers, **hop.headers}.items() if name not in _OURS}
        headers["accept-encoding"] = ACCEPT_ENCODING
        secret = {name for name in headers if (hop.holds_secret if name in hop.headers else redaction.is_secret)(name)}
        for name in secret:
            self.secrets |= redaction.header_secrets(name, headers[name])
        url = hop.url
        if not at_home:
            headers = {name: value for name, value in headers.items() if name not in secret and name != "host"}
            url = without_params(url, self._is_ours)
        elif "@" in (home := self.request.home or self.request.url) and (parts := urlsplit(home)).username:
            headers.setdefault("authorization", basic_header(unquote(parts.username), unquote(parts.password or "")))
            self.secrets |= redaction.header_secrets("authorization", headers["authorization"])
        try:
            encoded = httpx.Headers(headers, encoding="utf-8")
            return httpx.Request(hop.method, parse_url(url), headers=encoded, content=hop.body)
        except httpx.InvalidURL as error:
            raise RefusedResponseError(f"The address cannot be used: {error}.") from None

    def _is_ours(self, name: str, value: str) -> bool:
        """Whether a parameter holds a credential of the home site."""
        return value in self.secrets and (redaction.is_secret(name) or redaction.is_distinctive(value))

    def _note_added(self, step: httpx.Request, plain_headers: Mapping[str, str], plain_url: httpx.URL) -> None:
        if step.url.path != plain_url.path or step.url.host != plain_url.host:
            added = [(name, value) for name, value in step.headers.items() if redaction.is_secret(name)]
        else:
            added = [(name, value) for name, value in step.headers.items() if plain_headers.get(name) != value]
        for name, value in added:
            if name not in ("content-length", "content-type", "host"):
                self.secrets |= redaction.header_secrets(name, value)
        if step.url is not plain_url:
            new = set(parse_qsl(step.url.query.decode())) - set(parse_qsl(plain_url.query.decode()))
            # A signature comes with companions, such as its method and time, which are no secrets.
            self.secrets.update(value for name, value in new if len(new) == 1 or redaction.is_secret(name))

    def _send(self, outgoing: httpx.Request) -> Answer:
        if len(self.cookies.jar):
            self.cookies.set_cookie_header(outgoing)
        answer = self.send(outgoing, self.deadline)
        if "set-cookie" in answer.headers:
            self.cookies.extract_cookies(httpx.Response(answer.status, headers=answer.headers, request=outgoing))
        return answer

    def _redirected(self, hop: Request, answer: Answer) -> Request:
        target = hop.follow(answer.headers["location"])
        if answer.status == 303 or (answer.status in (301, 302) and hop.method == "POST"):
            return target
        if hop.masked_body != hop.body and not self._at_home(target.url):
            raise RefusedResponseError("The origin redirects a body with credentials in it to another host.")
        return Request(
            target.url, method=hop.method, headers=hop.headers, content=hop.body, public=hop.public, home=target.home
        )

    def _response(self, hop: Request, answer: Answer) -> Response:
        distinctive = [secret for secret in self.secrets if redaction.is_distinctive(secret)]
        body = self.request.masked_body
        return Response(
            url=redaction.scrub(self.recorded().masked_url, distinctive),
            method=self.request.method,
            request_body=body and redaction.scrub_body(body, distinctive),
            status=answer.status,
            headers=dict(answer.headers.items()),
            body=answer.body,
            elapsed=self.deadline.elapsed,
            final_url=hop.url,
            secrets=frozenset(self.secrets),
        )
