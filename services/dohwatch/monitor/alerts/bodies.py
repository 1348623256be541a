"""What a webhook is sent: the alert itself, or a JSON template with the alert's values in its strings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import DecodeError
from msgspec.json import decode, encode

from dohwatch.monitor.alerts.records import FIELDS, Alert, owner_texts, signature
from dohwatch.runtime.security.addresses import joined
from dohwatch.runtime.text import did_you_mean
from dohwatch_common.errors import InputError

SHIPPED = Path(__file__).with_name("templates")
MAX_TEMPLATE_BYTES = 1 << 16
MAX_VALUE_LENGTH = 400  # or a long name could make a chat service refuse the alert about it

_TEMPLATE_FIELDS = FIELDS | {"headline", "text", "explanation", "server", "name"}
# dohwatch spells these itself. Any other field may hold text from traffic.
_OWN_SPELLING = frozenset(["time", "sensor", "client_ip", "server_ip", "community_id"])
_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}|\$\{")
# A colon stays only before a space or a port. Elsewhere it could make a URL or an emoji.
_MARKUP = re.compile(r"[^A-Za-z0-9 .,;:'()%/-]|:(?! |[0-9]+(?: |\Z))")
_INNER_DOT = re.compile(r"\.(?=[A-Za-z0-9%-])")
_DECIMAL = re.compile(r"\(?[0-9,]+\.[0-9]+[%).,;:]*")


def defanged(text: str) -> str:
    """In this form no chat service finds a mention, a link or markup: `<@a.b>` is `%3C%40a[.]b%3E`."""
    text = _MARKUP.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)
    words = (word if _DECIMAL.fullmatch(word) else _INNER_DOT.sub("[.]", word) for word in text.split(" "))
    text = " ".join(words)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[: MAX_VALUE_LENGTH - 1]}…"


def default_body(alert: Alert) -> bytes:
    return encode({"text": _shown(alert, "text")} | alert)


class Template:
    """Values go into the strings of the parsed JSON, so none can change its structure."""

    def __init__(self, source: str) -> None:
        """`source` is a file, or the name of a template that dohwatch ships."""
        shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.json"))}
        self._source = source
        try:
            with shipped.get(source, Path(source)).open("rb") as file:
                text = file.read(MAX_TEMPLATE_BYTES + 1)
        except OSError as error:
            raise self._error(f"{error.strerror}; give a file, or one of {', '.join(shipped)}") from None
        if len(text) > MAX_TEMPLATE_BYTES:
            raise self._error(f"it is longer than {MAX_TEMPLATE_BYTES:,} bytes")
        try:
            self._body = decode(text.decode("utf-8-sig"))
            self._filled(self._body, self._check_field)
        except (DecodeError, UnicodeError, RecursionError) as error:
            raise self._error(f"{error}; it must be JSON, with each ${{field}} inside a string") from None

    def __call__(self, alert: Alert) -> bytes:
        return encode(self._filled(self._body, lambda found: _shown(alert, found[1])))

    def _filled(self, part: Any, value_of: Callable[[re.Match[str]], str]) -> Any:
        if isinstance(part, str):
            return _PLACEHOLDER.sub(value_of, part)
        if isinstance(part, list):
            return [self._filled(each, value_of) for each in part]
        if isinstance(part, dict):
            if key := next(filter(_PLACEHOLDER.search, part), None):
                raise self._error(f"the key {key!r} holds a field; only values can")
            return {key: self._filled(each, value_of) for key, each in part.items()}
        return part

    def _check_field(self, found: re.Match[str]) -> str:
        if (field := found[1]) is None:
            raise self._error("a ${ has no }")
        if field not in _TEMPLATE_FIELDS:
            raise self._error(f"an alert has no field {field!r}{did_you_mean(field, _TEMPLATE_FIELDS)}")
        return ""

    def _error(self, problem: str) -> InputError:
        return InputError(f"--webhook-template {self._source}: {problem}")


def _shown(alert: Alert, field: str) -> str:
    """Never empty, since chat services refuse an empty string."""
    match field:
        case "headline":
            return signature(alert)[1]
        case "server":
            return joined(alert["server_ip"], alert["server_port"])
        case "text":
            headline, server, why = (_shown(alert, each) for each in ("headline", "server", "explanation"))
            return f"{headline}: {alert['client_ip']} to {server}; {why}"
        case "explanation":
            held = f"; held by {_shown(alert, 'owners')}" if alert.get("owners") else ""
            return _shown(alert, "reason") + held
        case "owners":
            value: object = "; ".join(owner_texts(alert))
        case "name":
            value = next(filter(None, map(alert.get, ("domain", "sni", "target", "looked_up"))), None)
        case _:
            value = alert.get(field)
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    if value is None or value == "":
        return "none"
    text = value if isinstance(value, str) else encode(value).decode()
    return text if field in _OWN_SPELLING else defanged(text)
