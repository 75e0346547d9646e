import threading

from offpath.testing import Say
from tests.harness import Receiver, wait_until


def answer_to(stack, receiver):
    return stack.api.run_turn(stack.script(Say("Done."))[0], webhook_url=receiver.url)


def test_a_host_that_never_answers_fills_only_its_own_share_of_the_slots(stack, receiver):
    revived = threading.Event()
    with Receiver(lambda hook: revived.wait() and 204) as dead:
        try:
            for _ in range(8):
                answer_to(stack, dead)
            wait_until(lambda: len(dead.hooks) >= 3)

            turn = answer_to(stack, receiver)

            assert receiver.wait_for("turn.completed").json["data"]["id"] == turn["id"]
            pending = stack.api.read("/v1/deliveries", status="pending")["items"]
            waiting = [delivery for delivery in pending if delivery["subject_id"] != turn["id"]]
            assert [delivery["attempts"] for delivery in waiting] == [[]] * 8, "none had to time out first"
            assert len(dead.hooks) == 3
        finally:
            revived.set()
        wait_until(lambda: not stack.api.read("/v1/deliveries", status="pending")["items"])
        assert len(dead.hooks) == 8
