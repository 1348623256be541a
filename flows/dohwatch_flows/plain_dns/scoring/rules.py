"""What each query and answer adds to the score of its client and domain."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import mix, u8
from dohwatch_flows.plain_dns.events import add_traffic, keep_text, with_server
from dohwatch_flows.plain_dns.message import (
    NO_SUCH_NAME,
    RECURSION_DESIRED,
    RESPONSE_CODE,
    Message,
    Type,
    address_of,
    is_address,
)
from dohwatch_flows.plain_dns.scoring.records import (
    is_usual_type,
    is_zone_upkeep,
    measure_answer,
    new_extra_bytes,
)
from dohwatch_flows.plain_dns.scoring.scores import (
    add_firm_points,
    add_points,
    claim_domain,
    take_back_points,
)
from dohwatch_flows.plain_dns.scoring.state import SAMPLES, SKETCH_NAMES, Domain, OpenName, Scoring
from dohwatch_flows.plain_dns.scoring.subdomains import measure_name
from dohwatch_flows.plain_dns.screening import FREE_CHARACTERS, HOST_TYPES, MIN_FAILING_CHARACTERS
from dohwatch_flows.plain_dns.state import OPEN_QUERIES
from dohwatch_flows.plain_dns.table import ABSENT, find_row, first_sight

FREE_CHARACTERS_OF_OTHER_TYPES = 20
MAX_HOST_CHARACTERS = 64
MAX_BESIDE_HOST_LABEL = 20
HASH_CHARACTERS = 44  # a hash or a UUID with a number after it
UUID_CHARACTERS = 36
HOST_WEIGHT = 0.4
REAL_HOST_WEIGHT = 1 / 256
MIN_POLL_CHARACTERS = 6
POLL_POINTS = 32
COUNTER_POLL_POINTS = 8  # for a name that differs by little more than a number
ODD_QUERY_POINTS = 24
FREE_ANSWER_BYTES = 32
ANSWER_WEIGHT = 1 / 4
MAX_ANSWER_POINTS = 48.0
# Records that look like keys or settings count too, or a tunnel could dress as them.
FREE_POLICY_BYTES = 128
POLICY_WEIGHT = 1 / 256
MAX_POLICY_POINTS = 2.0
NOT_DNS_WEIGHT = 1 / 8
MAX_NOT_DNS_POINTS = 32.0
LOOPBACK_OCTET = 127
HASH_MASK = (1 << 62) - 1


@compiled
def score_message(state: Scoring, data: Bytes, key: int, has_question: bool) -> None:
    """The key is that of the domain of the message's question, or of the query that it answers."""
    message, event = state.message, state.event
    extra = new_extra_bytes(state, key, data) if event.from_client else 0
    row = find_row(state.domain_table, key)
    if row == ABSENT and (event.plain or not has_question):
        return
    row, is_new = claim_domain(state, key)
    domain = state.domains[row]
    if is_new:
        keep_text(domain.name, message.name, state.split.subdomain_labels)
    add_traffic(domain.traffic, event)
    # An answer repeats its question, so a capture of answers alone shows the names too.
    sent = _score_name(state, domain) if has_question else 0.0
    sent += max(extra - FREE_CHARACTERS, 0)
    domain.extra_bytes += extra
    received = 0.0 if event.from_client else _score_answer(state, domain, data, has_question)
    if sent or received:
        if has_question and not domain.sample_count:
            _keep_sample(state, domain)
        add_firm_points(state, domain, sent, received)


@compiled
def _name_key(state: Scoring, domain: Domain) -> int:
    return mix(domain.key ^ state.control.capture_seed, state.split.name_hash ^ state.split.case_hash)


@compiled
def _host_points(characters: int) -> tuple[float, float]:
    """For a name that could be a host's, on the two shorter time scales."""
    beyond = max(characters - UUID_CHARACTERS, 0)
    return HOST_WEIGHT * (characters - beyond) + beyond, max(beyond, characters / 16)


