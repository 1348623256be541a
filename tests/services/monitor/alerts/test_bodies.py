import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dohwatch.monitor.alerts.bodies import Template, defanged, default_body
from dohwatch_common.errors import InputError
from tests.services.monitor.alerts.receiver import receiver
from tests.services.monitor.alerts.samples import alert, settled

HOSTILE = '","x":"<!channel><users/all>@everyone[a](https://evil.example)*_`~:smile:${id}\n\u202e'
NAMES = ("sni", "target", "domain", "looked_up", "reason")


@pytest.fixture
def template(tmp_path):
    def written(text):
        (tmp_path / "body.json").write_text(text)
        return Template(str(tmp_path / "body.json"))

    return written


def test_the_default_body_has_the_exact_alert_and_a_harmless_sentence():
    body = json.loads(
        default_body(alert(sni="<!channel>", reason="DNSCrypt to <!here>.x", server_ip="fd00::1"))
    )
    assert body["text"] == (
        "Encrypted DNS to a resolver on no list: 10.0.0.1 to [fd00::1]:443; DNSCrypt to %3C%21here%3E[.]x"
    )
    assert body["sni"] == "<!channel>"


def test_values_go_into_strings_and_all_else_stays(template):
    body = template(
        '{"a": ["${client_ip} to ${server}", "${name}", 5, null], "$b": "$5 ${p_dns} ${vlan} ${alpn}"}'
    )
    assert json.loads(body(alert())) == {
        "a": ["10.0.0.1 to 192.0.2.1:443", "a[.]example", 5, None],
        "$b": "$5 0.99 none h2",
    }


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("81 queries, 9.5 kB (40%): a tunnel's. More", "81 queries, 9.5 kB (40%): a tunnel's. More"),
        ("dns.google:443", "dns[.]google:443"),
        ("192.0.2.1", "192[.]0[.]2[.]1"),
        ("<@a.b>", "%3C%40a[.]b%3E"),
        ("http://host/", "http%3A//host/"),
        ("a.(b)", "a.(b)"),
    ],
)
def test_sentences_stay_readable_and_names_are_defanged(text, shown):
    assert defanged(text) == shown


@given(st.text(HOSTILE + " 1.") | st.text())
def test_no_text_can_hold_markup_or_a_link(text):
    shown = defanged(text)
    assert shown.isprintable()
    assert not re.search(r"[<>@#&*_`~|\\${}\"]|\]\(|:/|:\w+:|\.[A-Za-z]", shown)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("slack", {"text", "blocks"}),
        ("teams", {"type", "attachments"}),
        ("discord", {"content", "allowed_mentions"}),
        ("google-chat", {"text"}),
    ],
)
def test_a_chat_service_gets_its_own_body_in_which_names_do_nothing(delivering, name, keys):
    with receiver() as server:
        delivery = delivering(webhook=server.url, webhook_template=name)
        delivery.send([alert("tunnel", **dict.fromkeys(NAMES, HOSTILE * 50))])
        settled(delivery)
    (body,) = server.bodies
    text = json.dumps(body)
    assert body.keys() == keys
    assert all(words in text for words in ("Tunnel in encrypted DNS", "10.0.0.1", "evil[.]example"))
    assert not re.search(r"[<@]|https:|:smile|\$\{", text)
    assert len(text) < 2000  # Discord's limit, the lowest


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": ["${clientip}"]}', "no field 'clientip'; did you mean client_ip"),
        ('{"a": "${sni.__class__}"}', "no field"),
        ('{"a": ${sni}}', "inside a string"),
        ('{"${sni}": 1}', "only values"),
        ('{"a": "${sni"}', "has no }"),
        ("[" * 5000 + "]" * 5000, "must be JSON"),
        (" " * 70_000, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_template_is_refused_at_the_start(template, text, words):
    with pytest.raises(InputError, match=words):
        template(text)


def test_a_template_must_exist_and_have_a_webhook(delivering):
    with pytest.raises(InputError, match="one of discord, google-chat, slack, teams"):
        Template("slak")
    with pytest.raises(InputError, match="needs a webhook"):
        delivering(webhook_template="slack")
