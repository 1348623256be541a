"""Sends alerts to a syslog server, as RFC 5424 messages."""

import json
import re
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from dohwatch.monitor.alerts.records import Alert
from dohwatch.monitor.alerts.sinks import Undelivered
from dohwatch.runtime.security.addresses import checked_host
from dohwatch_common.errors import InputError

DEFAULT_PORT = 514
TIMEOUT_S = 10.0
REFUSAL_WAIT_S = 0.05  # for the ICMP error that says that nothing listens on a UDP port

_DAEMON_FACILITY = 3
_CRITICAL, _WARNING, _NOTICE = 2, 4, 5
_SEVERITIES = {"high": _CRITICAL, "medium": _WARNING, "low": _NOTICE}
_MAX_HOST_LENGTH = 255


def syslog_message(alert: Alert) -> bytes:
    """The text is the alert as JSON in printable ASCII, so no name can end a line or start a message."""
    severity = _NOTICE if alert["event"] == "retracted" else _SEVERITIES[alert["severity"]]
    host = re.sub(r"[^!-~]", "?", alert["sensor"])[:_MAX_HOST_LENGTH] or "-"
    header = f"<{8 * _DAEMON_FACILITY + severity}>1 {alert['time']} {host} dohwatch - {alert['event']} -"
    return f"{header} {json.dumps(alert, separators=(',', ':'))}".encode()


class Syslog:
    """Each message has a socket of its own, so a server may restart or move between any two."""

    def __init__(self, address: str) -> None:
        self._address = address
        if address.startswith("/"):
            self._send = self._send_locally
            return
        try:
            url = urlsplit(address)
            self._server = checked_host(url.hostname or ""), DEFAULT_PORT if url.port is None else url.port
            self._send = {"udp": self._send_datagram, "tcp": self._send_stream}[url.scheme]
            if url.path.strip("/") or url.query or "@" in url.netloc or url.port == 0:
                raise ValueError(address)
        except (InputError, KeyError, ValueError):
            raise InputError(
                f"--syslog {address}: give udp://HOST[:PORT], tcp://HOST[:PORT] or a socket's absolute path"
            ) from None

    def __call__(self, message: bytes) -> None:
        try:
            self._send(message)
        except OSError as error:
            raise Undelivered(f"cannot send to {self._address}: {error.strerror or error}") from None

    def _send_locally(self, message: bytes) -> None:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(TIMEOUT_S)
            sender.connect(self._address)
            sender.send(message)

    def _send_datagram(self, message: bytes) -> None:
        """To the first of the server's addresses that does not refuse it."""
        *others, last = socket.getaddrinfo(*self._server, type=socket.SOCK_DGRAM)
        for found in (*others, last):
            family, kind, _, _, address = found
            try:
                with socket.socket(family, kind) as sender:
                    sender.connect(address)
                    sender.send(message)
                    sender.settimeout(REFUSAL_WAIT_S)
                    with suppress(TimeoutError):
                        sender.recv(1)
                return
            except OSError:
                if found is last:
                    raise

    def _send_stream(self, message: bytes) -> None:
        """Syslog has no acknowledgement. But a server that closes in turn has read all, or it would reset."""
        with socket.create_connection(self._server, TIMEOUT_S) as sender:
            sender.sendall(b"%d %b" % (len(message), message))  # octet counting, of RFC 6587
            sender.shutdown(socket.SHUT_WR)
            if sender.recv(1):
                raise Undelivered(f"{self._address} answered, which a syslog server never does")