@compiled
def _points_of_a_real_host(characters: int) -> float:
    """A little, so that a tunnel cannot hide by answering as a CDN does."""
    return characters * REAL_HOST_WEIGHT + max(characters - HASH_CHARACTERS, 0) / 4


@compiled
def _score_name(state: Scoring, domain: Domain) -> float:
    """Adds the points that an answer may take back, and returns the firm ones."""
    message, event, measure = state.message, state.event, state.name_measure
    name_key = _name_key(state, domain)
    is_new = first_sight(state.seen, name_key)
    if not is_new and (event.from_client or message.type in HOST_TYPES):
        measure.conventional = False
        if event.from_client:
            _date_by_query(state, domain)
        return 0
    measure_name(state, domain.key, is_new)
    if not is_new:
        return 0
    _count_name(state, domain)
    encoded = measure.encoded
    if encoded >= MIN_POLL_CHARACTERS:
        _keep_sample(state, domain)
    several_labels = encoded - measure.encoded_in_one_label >= MAX_BESIDE_HOST_LABEL
    if encoded > MAX_HOST_CHARACTERS or (several_labels and not measure.conventional):
        return encoded - FREE_CHARACTERS
    if measure.conventional or is_zone_upkeep(message):
        characters = encoded + measure.nibbles * (message.type != Type.PTR)
        if characters >= FREE_CHARACTERS:
            add_points(state, domain, _points_of_a_real_host(characters), 0.0, 0.0)
        return 0
    if measure.new_characters and (measure.binary or not is_usual_type(message.type)):
        return encoded + ODD_QUERY_POINTS
    waiting = state.open_names[name_key & OPEN_QUERIES - 1]
    if message.type not in HOST_TYPES and encoded:
        _wait_for_answer(waiting, name_key)
        waiting.poll_points = POLL_POINTS if encoded >= MIN_POLL_CHARACTERS else COUNTER_POLL_POINTS
        return 2 * max(encoded - FREE_CHARACTERS_OF_OTHER_TYPES, 0)
    if encoded >= FREE_CHARACTERS:
        _wait_for_answer(waiting, name_key)
        waiting.host_characters = encoded
        burst, hour = _host_points(encoded)
        add_points(state, domain, burst, hour, 0.0)
    elif encoded >= MIN_FAILING_CHARACTERS and measure.has_digit:  # Chromium's probes have none
        _wait_for_answer(waiting, name_key)
        waiting.failing_characters = encoded
    return 0


@compiled
def _wait_for_answer(waiting: OpenName, name_key: int) -> None:
    waiting.key = name_key
    waiting.host_characters = waiting.poll_points = waiting.failing_characters = 0


@compiled
def _score_answer(state: Scoring, domain: Domain, data: Bytes, has_question: bool) -> float:
    measure = state.answer_measure
    measure_answer(state, domain.key, data)
    domain.answer_bytes += measure.data_bytes
    suspect, ordinary = measure.suspect_bytes, float(measure.policy_bytes)
    if (has_question and state.name_measure.conventional) or (measure.conventional and ordinary):
        suspect, ordinary = 0.0, ordinary + suspect
    if ordinary > FREE_POLICY_BYTES:
        add_points(state, domain, min(ordinary * POLICY_WEIGHT, MAX_POLICY_POINTS), 0.0, 0.0)
    points = min(max(suspect - FREE_ANSWER_BYTES, 0) * ANSWER_WEIGHT, MAX_ANSWER_POINTS)
    domain.data_answers += points > 0
    name_key = _name_key(state, domain)
    waiting = state.open_names[name_key & OPEN_QUERIES - 1]
    if not has_question or waiting.key != name_key:
        return points
    if waiting.poll_points and measure.has_data and not measure.conventional:
        waiting.key = 0
        domain.polls += 1
        return max(points, waiting.poll_points)
    if waiting.failing_characters and state.message.flags & RESPONSE_CODE == NO_SUCH_NAME:
        waiting.key = 0
        burst, hour = _host_points(waiting.failing_characters)
        add_points(state, domain, burst, hour, 0.0)
    if waiting.host_characters and _is_real_host(state, domain, data):
        waiting.key = 0
        burst, hour = _host_points(waiting.host_characters)
        take_back_points(state, domain, burst - _points_of_a_real_host(waiting.host_characters), hour)
    return points


