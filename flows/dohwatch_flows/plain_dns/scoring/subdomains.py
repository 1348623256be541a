"""Splitting a name at its registered domain, and measuring what is new in the rest."""

from dohwatch_common.native import compiled
from dohwatch_common.native.octets import be32, mix, u8
from dohwatch_flows.plain_dns.events import host_key
from dohwatch_flows.plain_dns.message import RECURSION_DESIRED, Name, label_span
from dohwatch_flows.plain_dns.scoring.encoding import (
    HYPHEN,
    UNDERSCORE,
    alphabet_bits,
    capitals,
    hash_text,
    is_digit,
    is_hex,
    looks_encoded,
)
from dohwatch_flows.plain_dns.scoring.state import Scoring
from dohwatch_flows.plain_dns.scoring.suffixes import ROOT_HASH, is_suffix
from dohwatch_flows.plain_dns.screening import HOST_TYPES
from dohwatch_flows.plain_dns.table import first_sight, has_seen

PUNYCODE = int.from_bytes(b"xn--")
ARPA = int.from_bytes(b"arpa")
DKIM = int.from_bytes(b"dkim")
ANY_CASE = 0x20202020
# An encoded label this long is taken for data, though it stands where a domain should.
DATA_AS_REGISTERED_LABEL = 32
DATA_AS_INTERNAL_LABEL = 8
MIN_ENCODED_CAPITALS = 4
MIN_TOKEN = 4
MAX_SERVICE_LABEL = 16
MAX_WORD_CHARACTERS = 48  # more new words than this in one name are data too
IPV4_LABELS = 4
IPV6_LABELS = 32


@compiled
def split_name(state: Scoring) -> None:
    """Fill `state.split`."""
    name = state.message.name
    first, name_hash = name.labels, ROOT_HASH  # the first label of the suffix, and later of the domain
    for index in range(name.labels - 1, -1, -1):
        at, end = label_span(name, index)
        name_hash = state.split.suffix_hashes[index] = mix(name_hash, hash_text(name.data[:], at, end))
        if first == index + 1 and is_suffix(state.suffixes, name_hash):
            first = index
    if first == name.labels and first and _begins_with(name, first - 1, PUNYCODE):
        first -= 1  # the list has these top-level domains in Unicode
    state.split.internal = first == name.labels
    if state.split.internal:
        first = _internal_domain(state)
    elif first and not _is_data(state, first - 1, DATA_AS_REGISTERED_LABEL):
        first -= 1
    state.split.name_hash, state.split.subdomain_labels = name_hash, first
    state.split.domain_hash = state.split.suffix_hashes[first] if first < name.labels else ROOT_HASH
    state.split.case_hash = _chosen_case(state, first)


@compiled
def _chosen_case(state: Scoring, subdomain_labels: int) -> int:
    """A resolver that changes case at random changes the domain's too, and people capitalise hosts' names."""
    name, text = state.message.name, state.message.name.data[:]
    domain_at = u8(name.starts[:], subdomain_labels)
    if state.message.type in HOST_TYPES:
        return 0
    count, places = capitals(text, 0, domain_at)
    return places if count >= MIN_ENCODED_CAPITALS and not capitals(text, domain_at, name.size)[0] else 0


@compiled
def _internal_domain(state: Scoring) -> int:
    """Under an unlisted top-level domain: the last two labels, or fewer if data comes that far."""
    name = state.message.name
    last = name.labels - 1
    if last < 1 or _is_data(state, last, DATA_AS_INTERNAL_LABEL):
        return name.labels
    at, end = label_span(name, last)
    if alphabet_bits(name.data[:], at, end) == 4:
        return name.labels
    return last if last == 1 or _is_data(state, last - 1, DATA_AS_INTERNAL_LABEL) else last - 1


@compiled
def _is_data(state: Scoring, index: int, min_length: int) -> bool:
    name = state.message.name
    at, end = label_span(name, index)
    if end - at < min_length or _begins_with(name, index, PUNYCODE):
        return False
    return looks_encoded(state.word_pairs, name.data[:], at, end)


@compiled
def _begins_with(name: Name, index: int, word: int) -> bool:
    at, end = label_span(name, index)
    return end - at >= 4 and be32(name.data[:], at) | ANY_CASE == word


@compiled
def _address_labels(name: Name, labels: int) -> int:
    """How many of the first labels spell an address backwards, as in reverse look-ups and block lists."""
    nibbles = octets = 0
    for index in range(min(labels, IPV6_LABELS)):
        at, end = label_span(name, index)
        first, last = u8(name.data[:], at), u8(name.data[:], end - 1)
        if nibbles == index and end - at == 1 and is_hex(first):
            nibbles += 1
        if octets == index < IPV4_LABELS and end - at <= 3 and is_digit(first) and is_digit(last):
            octets += 1
    return max(nibbles, octets)


