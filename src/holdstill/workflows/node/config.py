"""The node's configuration and its validation."""

import ipaddress
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from holdstill.errors import HoldstillError

_AE_TITLE = re.compile(r"(?! *$)[ -\[\]-~]{1,16}")


@dataclass(frozen=True)
class Destination:
    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Destination:
        match = re.fullmatch(r"(.+)@\[?([^@\[\]]+?)\]?:(\d{1,5})", text)
        if not match or not 0 < int(match[3]) < 2**16:
            raise HoldstillError(f"{text}: a destination is written AET@HOST:PORT")
        return cls(match[1], match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class TlsConfig:
    certificate: Path
    key: Path | None = None
    """None if `certificate` contains the key."""
    authority: Path | None = None
    """If set, every peer must present a certificate signed by this CA."""

    def create_context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            raise HoldstillError(
                f"{self.certificate}: the certificate, key or authority cannot be loaded: {error}"
            ) from error
        # Strict mode requires extensions such as keyUsage, which `openssl req -x509` omits.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.authority:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


@dataclass(frozen=True)
class NodeConfig:
    port: int
    forward: Destination
    spool: Path
    host: str = "127.0.0.1"
    title: str = "HOLDSTILL"
    allowed_titles: tuple[str, ...] = ()
    """The AE titles that may call. Empty, which only loopback permits, means any."""
    series_pattern: str = ""
    """A regular expression to be found in the series description."""
    settle_seconds: float = 30.0
    """Seconds without a new instance after which a series is checked for completeness."""
    incomplete_series_timeout: float = 600.0
    """Seconds without a new instance after which a possibly incomplete series is corrected, and
    one that is known to be incomplete may be evicted from a full spool."""
    keep_seconds: float = 0.0
    """Seconds after its last instance for which a delivered series is kept for late ones."""
    max_spool_bytes: int = 10**10
    tls: TlsConfig | None = None
    forward_tls: bool = True
    """Whether `tls` also applies to the destination."""

    def __post_init__(self) -> None:
        for title in (self.title, self.forward.title, *self.allowed_titles):
            if not _AE_TITLE.fullmatch(title):
                raise HoldstillError(f"{title!r}: an AE title is 1 to 16 ASCII characters")
        if not self.allowed_titles and not _is_loopback(self.host):
            raise HoldstillError(f"to listen on {self.host!r}, list the senders with --allow AET")
        try:
            re.compile(self.series_pattern)
        except re.error as error:
            raise HoldstillError(
                f"{self.series_pattern}: is not a regular expression: {error}"
            ) from error


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
