"""What cannot start says why, in a line or two, and leaves nothing running."""

import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from offpath.cli.misspelt_settings import warnings_for
from offpath.errors import SetupError
from offpath.stack.redis_server import server_command

from .support import Command, Up, clean_env


def refusal(command):
    with command:
        assert command.wait() == 1, command.log
    assert not command.left_behind()
    assert command.log.startswith("offpath: ") and command.log.count("offpath: ") == 1, command.log
    assert len(command.log.splitlines()) <= 3, command.log
    return command.log


@pytest.fixture
def held_port():
    """Bound but not listening: nobody else can take it, and a connection to it is refused."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_a_taken_port(tmp_path, model, held_port):
    message = refusal(Command(tmp_path, "up", "--port", held_port, "--no-flower", env=model.env()))
    assert f"port {held_port}" in message and "--port" in message


def test_up_without_a_key_does_not_fall_back_to_the_stand_in(tmp_path):
    assert "GEMINI_API_KEY" in refusal(Up(tmp_path, "--no-flower"))


def test_an_unreachable_redis_is_named_without_its_password(tmp_path, model, held_port):
    env = model.env() | {"OFFPATH_REDIS_URL": f"redis://:hunter2@127.0.0.1:{held_port}"}
    message = refusal(Up(tmp_path, "--no-flower", env=env))
    assert "Cannot reach Redis" in message and str(held_port) in message and "hunter2" not in message


def test_a_tools_file_that_fails_to_import(tmp_path, model):
    (tmp_path / "tools.py").write_text("\nimport no_such_package\n")
    message = refusal(Up(tmp_path, "--tools", "tools.py", "--no-flower", env=model.env()))
    assert "tools.py" in message and "no_such_package" in message


def test_a_keyless_api_stays_off_the_network(tmp_path, model):
    assert "OFFPATH_API_KEYS" in refusal(Up(tmp_path, "--host", "0.0.0.0", "--no-flower", env=model.env()))


def test_a_stack_with_no_worker_for_turns(tmp_path, model):
    assert "Add default to --queues" in refusal(Up(tmp_path, "--queues", "gpu", "--no-flower", env=model.env()))


def test_a_role_alone_needs_a_redis(tmp_path):
    assert "OFFPATH_REDIS_URL" in refusal(Command(tmp_path, "worker"))


def test_chat_with_no_stack(tmp_path, held_port):
    message = refusal(Command(tmp_path, "chat", env={"OFFPATH_URL": f"http://127.0.0.1:{held_port}"}))
    assert "Cannot reach" in message and "offpath up" in message


def test_a_misspelt_setting_is_named_once_without_its_value(tmp_path):
    with Up(tmp_path, "--no-flower", env={"OFFPATH_REDIS_URI": "redis://:hunter2@127.0.0.1"}) as command:
        command.wait()
    assert command.log.count("Did you mean OFFPATH_REDIS_URL?") == 1 and "hunter2" not in command.log


def test_real_settings_and_the_variables_of_other_programs_draw_no_warning():
    assert not list(warnings_for(["OFFPATH_API_KEY", "OFFPATH_PORT", "OFFPATH_SERVICE_HOST", "OFFPATH_REDIS_PORT"]))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["batch", "--attach", "batch_1", "--out", "out.xlsx"], "End --out in .csv"),
        (["batch", "--attach", "batch_1", "--out", "out.jsonl", "--fields", "price"], "leave --fields out"),
        (["batch", "--attach", "batch_1", "--retry", "--max-failures", "3"], "Leave out --max-failures"),
        (["chat", "--vars", "user_id=7"], "must be a JSON object, such as"),
    ],
)
def test_an_option_that_cannot_do_what_it_says(tmp_path, held_port, arguments, advice):
    assert advice in refusal(Command(tmp_path, *arguments, env={"OFFPATH_URL": f"http://127.0.0.1:{held_port}"}))


def test_the_version_is_the_installed_one():
    shown = subprocess.check_output([sys.executable, "-m", "offpath", "--version"], env=clean_env(), text=True)
    assert shown.split() == ["offpath", version("offpath")]


def test_a_data_folder_that_is_a_file(tmp_path):
    (tmp_path / "data").touch()
    with pytest.raises(SetupError, match="OFFPATH_DATA_DIR"):
        server_command(tmp_path / "data")


def test_help_lists_the_commands_without_importing_what_they_need():
    argv = [sys.executable, "-X", "importtime", "-m", "offpath", "--help"]
    shown = subprocess.run(argv, env=clean_env(), capture_output=True, text=True, check=True)
    assert {"demo", "up", "api", "worker", "flower", "chat", "batch", "listen"} <= set(shown.stdout.split())
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"aiohttp", "celery", "fastapi", "google.genai", "pydantic", "redis"}
