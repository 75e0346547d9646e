import os
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from .machine import Conversations

EXAMPLES = int(os.environ.get("OFFPATH_TEST_EXAMPLES", 60))
SITUATIONS = (
    "approve", "edit", "deny", "result", "conflict", "expired", "cancelled", "interrupted", "worker_lost",
    "turn_timeout", "late outcome", "back in line", "merged", "trimmed", "conversation_busy", "superseded",
    "taken at a finish", "held back", "resumed", "resumed after calls", "conversation_moved_on", "input_refused",
)  # fmt: skip


def test_in_any_order_every_call_ends_once_nothing_leaks_and_both_providers_accept_the_history(
    server, stand_in, connect
):
    adapters, reached = [connect("gemini"), connect("openai")], Counter()

    run_state_machine_as_test(
        lambda: Conversations(server, stand_in, adapters, reached),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=80,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )

    assert [situation for situation in SITUATIONS if not reached[situation]] == []
