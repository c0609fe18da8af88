"""The `file` client's options, and which of them suit which kind of URL."""

import re
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from columnar_ingest.catalog.clients.web import Variable, WebOptions
from columnar_ingest.errors import ConfigurationError
from columnar_ingest.http.redaction import mask_url, may_hold_password
from columnar_ingest.http.urls import site_of

# The schemes that an option is for. A path has the scheme "".
_USED_BY = {
    **dict.fromkeys(("headers", "header_env", "query_env"), ("http", "https", "")),
    "path_env": ("http", "https"),
    **dict.fromkeys(("private_key_env", "passphrase_env", "host_key", "known_hosts"), ("sftp",)),
    **dict.fromkeys(("endpoint_url", "region"), ("s3",)),
    **dict.fromkeys(("ca_bundle", "implicit_tls"), ("ftps",)),
    "settle": ("sftp", "ftp", "ftps", "s3", ""),
}

# A local path takes these, as stored configurations may have them, and has no use for them.
_OF_SERVERS = ("headers", "header", "query", "user", "password")

# As `ssh-keygen -l` and `ssh-keyscan` print them, among other words.
FINGERPRINT = re.compile(r"SHA256:[A-Za-z0-9+/]{43}(?![A-Za-z0-9+/])")
PUBLIC_KEY = re.compile(r"\S+ AAAA\S+")


def _host_key(text: str) -> str:
    if not (FINGERPRINT.search(text) or PUBLIC_KEY.search(text)):
        raise ValueError("give a fingerprint that starts with SHA256:, or the public keys that ssh-keyscan prints")
    return text


def _absolute(path: str) -> str:
    if not path.startswith(("/", "~/")) or not path.isprintable():
        raise ValueError("give an absolute path, since workers run in other folders")
    return path


def _endpoint(url: str) -> str:
    if may_hold_password(url) or mask_url(url) != url:
        raise ValueError("it holds a secret, and a configuration is stored")
    site_of(url)
    return url


class FileOptions(WebOptions):
    """`header_env`, `query_env` and `path_env` map a header, a parameter or a `{name}` in the path to its variable.

    `settle` is the seconds for which a file must stay as it is before it is read.
    """

    timeout: float = Field(default=600, gt=0)
    user_env: Variable | None = None
    password_env: Variable | None = None
    header_env: dict[str, Variable] = Field(default_factory=dict)
    query_env: dict[str, Variable] = Field(default_factory=dict)
    path_env: dict[str, Variable] = Field(default_factory=dict)
    settle: float | None = Field(default=None, ge=0, le=3600)
    private_key_env: Variable | None = None
    passphrase_env: Variable | None = None
    host_key: Annotated[str, AfterValidator(_host_key)] | None = None
    known_hosts: Annotated[str, AfterValidator(_absolute)] | None = None
    ca_bundle: Annotated[str, AfterValidator(_absolute)] | None = None
    implicit_tls: bool | None = None
    endpoint_url: Annotated[str, AfterValidator(_endpoint)] | None = None
    region: str | None = Field(default=None, pattern=r"^[\w-]+$")

    @model_validator(mode="after")
    def _has_whole_login(self) -> Self:
        if self.user_env and not self.private_key_env:
            self.require_both("user_env", "password_env")
        if self.passphrase_env and not self.private_key_env:
            raise ValueError("a passphrase is for private_key_env or private_key_file: give that too")
        return self

    def require_fit(self, scheme: str, *, names_user: bool) -> None:
        """Raise `ConfigurationError` for an option that such a URL would not use, and for half a login."""
        for name, schemes in _USED_BY.items():
            if getattr(self, name) not in (None, {}) and scheme not in schemes:
                raise ConfigurationError(f"options.{name} is for {schemes[0]}:// URLs, and this is none. Leave it out.")
        has_user = names_user or self.user_env is not None
        if names_user and self.user_env:
            raise ConfigurationError("Give the user in the flow's url or in its options, not in both.")
        if scheme == "sftp" and not (has_user and (self.password_env or self.private_key_env)):
            raise ConfigurationError(
                "SFTP needs the options user_env, and password_env or private_key_env (or their _file twins)."
            )
        if scheme != "sftp" and has_user != (self.password_env is not None):
            raise ConfigurationError(
                "Give both user_env and password_env (or their _file twins) as options, or neither."
            )


def notes_for_a_path(given: Iterable[str]) -> list[str]:
    """On those of the `given` options that only a server could use."""
    unused = ", ".join(name for name in given if name.partition("_")[0] in _OF_SERVERS)
    return [f"The feed is a local path, so these options were not used: {unused}."] if unused else []
