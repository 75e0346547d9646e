"""Bodies recorded from the real service, found through OFFPATH_TEST_DATA."""

import csv
import json
import os
from pathlib import Path

import pytest

from offpath.testing import Raw, Say

from .support import results, user

pytestmark = pytest.mark.skipif(not os.environ.get("OFFPATH_TEST_DATA"), reason="OFFPATH_TEST_DATA is not set")

# By each file's number: the text, the calls' names, why it is cut off, and the tokens written.
REPLIES = {
    1: ("", ["lookup_refund_policy"], None, 65),
    2: ("A-4417: refund allowed", [], None, 93),
    3: ("", ["generate_topic"] * 3, None, 220),
    4: ("", ["add", "subtract"], None, 137),
    5: ("", ["get_user_country"], None, 81),
    6: ('{\n  "city": "Mexico City",\n  "country": "Mexico"\n} ', [], None, 51),
    7: ("", ["lookup_harbor_label", "lookup_orchard_label"], None, 26),
    9: ("", ["list_files"], None, 145),
    10: ("The capital of France is", [], "max_tokens", 5),
    18: ("", ["now"], None, 509),
    19: ("", ["now"], None, 174),
    20: ("The sum of [1, 2,3] is", ["sum", "sum"], None, 0),
    21: ("", ["current_time"], None, 0),
    22: ("", ["functionName"], None, 4176),
    27: ("".join(f"text{number}" for number in range(1, 9)), [], "recitation", 261),
}
# The code, whether to retry, after how long, and whether the input is at fault.
ERRORS = {
    11: ("empty_reply", False, None, False),
    12: ("blocked", False, None, False),
    13: ("blocked", False, None, True),
    14: ("model_auth", False, None, False),
    15: ("input_too_long", False, None, True),
    16: ("model_not_found", False, None, False),
    17: ("model_rate_limited", True, 48, False),
    23: ("blocked", False, None, True),
    24: ("blocked", False, None, True),
    25: ("empty_reply", True, None, False),
    26: ("empty_reply", True, None, False),
    28: ("model_unavailable", True, None, False),
    29: ("model_auth", False, None, False),
}


@pytest.fixture(scope="module")
def recordings():
    folder = Path(os.environ["OFFPATH_TEST_DATA"], "gemini-replies")
    rows = csv.DictReader((folder / "index.tsv").read_text().splitlines(), delimiter="\t")
    return {int(row["file"][:2]): (folder / row["file"], int(row["http_status"])) for row in rows}


@pytest.fixture
def replay(connect, stand_in, recordings, number):
    path, status = recordings[number]
    stand_in.default = Raw(path.read_bytes(), status)
    return connect(streamed=path.suffix == ".sse")


def test_every_recording_has_an_expected_outcome(recordings):
    assert recordings.keys() == REPLIES.keys() | ERRORS.keys()


@pytest.mark.parametrize("number", REPLIES)
def test_a_recorded_reply_is_read(replay, number):
    reply = replay.step()
    names = [call["name"] for call in reply.entry["calls"]]
    assert (reply.entry["text"], names, reply.cut_off, reply.usage.output_tokens) == REPLIES[number]
    assert "".join(replay.heard) == (reply.entry["text"] if replay.streamed else "")


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 6, 9, 18, 19])
def test_a_recorded_signature_goes_back(replay, stand_in):
    recorded = stand_in.default.body.decode()
    entry = replay.step().entry
    stand_in.default = Say("Done.")
    replay.step(user("Hi"), entry, results(*range(len(entry["calls"]))) if entry["calls"] else user("Thanks"))
    parts = stand_in.requests[-1].body["contents"][1]["parts"]
    [signature] = [part["thoughtSignature"] for part in parts if "thoughtSignature" in part]
    assert json.dumps(signature) in recorded


@pytest.mark.parametrize("number", ERRORS)
def test_a_recorded_failure_gets_its_code(replay, number):
    error = replay.failure()
    assert (error.code, error.retryable, error.retry_after, error.input_at_fault) == ERRORS[number]
