import time

PATIENCE = 45  # Only a failing test waits this long.


def wait_until(condition, what=None, timeout=PATIENCE):
    """Return the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
