"""Posts alerts to a URL. The URL is often the only credential, so no message ever holds any of it."""

import logging
import os
import re
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from time import time

import httpx

from dohwatch.monitor.alerts.sinks import Undelivered
from dohwatch.runtime.security.addresses import checked_host, is_loopback
from dohwatch_common.errors import InputError

VARIABLE = "DOHWATCH_WEBHOOK"  # and no option, since any user can read a command line
TIMEOUT_S = 10
_BUSY = (408, 425, 429)
# These are about the URL or its secret, so the alerts wait for a corrected one. 403 is not among them, since
# web firewalls answer so to a single body, and a name in the traffic could then hold up every later alert.
_WRONG_URL = (401, 404, 405, 407, 410)


def webhook_url(file: Path | None) -> str | None:
    if file is None:
        return os.environ.get(VARIABLE, "").strip() or None
    try:
        return file.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        # Without the path, in case the URL itself was given here.
        raise InputError(f"--webhook-file cannot be read: {error.strerror}") from None


class Webhook:
    def __init__(self, url: str) -> None:
        try:
            self._url = httpx.URL(url)
            checked_host(self._url.raw_host.decode())
        except (httpx.InvalidURL, InputError, ValueError):
            raise InputError("the webhook's URL is malformed; it should be like https://HOST/PATH") from None
        if not 0 < (self._url.port or 1) < 1 << 16:
            raise InputError("the webhook's URL has an impossible port")
        local = is_loopback(self._url.host)
        if self._url.scheme not in (("https", "http") if local else ("https",)):
            raise InputError("the webhook's URL must start with https://, or with http:// for this machine")
        logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each request's URL
        try:
            self._client = httpx.Client(timeout=TIMEOUT_S, trust_env=self._url.scheme == "https")
        except OSError:
            raise InputError("the webhook cannot use the certificates that SSL_CERT_FILE names") from None
        except (ImportError, ValueError, httpx.InvalidURL):  # their words may hold the proxy's password
            raise InputError(
                "the webhook cannot use the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY; "
                "give an http:// URL, with any password percent-encoded"
            ) from None

    def __call__(self, body: bytes) -> None:
        headers = {"Content-Type": "application/json"}
        try:
            # Streamed, so that an answer is never read, however long.
            with self._client.stream("POST", self._url, content=body, headers=headers) as answer:
                status = answer.status_code
        except httpx.HTTPError as error:
            certificate = "CERTIFICATE_VERIFY_FAILED" in str(error)
            reason = (
                "its certificate is not trusted" if certificate else f"no answer ({type(error).__name__})"
            )
            raise Undelivered(reason) from None
        if not answer.is_success:
            raise Undelivered(
                f"it answered {status}",
                retry=not answer.is_client_error or status in _BUSY + _WRONG_URL,
                pause_s=asked_pause_s(answer.headers, time()),
            )


def asked_pause_s(headers: httpx.Headers, now: float) -> float:
    """What `Retry-After` asks for, or 0. A date is read by the receiver's own clock, if it gives that."""
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    until = _timestamp(value)
    return max(until - (_timestamp(headers.get("Date", "")) or now), 0.0) if until else 0.0


def _timestamp(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return float(mktime_tz(parts))
    return None
