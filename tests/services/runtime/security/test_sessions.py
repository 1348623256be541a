from dohwatch.runtime.security.sessions import MAX_SESSIONS, SESSION_S, Sessions


def test_a_session_ends_when_its_time_is_up():
    sessions = Sessions()
    token = sessions.begin(100)
    assert [sessions.holds(token, 100 + later) for later in (0, SESSION_S - 1, SESSION_S)] == [
        True,
        True,
        False,
    ]
    assert not sessions.holds("", 100)
    assert not Sessions().holds(token, 100)


def test_the_oldest_session_makes_room():
    sessions = Sessions()
    oldest, *others = (sessions.begin(0) for _ in range(MAX_SESSIONS + 1))
    assert not sessions.holds(oldest, 0)
    assert all(sessions.holds(token, 0) for token in others)
