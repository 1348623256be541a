"""The kernel that scores the queued messages."""

from dohwatch_common.native import Bytes, Rows, compiled, kernel
from dohwatch_common.native.octets import mix
from dohwatch_flows.plain_dns.message import HEADER_BYTES, Form, parse
from dohwatch_flows.plain_dns.scoring.rules import score_message, score_not_dns
from dohwatch_flows.plain_dns.scoring.state import Scoring
from dohwatch_flows.plain_dns.scoring.subdomains import split_name
from dohwatch_flows.plain_dns.scoring.suffixes import load_suffixes
from dohwatch_flows.plain_dns.state import OPEN_QUERIES, Event


@kernel
def score_queue(state: Scoring, queue: Rows[Event], data: Bytes) -> int:
    message, event = state.message, state.event
    load_suffixes(state.suffixes)
    for index in range(len(queue)):
        state.in_hand[0] = queue[index]
        parse(message, data, event.start, event.end, event.wire_end)
        if event.not_dns:
            message.form = Form.UNREADABLE
            score_not_dns(state, data)
        else:
            _score(state, data)
    return len(queue)


@compiled
def _score(state: Scoring, data: Bytes) -> None:
    message, event = state.message, state.event
    key, named = 0, message.has_name
    if named:
        split_name(state)
        key = mix(event.client_key, state.split.domain_hash)
    asked = state.asked_domains[event.exchange_key & OPEN_QUERIES - 1]
    has_question = message.records_at > message.start + HEADER_BYTES
    if event.from_client:
        asked.exchange_key, asked.domain_key = event.exchange_key, key
    elif not has_question and asked.exchange_key == event.exchange_key and asked.domain_key != key:
        key, named = asked.domain_key, False
    if key:
        score_message(state, data, key, named)
