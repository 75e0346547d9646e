from offpath.webhooks.schedule import next_delay

DAY = 86400


def test_attempts_come_at_once_then_further_apart_for_three_days():
    delays = [next_delay(made, None) for made in range(10)]
    assert delays[0] == 0 and 5 <= delays[1] <= 5.5 and 300 <= delays[2] <= 330
    assert delays == sorted(delays)
    assert 3 * DAY <= sum(delays) <= 3.5 * DAY
    assert next_delay(10, None) is None and next_delay(10, 1) is None


def test_deliveries_that_failed_together_spread_out():
    assert len({next_delay(1, None) for _ in range(20)}) > 1


def test_retry_after_lengthens_a_wait_up_to_a_day_and_never_shortens_it():
    assert 60 <= next_delay(1, 60) <= 66
    assert DAY <= next_delay(1, 1e11) <= 1.1 * DAY
    assert next_delay(2, 1) >= 300
