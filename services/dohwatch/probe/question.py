"""The query that a probe sends, and the test of what comes back."""

import secrets

import dns.exception
import dns.message
import dns.rcode

MAX_MESSAGE_BYTES = 65_535


class NoAnswer(Exception):
    """The server was reached, and did not answer the question. The text says what it did."""


class Question:
    """A random name, so that no stored reply fits. It is under .invalid, so no one's zone is asked for it."""

    def __init__(self) -> None:
        self.message = dns.message.make_query(f"{secrets.token_hex(8)}.invalid.", "A", id=0)

    def rcode_of(self, reply: dns.message.Message | bytes) -> str:
        """Raises NoAnswer unless the reply is a DNS response to this very question."""
        try:
            message = dns.message.from_wire(reply) if isinstance(reply, bytes) else reply
        except dns.exception.DNSException:
            raise NoAnswer("the reply is not a DNS message") from None
        # `is_response` alone would pass an error that repeats no question.
        if not self.message.is_response(message) or message.question != self.message.question:
            raise NoAnswer("the reply does not answer the question")
        return dns.rcode.to_text(message.rcode())
