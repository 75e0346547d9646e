import pytest


@pytest.mark.parametrize("path", ["/", "/console/main.js", "/console/theme.css", "/console/icon.svg"])
def test_every_file_forbids_foreign_code_and_framing(api, path):
    response = api.get(path)

    policy = response.headers["content-security-policy"]
    assert (response.status_code, response.headers["x-content-type-options"]) == (200, "nosniff")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))


@pytest.mark.parametrize("name", ["missing.js", "%2e%2e", "..%2fapp.py", "app.py"])
def test_only_the_consoles_own_files_are_served(api, name):
    assert api.get(f"/console/{name}").status_code == 404


def test_a_missing_file_is_told_apart_from_a_missing_route(api):
    file, route = api.get("/console/missing.js").json(), api.get("/v1/missing").json()

    assert (file["code"], file["detail"]) == ("not_found", "The console has no such file.")
    assert route["code"] == "not_found"
    assert "no such route" in route["detail"]
