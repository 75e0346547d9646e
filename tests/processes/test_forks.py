import signal

from .support import run_call


def test_a_forked_copy_ends_with_the_tools_code_and_never_goes_on_to_run_other_calls(stack):
    assert run_call(stack, "fork_and_exit")["result"] == 7


def test_a_process_that_a_tool_forks_can_be_terminated_from_its_first_moment(stack):
    assert run_call(stack, "terminate_at_once")["result"] == [-signal.SIGTERM] * 20
