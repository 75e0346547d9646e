"""The steps that tests of batches take over HTTP."""

import csv
import io
import json

from tests.harness import wait_until


def post_calls(api, tool, arguments, headers=None, **options):
    calls = [{"tool": tool, "arguments": each} for each in arguments]
    return api.post("/v1/batches", json={"calls": calls, **options}, headers=headers)


def post_file(api, content, media_type="text/csv", **query):
    return api.post("/v1/batches", content=content, params=query, headers={"Content-Type": media_type})


def accepted(response):
    assert response.status_code == 202, response.text
    return response.json()


def start(api, tool, arguments, **options):
    return accepted(post_calls(api, tool, arguments, **options))


def path(batch, *rest):
    return "/".join(["/v1/batches", batch["id"], *rest])


def counts(batch):
    return {status: count for status, count in batch["counts"].items() if count}


def batch_when(api, batch, condition):
    def check():
        latest = api.read(path(batch))
        assert condition(latest) or not latest["ended_at"], f"the batch ended first: {latest}"
        return condition(latest) and latest

    return wait_until(check, f"a change in {batch['id']}")


def ended(api, batch):
    return batch_when(api, batch, lambda batch: batch["ended_at"])


def counts_reach(api, batch, **expected):
    return batch_when(api, batch, lambda batch: counts(batch) == expected)


def control(api, batch, action, **body):
    response = api.post(path(batch, action), json=body)
    assert response.status_code == 200, response.text
    return response.json()


def results(api, batch, **query):
    response = api.get(path(batch, "results"), params=query)
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.content.splitlines()]


def table(api, batch, **query):
    response = api.get(path(batch, "results"), params={"format": "csv", **query})
    assert response.status_code == 200, response.text
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))
