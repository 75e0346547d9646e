"""Ways in which an asyncio pool inside Celery is known to go wrong, other than through a fault of Redis's."""

from .support import send_calls


def test_a_tool_can_hand_its_standard_error_to_a_subprocess(stack):
    [call] = stack.api.ended(send_calls(stack, ("start_subprocess", {})))["calls"]

    assert (call["status"], call["result"]) == ("succeeded", 0)


def test_a_tool_sees_the_context_that_celerys_signal_handlers_set(stack):
    calls = stack.api.ended(send_calls(stack, *[("name_task", {})] * 3))["calls"]

    assert [call["result"] for call in calls] == [[call["id"], call["id"]] for call in calls]
