from hypothesis import given, settings
from hypothesis import strategies as st

from offpath.workers.processes.messages import Done, Receiver, frame


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary(max_size=300)), st.lists(st.integers(1, 200), min_size=1))
def test_messages_arrive_whole_and_in_order_wherever_the_stream_is_cut(answers, sizes):
    sent, received = [Done(slot, answer) for slot, answer in enumerate(answers)], []
    stream, receiver = b"".join(map(frame, sent)), Receiver(received.append)
    while stream:
        size = sizes[len(stream) % len(sizes)]
        receiver.data_received(stream[:size])
        stream = stream[size:]
    assert received == sent
