"""Each domain's score, which fades at three speeds, and the decision that it is a tunnel.

A point is about one character of data beyond what an ordinary name holds.
"""

from math import exp, log

from dohwatch_common.native import compiled
from dohwatch_common.native.octets import mix
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.plain_dns.events import DAY_S, HOUR_S, start_traffic
from dohwatch_flows.plain_dns.scoring.state import SKETCH_NAMES, TIME_SCALES, Domain, Scoring
from dohwatch_flows.plain_dns.table import claim_row

BURST, HOUR, DAY = range(TIME_SCALES)
HALF_LIVES_S = (120, HOUR_S, DAY_S)
THRESHOLDS = (320.0, 800.0, 2400.0)
MIN_SCORED_MESSAGES = 4
# Answers take points back, so a score must stay high for as long as they may take to come.
SETTLE_US = 2 * SECOND_US
# Data spread over several domains: their sum must reach this many thresholds, and each its own share of one.
SPREAD_TOTAL = 1.5
SPREAD_SHARE = 0.25
ALL_DOMAINS = 1
KEEP_S_PER_POINT = 60
KEEP_TUNNEL_S = 365 * DAY_S
FADE_PER_US = tuple(log(2) / (half_life * SECOND_US) for half_life in HALF_LIVES_S)


@compiled
def claim_domain(state: Scoring, key: int) -> tuple[int, bool]:
    """Its row, and whether that is new."""
    row, is_new = claim_row(state.domain_table, key, state.event.now_s, 0)
    domain = state.domains[row]
    if is_new:
        start_traffic(domain.traffic, state.event)
        domain.key, domain.scored_us = key, state.event.clock_us
        domain.not_dns = domain.confirmed = domain.spread = False
        domain.name.size = domain.scored_messages = domain.suspected_us = 0
        domain.last_addresses[0] = domain.last_addresses[1] = 0
        domain.names = domain.name_characters = domain.longest_name = domain.sample_count = 0
        domain.name_bytes = domain.extra_bytes = domain.answer_bytes = 0
        domain.data_answers = domain.polls = 0
        for index in range(len(domain.types)):
            domain.types[index] = 0
        for index in range(SKETCH_NAMES):
            domain.sketch[index] = 0
        for scale in range(TIME_SCALES):
            domain.scores[scale] = 0
    return row, is_new


@compiled
def _level(domain: Domain) -> float:
    """The highest score, as a share of its threshold."""
    level = 0.0
    for scale in range(TIME_SCALES):
        level = max(level, domain.scores[scale] / THRESHOLDS[scale])
    return level


@compiled
def _add(state: Scoring, domain: Domain, burst: float, hour: float, day: float) -> None:
    elapsed_us, points = state.event.clock_us - domain.scored_us, (burst, hour, day)
    domain.scored_us = state.event.clock_us
    for scale in range(TIME_SCALES):
        domain.scores[scale] = domain.scores[scale] * exp(-elapsed_us * FADE_PER_US[scale]) + points[scale]
    keep_s = int(min(domain.scores[HOUR] * KEEP_S_PER_POINT, DAY_S))
    claim_row(state.domain_table, domain.key, state.event.now_s, keep_s)


@compiled
def _settle(state: Scoring, domain: Domain) -> None:
    if domain.suspected_us and abs(state.event.ts_us - domain.suspected_us) >= SETTLE_US:
        domain.confirmed = True


@compiled
def _suspect(state: Scoring, domain: Domain) -> None:
    domain.suspected_us = domain.suspected_us or state.event.ts_us or 1
    claim_row(state.domain_table, domain.key, state.event.now_s, KEEP_TUNNEL_S)


@compiled
def add_points(state: Scoring, domain: Domain, burst: float, hour: float, day: float) -> None:
    _settle(state, domain)
    _add(state, domain, burst, hour, day)
    domain.scored_messages += 1
    if domain.scored_messages >= MIN_SCORED_MESSAGES and _level(domain) >= 1:
        domain.spread = False
        _suspect(state, domain)


@compiled
def add_firm_points(state: Scoring, domain: Domain, sent: float, received: float) -> None:
    """Points that no answer takes back. Those for data sent also count towards the client's sum."""
    points = sent + received
    add_points(state, domain, points, points, points)
    if not sent:
        return
    if domain.suspected_us and not domain.spread:
        return  # one tunnel is no reason to suspect the client's other domains
    key = domain.key
    total = state.domains[claim_domain(state, mix(state.event.client_key, ALL_DOMAINS))[0]]
    _add(state, total, sent, sent, sent)
    # The sum may have taken this domain's own row, if the table is full.
    if domain.key != key or domain.scored_messages < 2:
        return
    if _level(total) >= SPREAD_TOTAL and _level(domain) >= SPREAD_SHARE:
        domain.spread = domain.confirmed = True
        _suspect(state, domain)


@compiled
def take_back_points(state: Scoring, domain: Domain, burst: float, hour: float) -> None:
    _settle(state, domain)
    domain.scores[BURST] = max(domain.scores[BURST] - burst, 0)
    domain.scores[HOUR] = max(domain.scores[HOUR] - hour, 0)
    if not domain.confirmed and _level(domain) < 1:
        domain.suspected_us = 0
