import pytest


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "other.example.com"}, "host_refused"),
        ({"Host": "127.0.0.1.example.com"}, "host_refused"),
        ({"Host": 'localhost"'}, "invalid_host"),
        ({"Origin": "https://other.example.com"}, "origin_refused"),
        ({"Origin": "http://127.0.0.1:1"}, "origin_refused"),
        ({"Origin": "null"}, "origin_refused"),
    ],
)
def test_a_web_page_cannot_drive_a_keyless_api(api, headers, code):
    assert api.post("/v1/turns", json={"message": "Hi"}, headers=headers).json()["code"] == code
    assert api.get("/v1/turns", headers=headers).json()["code"] == code


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1:8000", "[::1]:8000"])
def test_its_own_page_can(api, host):
    assert api.get("/v1/turns", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_a_keyless_api_will_not_listen_on_the_network(cluster):
    process = cluster.offpath("api", "--host", "0.0.0.0")
    assert process.wait() == 1
    assert "OFFPATH_API_KEYS" in process.log
