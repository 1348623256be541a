"""Tells `context` of each flow's start and of its answers."""

from dohwatch_common.native import Bytes, compiled, prefetch
from dohwatch_common.native.octets import u8
from dohwatch_flows import context
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import TCP, Headers
from dohwatch_flows.plain_dns.events import host_key
from dohwatch_flows.plain_dns.lookups import NO_LOOKUP, prefetch_connection
from dohwatch_flows.tracking.ports import sender_is_server
from dohwatch_flows.tracking.quic import LONG_HEADER, MIN_INITIAL_BYTES
from dohwatch_flows.tracking.state import Phase, Stage, State, TrackedFlow
from dohwatch_flows.tracking.tcp import ACK, SYN


@compiled
def prefetch_context(state: State, headers: Headers, is_new: bool) -> None:
    """Ask for what a new flow or `note_packet` is likely to read, before the packet's flow is known."""
    if not (is_new or context.has_answer_size(headers.wire_end - headers.at)):
        return
    high, low = headers.source_high, headers.source_low
    peer_high, peer_low = headers.destination_high, headers.destination_low
    if sender_is_server(headers):
        high, low, peer_high, peer_low = peer_high, peer_low, high, low
    key = context.host_key(high, low, headers.vlan, headers.tunnel)
    prefetch(state.context.hosts, key & context.HOSTS - 1)
    if is_new:
        prefetch(state.context.contacts, context.contact_key(key, peer_high, peer_low) & context.CONTACTS - 1)
        if state.dns.lookup_table.usage.rows:
            key = host_key(state.dns.control, high, low, headers.vlan, headers.tunnel)
            prefetch_connection(state.dns, key, peer_high, peer_low)


@compiled
def note_flow(state: State, flow: TrackedFlow, data: Bytes, headers: Headers, ts_us: int) -> None:
    """For a flow's first packet."""
    opens = _opens_connection(data, headers)
    client = 0 if opens else flow.client
    own, peer = flow.sides[client], flow.sides[1 - client]
    key = flow.context.host_key = context.host_key(own.address_high, own.address_low, flow.vlan, flow.tunnel)
    host = context.host_of(state.context, key)
    is_new = context.is_first_contact(state.context, key, peer.address_high, peer.address_low, ts_us)
    if opens and is_new and flow.lookup == NO_LOOKUP:
        host.new_connections += 1
        for index in range(context.RECENT_ANSWERS):
            answer = host.answers[index]
            answering = state.flows[answer.slot]
            if context.follows(answer, ts_us) and answering.connection == answer.connection:
                context.catch_up(answering.context, host)
                answering.context.followed += 1
                answering.shown = False
    flow.context.counted_up_to = host.new_connections & 0x7FFFFFFF


@compiled
def note_packet(state: State, slot: int, sender: int, size: int, ts_us: int) -> None:
    flow = state.flows[slot]
    if (
        context.has_answer_size(size)
        and sender != flow.client
        and flow.kind <= Kind.QUIC
        and (flow.phase != Phase.HANDSHAKE or flow.sides[flow.client].stage == Stage.DATA)
    ):
        context.note_answer(state.context, flow.context, flow.connection, slot, ts_us)


@compiled
def _opens_connection(data: Bytes, headers: Headers) -> bool:
    if headers.protocol == TCP:
        return headers.tcp_flags & (SYN | ACK) == SYN
    initial = headers.wire_end - headers.at >= MIN_INITIAL_BYTES and headers.at < headers.end
    return initial and u8(data, headers.at) & LONG_HEADER != 0