@compiled
def _is_real_host(state: Scoring, domain: Domain, data: Bytes) -> bool:
    """Whether the answer in hand is more than the one fixed address, or the error, of a server that listens.

    Only browsers ask for HTTPS records, and only resolvers ask without recursion.
    """
    message = state.message
    if state.answer_measure.suspect_bytes > FREE_CHARACTERS:
        return False
    if state.answer_measure.conventional or state.event.connected or message.type == Type.HTTPS:
        return True
    addresses, address = _usable_addresses(message, data)
    if not message.flags & RECURSION_DESIRED and (addresses or message.type != Type.A):
        return message.flags & RESPONSE_CODE == 0
    if addresses != 1:
        return addresses > 1
    family = int(message.type == Type.AAAA)
    last, domain.last_addresses[family] = domain.last_addresses[family], address
    return last != 0 and last != address


@compiled
def _usable_addresses(message: Message, data: Bytes) -> tuple[int, int]:
    """How many the answer has, and a hash of the last."""
    count = address = 0
    for index in range(message.answers):
        record = message.records[index]
        if is_address(record) and u8(data, record.at) not in (0, LOOPBACK_OCTET):
            high, low = address_of(record, data)
            count, address = count + 1, mix(high, low)
    return count, address


@compiled
def _count_name(state: Scoring, domain: Domain) -> None:
    message, measure = state.message, state.name_measure
    domain.names += 1
    domain.name_characters += measure.characters
    domain.name_bytes += measure.data_bytes
    domain.longest_name = max(domain.longest_name, message.name.size - 1)
    for index in range(len(domain.types)):
        if domain.types[index] in (0, message.type):
            domain.types[index] = message.type
            break
    lowest, name_hash = 0, state.split.name_hash & HASH_MASK
    for index in range(SKETCH_NAMES):
        if domain.sketch[index] < domain.sketch[lowest]:
            lowest = index
    if name_hash > domain.sketch[lowest]:
        # Answers pass a forwarder in the opposite order to queries, so their times are negated.
        ts_us = state.event.ts_us if state.event.from_client else -state.event.ts_us
        domain.sketch[lowest], domain.sketch_us[lowest] = name_hash, ts_us


@compiled
def _date_by_query(state: Scoring, domain: Domain) -> None:
    """For a name whose answer was stored first."""
    for index in range(SKETCH_NAMES):
        if domain.sketch[index] == state.split.name_hash & HASH_MASK and domain.sketch_us[index] < 0:
            domain.sketch_us[index] = state.event.ts_us


@compiled
def _keep_sample(state: Scoring, domain: Domain) -> None:
    """The longest few."""
    name, shortest = state.message.name, domain.sample_count
    if shortest == SAMPLES:
        shortest = 0
        for index in range(SAMPLES):
            if domain.samples[index].size < domain.samples[shortest].size:
                shortest = index
        if name.size <= domain.samples[shortest].size:
            return
    else:
        domain.sample_count += 1
    keep_text(domain.samples[shortest], name, 0)


@compiled
def score_not_dns(state: Scoring, data: Bytes) -> None:
    """Bytes on port 53 that have no readable question. They are counted for each client and server."""
    event = state.event
    key = with_server(event.client_key, event.ends)
    if not event.from_client and find_row(state.domain_table, key) == ABSENT:
        return
    domain = state.domains[claim_domain(state, key)[0]]
    domain.not_dns = True
    add_traffic(domain.traffic, event)
    size = new_extra_bytes(state, key, data)
    if not event.from_client:
        domain.answer_bytes += size
    elif size:
        domain.extra_bytes += size
        points = min(size * NOT_DNS_WEIGHT, MAX_NOT_DNS_POINTS)
        add_points(state, domain, points, points, 0.0)