@compiled
def _has_arpa_label(name: Name, labels: int) -> bool:
    found = False
    for index in range(labels):
        found |= _begins_with(name, index, ARPA)
    return found


@compiled
def _is_conventional(state: Scoring, index: int) -> bool:
    """Whether the label names a service, as `_tcp` does, or ends a whole name inside this one."""
    name = state.message.name
    at, end = label_span(name, index)
    if u8(name.data[:], at) == UNDERSCORE:
        return end - at <= MAX_SERVICE_LABEL
    if index == 0:
        return False
    if _begins_with(name, index, DKIM):
        return end - at <= MAX_SERVICE_LABEL
    top_level = 2 <= end - at <= 4 and is_suffix(
        state.suffixes, mix(ROOT_HASH, hash_text(name.data[:], at, end))
    )
    # Spam domains, which block lists are asked about, can look as random as a poll does.
    data_length = DATA_AS_REGISTERED_LABEL if state.message.type in HOST_TYPES else DATA_AS_INTERNAL_LABEL
    return top_level and not _is_data(state, index - 1, data_length)


@compiled
def measure_name(state: Scoring, domain_key: int, is_new: bool) -> None:
    """Fill `state.name_measure`, and remember the name's parts so that they count once."""
    name, measure, labels = state.message.name, state.name_measure, state.split.subdomain_labels
    measure.characters = measure.new_characters = measure.encoded = measure.encoded_in_one_label = 0
    measure.data_bytes, measure.binary, measure.has_digit = 0, False, False
    first = _address_labels(name, labels)
    measure.conventional = first >= IPV4_LABELS - 1
    measure.nibbles = first if first > IPV4_LABELS else 0
    for index in range(labels):
        at, end = label_span(name, index)
        bits = alphabet_bits(name.data[:], at, end)
        measure.characters += end - at
        measure.data_bytes += (end - at) * min(bits, 7) / 8
        measure.binary |= bits == 8
        measure.conventional |= _is_conventional(state, index)
    if state.split.internal and labels == name.labels - 2:
        measure.conventional |= _is_conventional(state, labels)  # as in `example.com.home`
    if measure.nibbles and _has_arpa_label(name, labels):
        first, measure.conventional = 0, False  # it only looks like a reverse look-up
    if is_new and first < labels:
        _measure_tokens(state, domain_key, first)


@compiled
def _measure_tokens(state: Scoring, domain_key: int, first_label: int) -> None:
    """A token ends at a dot or a hyphen, once it has `MIN_TOKEN` characters."""
    name, measure, labels = state.message.name, state.name_measure, state.split.subdomain_labels
    text = name.data[:]
    start = u8(name.starts[:], first_label) + 1
    characters = 0
    for index in range(first_label, labels):
        at, end = label_span(name, index)
        encoded_before = measure.encoded
        for after in range(at + 1, end + 1):
            byte = u8(text, after - 1)
            characters += byte != HYPHEN
            measure.has_digit |= is_digit(byte)
            at_break = after == end or u8(text, after) == HYPHEN
            if at_break and (characters >= MIN_TOKEN or (after == end and index == labels - 1)):
                chosen = state.split.case_hash != 0 and state.message.flags & RECURSION_DESIRED != 0
                count, places = capitals(text, start, after) if chosen else (0, 0)
                if _is_new_token(state, domain_key, hash_text(text, start, after) ^ places):
                    mixed_case = MIN_ENCODED_CAPITALS <= count < characters
                    measure.new_characters += characters
                    measure.encoded += characters * (
                        mixed_case or looks_encoded(state.word_pairs, text, start, after)
                    )
                start, characters = after + 1, 0
        measure.encoded_in_one_label = max(measure.encoded_in_one_label, measure.encoded - encoded_before)
    measure.encoded = max(measure.encoded, measure.new_characters - MAX_WORD_CHARACTERS)


@compiled
def _is_new_token(state: Scoring, domain_key: int, token: int) -> bool:
    """What a resolver has been asked is not its own when it asks the next one."""
    ends, asked = state.event.ends, mix(state.split.domain_hash ^ state.control.capture_seed, token)
    relayed = has_seen(state.seen, mix(host_key(state.control, ends.client[0], ends.client[1], 0, 0), asked))
    if ends.client[1] != ends.server[1]:
        first_sight(state.seen, mix(host_key(state.control, ends.server[0], ends.server[1], 0, 0), asked))
    return first_sight(state.seen, mix(domain_key, asked)) and not relayed
