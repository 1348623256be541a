"""Builds the HTML documents: the agent's page, its sign-in form, and a report.

Scripts and styles are inline and named by their hashes in the content security policy, so nothing else can
load or run. Text from traffic reaches the document only as JSON, and the screen only as text nodes.
"""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import NamedTuple

import msgspec

# A document's scripts are joined into one module, in this order, so they share their names.
_BASICS = ("dom", "words")
_FINDINGS = (
    *(*_BASICS, "widgets", "addresses", "findings", "commands", "plot", "row", "detail", "history", "filter"),
    *("headline", "view", "place", "list", "download", "controls", "keys", "print", "coverage"),
)
_AGENT = (
    *("requests", "banners", "metrics", "status", "edges", "watching"),
    *("marks", "live", "tabs", "upload", "save", "agent"),
)
_LOCKED = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


class Document(NamedTuple):
    html: bytes
    policy: str


def agent_page() -> Document:
    """Holds no findings: it fetches them."""
    return _document("findings", (*_FINDINGS, *_AGENT), None, connect="'self'")


def sign_in_page() -> Document:
    return _document("sign_in", (*_BASICS, "requests", "sign_in"), None, connect="'self'")


def report_page(contents: object) -> Document:
    return _document("findings", (*_FINDINGS, "report"), contents, connect="'none'")


def _document(body: str, scripts: tuple[str, ...], contents: object, connect: str) -> Document:
    script, style = "\n".join(_asset(f"{name}.js") for name in scripts), _asset("page.css")
    policy = f"{_LOCKED}; connect-src {connect}; script-src {_hash(script)}; style-src {_hash(style)}"
    # Without a "<", no text can close the element that holds it.
    data = msgspec.json.encode(contents).decode().replace("<", "\\u003c")
    html = Template(_asset("page.html")).substitute(
        policy=policy, body=_asset(f"{body}.html"), style=style, data=data, script=script
    )
    return Document(html.encode(), policy)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
