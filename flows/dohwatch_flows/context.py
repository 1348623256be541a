"""Notices when a server's answer is followed at once by its client's connection to somewhere new.

That is what a look-up is for. So where a host connects to addresses that plain DNS never gave it, the
connection whose answers keep coming just before is likely its resolver's, whatever that is called.
"""

from typing import Annotated

from dohwatch_common.native import Int32, Rows, Struct, compiled
from dohwatch_common.native.octets import mix
from dohwatch_flows.packets import SECOND_US

FOLLOWS_WITHIN_US = 20_000
# Smaller records are acknowledgements and control frames, and larger ones are mostly parts of downloads.
SMALLEST_ANSWER, LARGEST_ANSWER = 61, 1199
# An address is new to a host again after this long, since its name will have been looked up again.
REMEMBER_CONTACT_S = 3600
# Hosts and contacts that hash alike push each other out, which costs only some evidence.
HOSTS, CONTACTS = 1 << 14, 1 << 18
RECENT_ANSWERS = 6


class Answer(Struct):
    """The latest on one of a host's connections."""

    ts_us: int
    connection: int
    slot: int  # in the flow table


class Host(Struct):
    key: int
    new_connections: int  # to addresses that were new to it, and that it had not looked up in the clear
    answers: Annotated[Rows[Answer], RECENT_ANSWERS]


class Contact(Struct):
    key: Int32
    ts_s: Int32


class Context(Struct):
    hosts: Annotated[Rows[Host], HOSTS]
    contacts: Annotated[Rows[Contact], CONTACTS]


class FlowContext(Struct):
    """The host's new connections up to this flow's last answer, and those of them that followed one."""

    host_key: int
    counted_up_to: Int32  # the host's count at the last update
    new_connections: Int32
    followed: Int32


@compiled
def host_key(high: int, low: int, vlan: int, tunnel: int) -> int:
    return mix(mix(mix(1, high), low), tunnel << 16 | vlan)


@compiled
def contact_key(client_key: int, high: int, low: int) -> int:
    return mix(mix(client_key, high), low)


@compiled
def has_answer_size(size: int) -> bool:
    return SMALLEST_ANSWER <= size <= LARGEST_ANSWER


@compiled
def host_of(context: Context, key: int) -> Host:
    host = context.hosts[key & (HOSTS - 1)]
    if host.key != key:
        host.key = key
        for index in range(RECENT_ANSWERS):
            host.answers[index].ts_us = 0
    return host


@compiled
def is_first_contact(context: Context, client_key: int, high: int, low: int, ts_us: int) -> bool:
    key, ts_s = contact_key(client_key, high, low), ts_us // SECOND_US & 0x7FFFFFFF
    contact = context.contacts[key & (CONTACTS - 1)]
    known = contact.key == key >> 32 and abs(ts_s - contact.ts_s) < REMEMBER_CONTACT_S
    contact.key, contact.ts_s = key >> 32, ts_s
    return not known


@compiled
def note_answer(context: Context, own: FlowContext, connection: int, slot: int, ts_us: int) -> None:
    host = host_of(context, own.host_key)
    catch_up(own, host)
    chosen = 0
    for index in range(RECENT_ANSWERS):
        if host.answers[index].connection == connection:
            chosen = index
            break
        if host.answers[index].ts_us < host.answers[chosen].ts_us:
            chosen = index
    answer = host.answers[chosen]
    answer.ts_us, answer.connection, answer.slot = ts_us, connection, slot


@compiled
def catch_up(own: FlowContext, host: Host) -> None:
    count = host.new_connections & 0x7FFFFFFF
    own.new_connections += max(count - own.counted_up_to, 0)
    own.counted_up_to = count


@compiled
def follows(answer: Answer, ts_us: int) -> bool:
    """Never at the very same time, which is all that a coarse clock can show."""
    return 0 < ts_us - answer.ts_us < FOLLOWS_WITHIN_US
