import pytest
from playwright.sync_api import expect

from offpath.testing import demo_rules
from tests.harness import Api

from .conftest import Console

pytestmark = pytest.mark.needs("chromium|google-chrome")

FLOWER_URL = "https://flower.example/offpath"


def test_a_key_is_asked_for_and_then_every_suggested_message_works(page, start_cluster):
    cluster = start_cluster(tools=["offpath.tools.examples"], api_keys="shop:sesame", flower_url=FLOWER_URL)
    cluster.model.default = demo_rules.reply
    with Api(cluster.url) as stranger:
        assert stranger.get("/v1/stack").status_code == 401
    console = Console(page, cluster.url).open()

    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That key was refused.")).to_be_visible()
    page.get_by_label("API key").fill(" sesame ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Flower")).to_have_attribute("href", FLOWER_URL)

    page.reload()
    for number, tool in enumerate(["find_order", "set_light", "sales_report", "send_email"]):
        page.locator("#suggestions button").nth(number).click()
        if tool == "send_email":
            console.press("Approve")
        expect(console.entry(tool).locator(".badge")).to_have_text("succeeded")

    console.press("Forget key")
    expect(page.get_by_label("API key")).to_be_focused()
    expect(page.locator(".exchange")).to_have_count(0)
