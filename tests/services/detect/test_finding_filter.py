from ipaddress import ip_network
from urllib.parse import parse_qsl

import pytest

from dohwatch.detect.finding_filter import FindingFilter, parse_filter
from dohwatch_common.errors import InputError

NOON, COMMUNITY_ID = 1_700_049_600, "1:LQU9qZlK+B5F3KDmev6m5PMibrg="


def parsed(query):
    return parse_filter(parse_qsl(query, keep_blank_values=True))


@pytest.mark.parametrize(
    "text", ["1700049600", "2023-11-15T12:00:00Z", "2023-11-15 12:00", "2023-11-15T13:00:00+01:00"]
)
def test_a_time_is_iso_or_seconds(text):
    assert parsed(f"since={text}").since == NOON


def test_until_a_date_includes_that_day():
    wanted = parsed("since=2023-11-15&until=2023-11-15")
    assert (wanted.since, wanted.until) == pytest.approx((NOON - 43_200, NOON + 43_200), abs=0.001)


def test_a_filter_survives_a_url():
    assert parsed("host=&since=&until=&status=") == FindingFilter()
    wanted = parsed(
        f"host=fd00::/8&status=Open,false&status=open&community_id={COMMUNITY_ID}&limit=5&since=9.5"
    )
    assert wanted == FindingFilter(ip_network("fd00::/8"), 9.5, None, ("open", "false"), COMMUNITY_ID, 5)
    assert parse_filter(wanted.parameters().items()) == wanted


@pytest.mark.parametrize(
    "query",
    [
        *("host=10.0.0", "host=10.0.0.1/8", "host=::1&host=::2", "status=closed", "community_id=1:x"),
        *("since=yesterday", "since=nan", "since=1700049600000", "since=9&until=8", "until=01/02/2024"),
        *("limit=0", "limit=-1", "limit=1e3"),
    ],
)
def test_a_bad_value_is_refused_by_its_name(query):
    with pytest.raises(InputError, match=f"^{query.partition('=')[0]}: "):
        parsed(query)


def test_a_misspelt_filter_does_not_select_everything():
    with pytest.raises(InputError, match="no filter 'hots'"):
        parsed("hots=10.0.0.1")
