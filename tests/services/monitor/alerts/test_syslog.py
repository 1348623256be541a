import json
import shutil
import socket

import pytest

from dohwatch.monitor.alerts.records import json_line
from dohwatch.monitor.alerts.sinks import Undelivered
from dohwatch.monitor.alerts.syslog import Syslog, syslog_message
from dohwatch_common.errors import InputError
from harness.processes import Process, free_port, wait_for
from tests.services.monitor.alerts.samples import alert, counts, settled

HOSTILE = 'a\n<0>1 - - forged - - -\0\x1b[2J\x7f"]\u2028'
RSYSLOG = """
module(load="imtcp") module(load="imudp") module(load="imuxsock" SysSock.Use="off")
input(type="imtcp" address="127.0.0.1" port="{port}")
input(type="imudp" address="127.0.0.1" port="{port}")
input(type="imuxsock" socket="{folder}/log" UseSpecialParser="off" ParseHostname="on")
template(name="parts" type="string" string="%pri-text% %hostname% %app-name% %msgid% %msg%\\n")
action(type="omfile" file="{folder}/messages" template="parts")
"""


def test_a_message_is_one_line_of_ascii_whatever_the_names():
    hostile = alert("tunnel", sni=HOSTILE) | {"sensor": "my host\n"}
    message = syslog_message(hostile).decode("ascii")
    *header, text = message.split(" ", 7)
    assert header == ["<26>1", "2023-11-14T22:13:20.250000+00:00", "my?host?", "dohwatch", "-", "new", "-"]
    assert (message.isprintable(), json.loads(text)["sni"]) == (True, HOSTILE)


@pytest.mark.skipif(not shutil.which("rsyslogd"), reason="needs rsyslogd, from Debian's rsyslog")
@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "udp://localhost:{port}", "{folder}/log"])
def test_rsyslog_gets_the_alerts_that_waited_for_it(delivering, tmp_path, caplog, address):
    places = {"port": free_port(), "folder": tmp_path}
    (tmp_path / "rsyslog.conf").write_text(RSYSLOG.format(**places))
    (tmp_path / "messages").touch()
    alerts = [
        alert("tunnel", sni=HOSTILE),
        alert(),
        alert(listed=True),
        alert("tunnel") | {"event": "retracted"},
    ]
    delivery = delivering(syslog=address.format(**places))
    delivery.send(alerts)
    wait_for(lambda: "alerts wait" in caplog.text, "a warning", 30)
    assert counts(delivery, "syslog") == (0, 0, 4)

    def received():
        return [
            line.split(" ", 4)
            for line in (tmp_path / "messages").read_text().splitlines()
            if "sensor-1" in line
        ]

    with Process("rsyslogd", "-n", "-f", tmp_path / "rsyslog.conf", "-i", "NONE") as server:
        server.until(lambda: len(received()) >= len(alerts))
        settled(delivery)
    assert [line[:4] for line in received()] == [
        [f"daemon.{level}", "sensor-1", "dohwatch", each["event"]]
        for level, each in zip(("crit", "warning", "notice", "notice"), alerts, strict=True)
    ]
    assert [json.loads(line[4]) for line in received()] == [json.loads(json_line(each)) for each in alerts]


def test_a_tcp_server_that_dies_without_reading_has_not_taken_the_alert(delivering):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        delivery = delivering(syslog=f"tcp://127.0.0.1:{listener.getsockname()[1]}")
        delivery.send([alert()])
        with listener.accept()[0] as first:
            first.recv(1, socket.MSG_PEEK)
        with listener.accept()[0] as second, second.makefile("rb") as stream:
            assert counts(delivery, "syslog") == (0, 0, 1)
            length, message = stream.read().split(b" ", 1)
        settled(delivery)
    assert (int(length), message) == (len(message), syslog_message(alert()))


def test_a_socket_path_that_is_too_long_is_a_failure_like_any_other(tmp_path):
    with pytest.raises(Undelivered, match="too long"):
        Syslog(str(tmp_path / ("x" * 200)))(b"")


@pytest.mark.parametrize(
    "address",
    [
        "localhost",
        "tls://localhost",
        "udp://",
        "tcp://localhost:0",
        "tcp://localhost:99999",
        "udp://[::1",
        "log",
    ],
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(InputError, match="give udp://HOST"):
        Syslog(address)
