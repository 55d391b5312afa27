"""Reaching another service: TLS, proxies, and saying plainly why it failed."""

import os
import ssl
import urllib.request
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import httpx

from fedfit_common.errors import SettingsError
from fedfit_common.service.hosts import is_loopback

CONNECT_SECONDS = 10
_EXPIRED, _NOT_YET_VALID = 10, 9  # OpenSSL's X509_V_ERR codes


@cache
def _trust(ca: Path | None) -> ssl.SSLContext:
    """Loading the public authorities is slow, so all peers share the result."""
    try:
        context = ssl.create_default_context(cafile=ca) if ca else httpx.create_ssl_context()
    except OSError as error:
        raise SettingsError(f"{ca} is not a readable PEM certificate: {error}") from None
    # Or an authority made with plain openssl commands is refused, for want of a key usage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class Peer:
    """A service's address, checked, and the way to it."""

    def __init__(self, url: str, ca: Path | None = None, insecure: bool = False) -> None:
        try:
            address = httpx.URL(url)
            host = address.host
        except (httpx.InvalidURL, UnicodeError) as error:
            raise SettingsError(f"not a valid address: {error}") from None
        if address.userinfo or address.query or address.fragment:
            raise SettingsError("an address must hold no password, query or fragment")
        if address.scheme not in ("http", "https") or not host or (address.port or 0) >= 2**16:
            raise SettingsError(f"{url!r} is not an address like https://host:port")
        self.url, self.port, self.ca = str(address).rstrip("/"), address.port, ca
        local = is_loopback(host)
        if address.scheme == "http" and not (local or insecure):
            raise SettingsError(
                f"{url} would carry tokens and sums unencrypted: use https, or set insecure "
                "where something else secures the network"
            )
        self.tls = _trust(ca) if address.scheme == "https" else None
        self.proxy = None if local else _proxy(address)

    def transport(self, **options: Any) -> httpx.HTTPTransport:
        # Plain HTTP never uses the context; an empty one trusts nobody and costs nothing to make.
        verify = self.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return httpx.HTTPTransport(verify=verify, proxy=self.proxy, **options)

    def explain(self, error: BaseException) -> str:
        """Why a connection failed, from the deepest cause. May contact the peer, and block."""
        route = f"{self.url} through the proxy" if self.proxy else self.url
        if isinstance(error, httpx.TimeoutException | TimeoutError):
            return f"{route} did not answer in time"
        if isinstance(error, httpx.RemoteProtocolError) and not self.tls:
            return f"cannot reach {route}: it hung up (has it stopped, or is it at https://?)"
        error = _system_error(error)
        if isinstance(error, ssl.SSLCertVerificationError):
            return self._explain_certificate(error)
        if isinstance(error, ConnectionError) and error.errno:
            return f"cannot reach {route}: {os.strerror(error.errno).lower()}"
        if isinstance(error, ssl.SSLError) and "WRONG_VERSION_NUMBER" in str(error):
            return f"cannot reach {route}: it does not speak TLS (is its address http://?)"
        return f"cannot reach {route}: {str(error) or type(error).__name__}"

    def _explain_certificate(self, error: ssl.SSLCertVerificationError) -> str:
        plain = f"the certificate of {self.url} is not trusted: {error.verify_message}"
        if error.verify_code not in (_EXPIRED, _NOT_YET_VALID):
            return f"{plain} (does --ca name its issuer, and does it list this host?)"
        from cryptography import x509  # slow to import, and needed only here

        try:
            certificate = x509.load_der_x509_certificate(self._certificate())
        except httpx.HTTPError, ValueError:
            return plain
        named = f"the certificate {certificate.subject.rfc4514_string()} of {self.url}"
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        if end < datetime.now(UTC):
            return f"{named} expired on {end:%Y-%m-%d %H:%M} UTC"
        if start > datetime.now(UTC):
            return f"{named} is not valid before {start:%Y-%m-%d %H:%M} UTC"
        return f"{named} comes from {certificate.issuer.rfc4514_string()}, which is out of date"

    def _certificate(self) -> bytes:
        """A failed handshake hides the certificate, so look again, unverified and with no token."""
        with (
            httpx.Client(transport=httpx.HTTPTransport(verify=False, proxy=self.proxy)) as client,
            client.stream("GET", f"{self.url}/health") as response,
        ):
            session = response.extensions["network_stream"].get_extra_info("ssl_object")
            return bytes(session.getpeercert(True))


def bad_certificate(error: BaseException) -> bool:
    return isinstance(_system_error(error), ssl.SSLCertVerificationError)


def _system_error(error: BaseException) -> BaseException:
    """What the libraries wrapped."""
    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


def _proxy(address: httpx.URL) -> str | None:
    """By HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(address.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
