import csv
import re
import signal

import pytest

from tests.harness import wait_until

from .steps import counts_reach, path
from .test_workbooks import book


@pytest.fixture
def offpath_batch(cluster):
    return lambda *arguments: cluster.offpath("batch", *arguments, env={"OFFPATH_URL": cluster.url})


def saved(file, column):
    with file.open(newline="") as text:
        return [row[column] for row in csv.DictReader(text)]


def test_a_failed_row_shows_in_the_summary_the_file_and_the_exit_code(offpath_batch, tmp_path, name):
    (tmp_path / "in.csv").write_text(f"name,failures\n{name},0\n{name},1\n")
    command = offpath_batch(tmp_path / "in.csv", "--tool", "flaky_once_only", "--out", tmp_path / "out.csv")
    assert command.wait() == 1
    assert "1 succeeded, 1 failed" in command.log and "1 failed with tool_exception" in command.log
    assert saved(tmp_path / "out.csv", "status") == ["succeeded", "failed"]


def test_a_bad_file_is_explained_and_saves_nothing(offpath_batch, tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,x\n")
    command = offpath_batch(tmp_path / "in.csv", "--tool", "add", "--out", tmp_path / "out.csv")
    assert command.wait() == 1
    assert 'line 2, column b: "x" is not a number' in command.log and "Traceback" not in command.log
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


def test_the_advice_for_an_ambiguous_file_can_be_typed_as_it_stands(offpath_batch, tmp_path):
    (tmp_path / "in.csv").write_text("a;b\n1.000;2\n")
    arguments = (tmp_path / "in.csv", "--tool", "add", "--out", tmp_path / "out.csv")
    refused = offpath_batch(*arguments)
    assert refused.wait() == 1 and "--on-invalid=skip" in refused.log
    assert offpath_batch(*arguments, re.search(r"--decimal=comma", refused.log)[0]).wait() == 0
    assert [float(result) for result in saved(tmp_path / "out.csv", "result")] == [1002]


def test_a_total_runs_nothing_until_the_advice_is_followed(cluster, offpath_batch, tmp_path, name):
    (tmp_path / "in.csv").write_text(f"name,failures\n{name},0\nTotal,0\n")
    arguments = (tmp_path / "in.csv", "--tool", "flaky_asking", "--out", tmp_path / "out.csv")
    refused = offpath_batch(*arguments)
    assert refused.wait() == 1 and 'line 3: "Total" looks like a total' in refused.log
    assert cluster.ledger(name) == []
    assert offpath_batch(*arguments, re.search(r"--suspect-rows=skip", refused.log)[0]).wait() == 0
    assert saved(tmp_path / "out.csv", "name") == [name]


@pytest.mark.parametrize(
    ("file", "content", "flags"),
    [
        ("in.xlsx", book(Notes=[["x"]], Sums=[["a", "b", "note"], [1250, 2, 1.5]]), ["--sheet", "Sums"]),
        ("in.txt", "a\tb\r\n1250\t2\r\n".encode("utf-16"), []),
        ("in.copy", b"1250\t2\t\\N\n", ["--columns", "a,b,note", "--dialect", "postgres", "--nulls", "empty"]),
        ("in.json", b'[{"a": 1250, "b": 2}]', []),
        ("in.jsonl", b'{"a": 1250, "b": 2}\n', []),
    ],
    ids=["workbook", "unicode text", "copy", "array", "flat lines"],
)
def test_each_kind_of_file_runs(offpath_batch, tmp_path, file, content, flags):
    (tmp_path / file).write_bytes(content)
    command = offpath_batch(tmp_path / file, "--tool", "add", "--out", tmp_path / "out.csv", *flags)
    assert command.wait() == 0, command.log
    assert [float(result) for result in saved(tmp_path / "out.csv", "result")] == [1252]


def test_attaching_to_an_unknown_batch_names_it(offpath_batch):
    command = offpath_batch("--attach", "batch_unknown")
    assert command.wait() == 1 and "has no batch batch_unknown" in command.log


def test_ctrl_c_leaves_the_batch_running_and_says_how_to_attach(cluster, offpath_batch, tmp_path, name):
    (tmp_path / "in.csv").write_text(f"gate\n{name}\n")
    command = offpath_batch(tmp_path / "in.csv", "--tool", "hold", "--out", tmp_path / "out.csv")
    batch_id = wait_until(lambda: re.search(r"batch_[0-9a-f]+", command.log))[0]
    command.signal(signal.SIGINT)
    assert command.wait() == 130
    counts_reach(cluster.api, {"id": batch_id}, running=1)
    cluster.open_gate(name)
    assert offpath_batch(*re.search(r"attach again: offpath batch (.+)", command.log)[1].split()).wait() == 0
    assert saved(tmp_path / "out.csv", "result") == [name]


def test_the_hint_about_concurrency_can_be_followed_while_the_batch_runs(cluster, offpath_batch, tmp_path, name):
    (tmp_path / "in.csv").write_text("gate\n" + f"{name}\n" * 20)
    first = offpath_batch(tmp_path / "in.csv", "--tool", "hold", "--concurrency", 3)
    hint = wait_until(lambda: re.search(r"Held to 3 calls.*offpath batch (--attach (\S+) .+)\n", first.log))
    second = offpath_batch(*hint[1].split())
    assert counts_reach(cluster.api, {"id": hint[2]}, running=12, queued=8)["concurrency"] == 12
    cluster.open_gate(name)
    assert (first.wait(), second.wait(), cluster.ledger(name).count("start")) == (0, 0, 20)


def test_the_concurrency_is_not_blamed_when_every_thread_is_busy_too(cluster, offpath_batch, tmp_path, name):
    (tmp_path / "in.csv").write_text("gate\n" + f"{name}\n" * 50)
    command = offpath_batch(tmp_path / "in.csv", "--tool", "hold_thread")
    wait_until(lambda: "OFFPATH_THREAD_SLOTS" in command.log)
    batch = counts_reach(cluster.api, {"id": re.search(r"batch_[0-9a-f]+", command.log)[0]}, running=32, queued=18)
    assert batch["limited_by"] == "workers"
    assert cluster.api.post(path(batch, "resume"), json={"concurrency": 0}).status_code == 422
    cluster.open_gate(name)
    assert command.wait() == 0 and "--concurrency" not in command.log
