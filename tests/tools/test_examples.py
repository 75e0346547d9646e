from email import message_from_bytes, policy

import pytest

from offpath import Context
from offpath.tools import examples
from tests.toolkit.support import Bench, rejection, result_of


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFPATH_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(examples, "SECONDS_PER_MONTH", 0)
    return Bench(tools=["offpath.tools.examples"])


def test_an_order_is_shown_only_to_its_owner(bench):
    def find(order_id, **variables):
        return bench.once("find_order", {"order_id": order_id}, Context(vars=variables))

    order = result_of(find(4821, user_id="demo"))
    assert (order["status"], order["total"]) == ("shipped", "57.40")
    assert find(4821, user_id="other").error["message"] == "This user has no order 4821."
    assert find(1, user_id="other").error["message"] == "This user has no order 1."
    assert "Nobody is signed in" in find(4821).error["message"]
    assert bench.toolbox.tools["find_order"].grounded({"order_id": 4821}) == [("order_id", 4821)]


def test_a_product_is_found_by_a_word_or_its_sku(bench):
    def check(product):
        return bench.once("check_product", {"product": product})

    assert [result_of(check(product))["stock"] for product in ("Kettles", "lmp-210")] == [14, 0]
    assert check("lamp").error["message"] == "Several products match: Desk lamp, Floor lamp."
    assert check("sofa").error["message"].startswith("No product matches. The shop sells: Electric kettle")


def test_a_light_keeps_its_colour_and_refuses_what_it_cannot_do(bench):
    bench.once("set_light", {"room": "office", "colour": "blue"})
    light = result_of(bench.once("set_light", {"room": "office", "brightness": 0}))
    assert light == {"room": "office", "on": False, "colour": "blue", "brightness": 0}
    problems = rejection(bench.toolbox.tools["set_light"], {"room": "../x", "brightness": 101}).problems
    assert [place for place, _ in problems] == ["room", "brightness"]


def test_the_report_shows_progress_and_leaves_out_cancelled_orders(bench):
    reports = []
    report = result_of(bench.once("sales_report", {"months": 2}, Context(on_progress=reports.append)))
    assert report["revenue_by_month"] == {"2026-11": "89.00", "2026-12": "131.40"}
    assert (report["total"], report["best_seller"]) == ("220.40", "Stoneware mug")
    assert reports == ["Adding up 2026-11 (1 of 2)", "Adding up 2026-12 (2 of 2)"]


@pytest.mark.parametrize("subject", ["Hi\r\nBcc: eve@example.com", "=?utf-8?q?Hi=0ABcc:_eve@example.com?="])
def test_an_email_needs_approval_and_its_subject_adds_no_header(bench, tmp_path, subject):
    arguments = {"to": "bob@example.com", "subject": subject, "body": "Grüße"}
    assert bench.toolbox.tools["send_email"].needs_approval(arguments, Context())
    sent = result_of(bench.once("send_email", arguments))
    message = message_from_bytes((tmp_path / sent["file"]).read_bytes(), policy=policy.default)
    assert (message["To"], message["Bcc"], message.get_content()) == ("bob@example.com", None, "Grüße\n")
