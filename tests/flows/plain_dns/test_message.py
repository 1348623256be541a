from dataclasses import replace
from functools import cache
from random import Random

import dns.exception
import dns.message
import dns.name
import dns.rdata
import dns.rrset
import numpy as np
import pytest

from dohwatch_flows.meter import Meter
from dohwatch_flows.packets import PACKET
from dohwatch_flows.plain_dns.message import Form
from tests.flows.plain_dns.designs import QUICK
from tests.flows.plain_dns.lookups import A, Lookup, asked, message, meter_of
from tests.flows.plain_dns.ordinary import ORDINARY
from tests.flows.traffic import counted, tcp_connection
from tests.flows.wire import Packet

RECORDS = {
    "A": "192.0.2.1",
    "AAAA": "2001:db8::1",
    "CNAME": "alias.{}",
    "MX": "10 mail.{}",
    "SRV": "0 0 443 {}",
    "NS": "ns.example.net.",
    "TXT": '"one" "two"',
    "SOA": "ns.{0} admin.{0} 1 2 3 4 5",
    "TYPE65399": r"\# 3 010203",
}


@cache
def shared_meter():
    return Meter(max_flows=100)


def parsed(wire, captured=None):
    """The message as the compiled parser leaves it."""
    frame = Packet(0, ("10.0.0.53", 53), ("10.0.0.1", 4000), wire).data
    packets = np.zeros(1, PACKET)
    packets["link"], packets["length"] = 1, len(frame)
    packets["captured"] = len(frame) if captured is None else len(frame) - len(wire) + captured
    list(shared_meter().feed(np.frombuffer(frame, np.uint8), packets))
    return shared_meter().plain_dns.state.message


def name_of(name):
    return name["data"][: name["size"]].tobytes() + b"\0"


def written_by_dnspython(chance):
    name = dns.name.Name(
        [chance.randbytes(chance.randint(1, 40)) for _ in range(chance.randint(1, 5))] + [b""]
    )
    query = dns.message.make_query(name, chance.choice(list(RECORDS)), use_edns=chance.choice([-1, 0]))
    query.id = chance.getrandbits(16)
    if chance.random() < 0.2:
        return query.to_wire()
    answer = dns.message.make_response(query)
    for section in (answer.answer, answer.authority, answer.additional):
        for kind in chance.sample(list(RECORDS), chance.randint(0, 3)):
            section.append(dns.rrset.from_text(name, 60, "IN", kind, RECORDS[kind].format(name)))
    return answer.to_wire(max_size=65535)


def mutated(chance, wire):
    wire = bytearray(wire)
    for _ in range(chance.randint(1, 3)):
        wire[chance.randrange(len(wire))] = chance.choice(
            [0, 1, 12, 63, 64, 0xC0, 0xFF, chance.getrandbits(8)]
        )
    return bytes(wire[: chance.choice([None, None, chance.randrange(len(wire))])])


def check_against_dnspython(wire, theirs):
    ours = parsed(wire)
    assert (ours.form, ours.id, ours["flags"]) == (Form.WHOLE, theirs.id, theirs.flags)
    if theirs.question:
        assert (name_of(ours["name"]), ours.type) == (
            theirs.question[0].name.to_wire(),
            theirs.question[0].rdtype,
        )
    records = ours["records"][: ours["count"]]
    rrsets = theirs.answer + theirs.authority + theirs.additional
    assert ours.answers == len(theirs.answer)
    assert [kind for kind in records["type"] if kind != 41] == [each.rdtype for each in rrsets]
    for record, rrset in zip(records, theirs.answer, strict=False):
        data = dns.rdata.from_wire(
            rrset.rdclass, rrset.rdtype, wire, int(record["at"] - ours.start), int(record["size"])
        )
        assert data == rrset[0]


def test_it_reads_whatever_dnspython_reads_and_the_same_way():
    chance, accepted = Random(0), 0
    for _ in range(300):
        wire = written_by_dnspython(chance)
        check_against_dnspython(wire, dns.message.from_wire(wire, one_rr_per_rrset=True))
        for changed in (mutated(chance, wire) for _ in range(5)):
            try:
                theirs = dns.message.from_wire(changed, one_rr_per_rrset=True)
            except dns.exception.DNSException:
                parsed(changed)
            else:
                accepted += 1
                check_against_dnspython(changed, theirs)
    assert accepted > 100


def test_a_message_cut_by_the_capture_is_not_malformed():
    wire = written_by_dnspython(Random(3))
    assert {parsed(wire, size).form for size in range(len(wire))} == {Form.CUT}
    assert {parsed(wire[:size]).form for size in range(len(wire))} == {Form.MALFORMED, Form.UNREADABLE}


@pytest.mark.parametrize(
    "name",
    [b"\xc0\x0c", b"\x01a\xc0\x0c", b"\xc0\xff", b"\x40" + bytes(65), counted(1, b"a" * 63) * 4 + b"\0"],
)
def test_loops_and_overlong_names_are_unreadable(name):
    assert parsed(message("a", A)[:12] + name + b"\0\1\0\1").form == Form.UNREADABLE


@pytest.mark.parametrize("snap", [70, 120, 65535])
def test_fuzzed_messages_never_break_the_meter(snap):
    chance = Random(snap)
    lookups = [design(chance, n) for design in QUICK.values() for n in range(20)]
    lookups += [each for kind in ORDINARY for n in range(10) for each in kind(chance, n)]
    lookups += [Lookup("2.dnscrypt-cert.a", 16, [(16, b"\x7cDNSC" + bytes(120))])] * 50
    packets = [replace(each, payload=mutated(chance, each.payload)) for each in asked(lookups * 3)]
    for port in range(100):
        writes = [
            (each.ts_us, each.source[1] != 53, counted(2, each.payload))
            for each in chance.sample(packets[:999], 9)
        ]
        segments = tcp_connection(
            writes, client=("10.0.0.1", 2000 + port), server=("10.0.0.53", 53), mss=port + 20
        )
        packets += [each for each in segments if chance.random() < 0.9] + chance.sample(segments, 3)
    meter = meter_of(packets, snap=snap)
    assert meter.coverage.packets == len(packets)
    assert meter.plain_dns.counts.malformed > 100
    assert all(
        line.isprintable() for each in meter.plain_dns.tunnels() for line in each.evidence + each.samples
    )
