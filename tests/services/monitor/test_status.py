from dohwatch.monitor.status import WARN_EVERY_S, InterfaceStatus, LossWarnings, Status


def status(dropped=0, connections=0, gaps=0):
    return Status(
        interfaces=[InterfaceStatus("eth0", "up", 10**6, dropped)], restarts=0, connections=connections,
        flawed={"gaps": gaps}, slices=0, skipped_slices=0, queued_slices=0, forgotten=0, capped_alerts=0,
        sinks=[], lists=[], broken_lists={}, save_failures=0,
    )  # fmt: skip


def test_a_loss_is_reported_at_once_and_then_summed_up(caplog):
    warnings = LossWarnings()
    for now, dropped in ((0, 0), (1, 5), (2, 500), (3, 1505), (1 + WARN_EVERY_S, 1505), (999, 1505)):
        warnings.check(status(dropped), now)
    assert [line.split(" on eth0")[0] for line in caplog.messages] == ["5 packets", "1,500 packets"]


def test_gaps_are_reported_only_when_they_are_common(caplog):
    warnings = LossWarnings()
    for now in range(1, 200):
        warnings.check(status(connections=100 * now, gaps=now), now)
    assert caplog.messages == []
    warnings.check(status(connections=20_100, gaps=399), 200)
    (message,) = caplog.messages
    assert "connections lacked packets; a mirror port may be losing some" in message
