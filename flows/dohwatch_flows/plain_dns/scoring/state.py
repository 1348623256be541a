"""What scoring remembers, in arrays whose size is fixed when it starts."""

from typing import Annotated, NamedTuple

import numpy as np

from dohwatch_common.native import Bytes, Int32, Rows, Struct, new, rows
from dohwatch_flows.plain_dns.message import MAX_LABELS, Message
from dohwatch_flows.plain_dns.scoring.encoding import word_pairs
from dohwatch_flows.plain_dns.scoring.suffixes import Suffixes, new_suffixes
from dohwatch_flows.plain_dns.state import OPEN_QUERIES, DnsControl, Event, Text, Traffic
from dohwatch_flows.plain_dns.table import Table, new_table

# Both are powers of two.
MAX_DOMAINS = 1 << 15
SEEN_KEYS = 1 << 20

SAMPLES = 3
SKETCH_NAMES = 8
TIME_SCALES = 3


class Domain(Struct):
    """A client's queries under one registered domain, from the first that could carry data."""

    traffic: Traffic
    key: int
    name: Text
    not_dns: bool  # in place of a domain, this row is for what the client sent to port 53 that was not DNS
    scores: Annotated[Rows[float], TIME_SCALES]
    scored_us: int
    scored_messages: int
    suspected_us: int  # when a score passed its threshold, or 0 if none has
    confirmed: bool
    spread: bool  # suspected only together with the client's other domains
    last_addresses: Annotated[Rows[int], 2]  # hashes, for IPv4 and for IPv6
    names: int  # distinct
    name_characters: int
    longest_name: int
    name_bytes: float  # each of these three is an estimate of the data before it was encoded
    extra_bytes: float  # in queries, outside the name
    answer_bytes: float
    data_answers: int
    polls: int
    types: Annotated[Rows[Int32], 4]  # the first few that were asked for
    sample_count: int
    samples: Annotated[Rows[Text], SAMPLES]
    # The names with the highest hashes, and when each was first asked. A forwarder's are its clients'.
    sketch: Annotated[Rows[int], SKETCH_NAMES]
    sketch_us: Annotated[Rows[int], SKETCH_NAMES]


class AskedDomain(Struct):
    """For an answer that does not repeat its question."""

    exchange_key: int
    domain_key: int


class OpenName(Struct):
    """A new name whose answer will add to its score, or take from it."""

    key: int
    host_characters: int
    poll_points: int
    failing_characters: int  # of a name that is too short to count unless it does not exist


class Split(Struct):
    """The name in hand, divided at its domain."""

    suffix_hashes: Annotated[Rows[int], MAX_LABELS]  # of the name from each label on
    subdomain_labels: int
    case_hash: int  # of which letters are capitals, if the client chose that; otherwise 0
    internal: bool  # its top-level domain is not a public one
    domain_hash: int
    name_hash: int


class NameMeasure(Struct):
    """What the subdomain of the name in hand holds."""

    characters: int
    data_bytes: float
    new_characters: int
    encoded: int  # new characters that do not read as words
    encoded_in_one_label: int
    binary: bool
    has_digit: bool
    nibbles: int  # first labels that spell an IPv6 address
    conventional: bool  # it is about an address, a service or another domain


class AnswerMeasure(Struct):
    data_bytes: float
    suspect_bytes: float  # those that an ordinary answer would not hold
    policy_bytes: int  # keys, signatures and settings
    has_data: bool  # a record of the type that was asked for, which is free to hold anything
    conventional: bool  # an alias, a referral, a key or a mail policy


class Scoring(NamedTuple):
    control: DnsControl
    in_hand: Rows[Event]  # has one row, which is `event`
    event: Event
    message: Message
    split: Split
    name_measure: NameMeasure
    answer_measure: AnswerMeasure
    suffixes: Suffixes
    word_pairs: Bytes
    seen: Rows[Int32]
    asked_domains: Rows[AskedDomain]
    open_names: Rows[OpenName]
    domain_table: Table
    domains: Rows[Domain]


def new_scoring(control: DnsControl) -> Scoring:
    in_hand = rows(Event, 1)
    return Scoring(
        control=control,
        in_hand=in_hand,
        event=in_hand[0],
        message=new(Message),
        split=new(Split),
        name_measure=new(NameMeasure),
        answer_measure=new(AnswerMeasure),
        suffixes=new_suffixes(),
        word_pairs=word_pairs(),
        seen=np.zeros(SEEN_KEYS, np.int32),
        asked_domains=rows(AskedDomain, OPEN_QUERIES),
        open_names=rows(OpenName, OPEN_QUERIES),
        domain_table=new_table(MAX_DOMAINS),
        domains=rows(Domain, MAX_DOMAINS),
    )
