"""Builds the one HTML document behind both the agent's page and a report.

Scripts and styles are inline and named by their hashes in the content security policy, so nothing else can
load or run. Text from traffic reaches the document only as JSON, and the screen only as text nodes.
"""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import NamedTuple

import msgspec

_RENDERER = ("text.js", "plot.js", "detail.js", "list.js", "coverage.js")
_LOCKED = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


class Document(NamedTuple):
    html: bytes
    policy: str


def agent_page() -> Document:
    """Holds no findings: it fetches them."""
    return _document(("status.js", "watching.js", "agent.js"), None, connect="'self'")


def report_page(contents: object) -> Document:
    return _document(("report.js",), contents, connect="'none'")


def _document(scripts: tuple[str, ...], contents: object, connect: str) -> Document:
    script, style = "\n".join(map(_asset, _RENDERER + scripts)), _asset("page.css")
    policy = f"{_LOCKED}; connect-src {connect}; script-src {_hash(script)}; style-src {_hash(style)}"
    # Without a "<", no text can close the element that holds it.
    data = msgspec.json.encode(contents).decode().replace("<", "\\u003c")
    html = Template(_asset("page.html")).substitute(policy=policy, style=style, data=data, script=script)
    return Document(html.encode(), policy)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
