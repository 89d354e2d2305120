from fedscan.federation.turnstile import AT_ONCE, Turnstile

MEGABYTE = 2**20


def test_a_turn_is_freed_by_its_update_or_by_time_that_grows_with_its_size(monkeypatch):
    turnstile = Turnstile()
    monkeypatch.setattr("time.monotonic", lambda: 0)
    assert turnstile.admits("dies", MEGABYTE)
    assert all(turnstile.admits(f"slow-{number}", 500 * MEGABYTE) for number in range(AT_ONCE - 1))
    assert turnstile.admits("slow-0", 500 * MEGABYTE)  # It may not have heard the answer.
    assert not turnstile.admits("next", 500 * MEGABYTE)
    turnstile.end_turn("slow-0")
    assert turnstile.admits("next", 500 * MEGABYTE) and not turnstile.admits("last", MEGABYTE)
    monkeypatch.setattr("time.monotonic", lambda: 60)
    assert turnstile.admits("last", MEGABYTE) and not turnstile.admits("dies", MEGABYTE)
