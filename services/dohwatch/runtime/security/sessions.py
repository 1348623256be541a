"""Browsers that have signed in with the key. A restart signs them all out."""

import secrets
from hashlib import sha256

SESSION_S = 12 * 3600
MAX_SESSIONS = 1000  # beyond this, the oldest is signed out


class Sessions:
    def __init__(self, over_tls: bool = True) -> None:
        self.over_tls = over_tls  # not every browser keeps a secure cookie from plain HTTP on loopback
        # Cookies take no notice of ports, so each agent of a machine needs its own name for one.
        self.cookie = f"{'__Host-' if over_tls else ''}dohwatch-{secrets.token_hex(4)}"
        self._ends: dict[bytes, float] = {}

    def begin(self, now: float) -> str:
        """Returns the cookie's value."""
        if len(self._ends) == MAX_SESSIONS:
            del self._ends[next(iter(self._ends))]
        token = secrets.token_urlsafe()
        self._ends[_digest(token)] = now + SESSION_S
        return token

    def holds(self, token: str, now: float) -> bool:
        return now < self._ends.get(_digest(token), 0)

    def end(self, token: str) -> None:
        self._ends.pop(_digest(token), None)


def _digest(token: str) -> bytes:
    """So that the time of a look-up says nothing about a token."""
    return sha256(token.encode()).digest()
