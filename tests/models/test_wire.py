import random

from offpath.models.wire import GENERATION_BYTES, Piece, PieceCache
from offpath.net.sse import EventParser


def test_a_stream_gives_the_same_events_wherever_it_is_cut():
    stream = (
        'data: {"a":"é\u2028"}\r\n\r\n: ping\n\nevent: x\ndata:{"b":2}\n\ndata: [DONE]\n\n{\n "error": 1\n}'.encode()
    )
    chance = random.Random(0)
    for _ in range(300):
        cuts = [0, *sorted(chance.sample(range(len(stream)), chance.randrange(20))), len(stream)]
        parser = EventParser()
        found = [event for index in range(1, len(cuts)) for event in parser.feed(stream[cuts[index - 1] : cuts[index]])]
        payloads = [event.data for event in found + parser.close()]
        assert payloads == ['{"a":"é\u2028"}'.encode(), b'{"b":2}', b'{ "error": 1}']


def test_pieces_in_use_are_made_once_and_the_rest_are_forgotten():
    cache, made = PieceCache(), []

    def make(name, size=GENERATION_BYTES // 20):
        made.append(name)
        return Piece(bytes(size))

    for number in range(50):
        cache.get(make, "in use")
        cache.get(make, f"passing {number}")
    for _ in range(2):
        cache.get(make, "passing 0")
        cache.get(make, "huge", GENERATION_BYTES)
    assert [made.count(name) for name in ("in use", "passing 0", "huge")] == [1, 2, 2]
