"""Plain DNS gives the same findings whatever is wrong with the capture's clock."""

from random import Random

import pytest

from tests.flows import distortions
from tests.flows.distortions import YEAR_1970_US, YEAR_2099_US, with_strays, without_times
from tests.flows.plain_dns.designs import QUICK, SLOWER, under
from tests.flows.plain_dns.lookups import HOST, RESOLVER, TXT, asked, found_in, meter_of, text, tunnels_in
from tests.flows.plain_dns.ordinary import mail_server
from tests.flows.plain_dns.test_tunnels import FOUND, everyday, run, through_a_forwarder, upload
from tests.flows.traffic import START
from tests.flows.wire import Frame, merged

STRAYS_US = [YEAR_1970_US, YEAR_2099_US]


def frames(packets):
    return [Frame(each.ts_us, each.data) for each in packets]


@pytest.mark.parametrize("places", [[0], [-1], [0, 1, 9, 10, 15, -2, -1]])
@pytest.mark.parametrize("stray_us", STRAYS_US)
def test_strays_neither_hide_a_tunnel_nor_stretch_it(stray_us, places):
    polls = frames(asked(run(QUICK["polls in TXT"], 12)))
    (tunnel,) = tunnels_in(with_strays(polls, places, stray_us))
    assert (tunnel.ts - START, tunnel.last_ts - START) == pytest.approx((0, 2.2), abs=0.5)


def test_a_clock_that_is_set_is_believed():
    early, late = asked(upload(), client="10.0.0.2", start=100), asked(upload(seed=1))
    assert [each.ts for each in tunnels_in(early + late)] == [100, START]


def test_a_stray_fragment_still_completes_its_answer():
    packets = asked(run(lambda c, n: under(f"{n}", TXT, [text(c.randbytes(2000))]), 12))
    parts = [part for ident, each in enumerate(packets) for part in each.fragments(1400, ident)]
    clean, strayed = meter_of(parts), meter_of(with_strays(parts, [4, 20], YEAR_1970_US))
    assert strayed.coverage.counts == clean.coverage.counts
    assert [each.data_down for each in strayed.plain_dns.tunnels()] == [
        clean.plain_dns.tunnels()[0].data_down
    ]


def test_without_times_ordinary_points_still_fade_and_a_tunnel_shows():
    count, polls = SLOWER["polls by counter"]
    mail = asked(everyday(mail_server, 600), every_s=60)
    assert found_in(without_times(frames(mail + asked(run(polls, count))))) == FOUND


@pytest.mark.parametrize("outside", [RESOLVER, "198.51.100.1"])
def test_answers_alone_show_the_client_behind_a_forwarder(outside):
    packets = merged(*through_a_forwarder(upload(), HOST, outside))
    assert found_in([each for each in packets if each.source[1] == 53]) == FOUND


def test_a_tap_outside_the_forwarder_may_have_a_slower_clock():
    inside = asked(upload(), delay_s=0.03)
    outside = asked(upload(), client=RESOLVER, server="192.0.2.53", start=START - 0.5)
    assert found_in(merged(inside, outside)) == FOUND


@pytest.mark.parametrize("seed", range(20))
def test_random_orders_and_clocks_give_the_client_behind_a_forwarder(seed):
    packets = merged(*through_a_forwarder(run(QUICK["polls in TXT"], 60), HOST, RESOLVER))
    assert found_in(distortions.at_random(frames(packets), Random(seed))) == FOUND


@pytest.mark.parametrize("skew_us", [-(10**6), 10**6])
def test_skew_does_not_blame_a_forwarder_that_asks_from_another_address(skew_us):
    packets = merged(*through_a_forwarder(upload(), HOST, "198.51.100.1"))
    assert found_in(distortions.skewed(frames(packets), skew_us)) == FOUND
