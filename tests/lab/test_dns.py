import ipaddress
from random import Random
from statistics import median

import dns.message
import dns.rcode
import dns.rdatatype
import pytest
from dns.rdatatype import CNAME, RRSIG, SOA, A

from lab.dns import names
from lab.dns.edns import COOKIE, PADDING, Edns, option
from lab.dns.zone import Zone

RNG = Random(1)
HOSTS = [names.host(RNG, names.domain(RNG)) for _ in range(300)]


def ask(name, kind="A", **options):
    wire = Zone("seed").answer(dns.message.make_query(name, kind, **options)).to_wire(max_size=65535)
    return dns.message.from_wire(wire)


def test_names_are_about_as_long_as_real_ones():
    assert 15 < median(map(len, HOSTS)) < 25
    assert max(map(len, HOSTS)) > 50


def test_answers_vary_and_empty_ones_carry_a_soa():
    answers = [ask(name, want_dnssec=True) for name in HOSTS]
    assert any(answer.rcode() == dns.rcode.NXDOMAIN for answer in answers)
    assert any([records.rdtype for records in answer.answer].count(CNAME) > 1 for answer in answers)
    assert any(records.rdtype == RRSIG for answer in answers for records in answer.answer)
    assert all(answer.authority[0].rdtype == SOA for answer in answers if not answer.answer)


def test_a_resolver_that_chases_an_alias_finds_the_same_records():
    chains = [chain for name in HOSTS if len(chain := ask(name).answer) == 2]
    assert chains
    for alias, records in chains:
        assert ask(alias[0].target).answer == [records]


def test_every_address_is_one_that_the_lab_does_not_route():
    answers = (records for name in HOSTS for records in ask(name).answer if records.rdtype == A)
    networks = {
        ipaddress.ip_network(f"{each.address}/24", strict=False) for group in answers for each in group
    }
    assert networks == {ipaddress.ip_network("198.51.100.0/24")}


@pytest.mark.parametrize("kind", ["AAAA", "HTTPS", "MX", "TXT", "SRV", "PTR", "NS", "DNSKEY", "DS"])
def test_each_type_has_answers(kind):
    found = {
        dns.rdatatype.to_text(records.rdtype) for name in HOSTS[:30] for records in ask(name, kind).answer
    }
    assert kind in found


@pytest.mark.parametrize("had_edns", [False, True])
@pytest.mark.parametrize("block", [128, 468])
def test_padding_fills_the_block_and_leaves_a_valid_message(had_edns, block):
    for name in HOSTS[:30]:
        query = dns.message.make_query(name, "A", use_edns=had_edns)
        wire = Edns(option(COOKIE, bytes(8)), block=block).added_to(query.to_wire(), RNG)
        padded = dns.message.from_wire(wire)
        assert len(wire) % block == 0
        assert padded.question == query.question
        assert [each.otype for each in padded.options] == [COOKIE, PADDING]
