"""The `offpath` command. Each command imports what it needs when it runs, so that --help is quick."""

import sys

import typer

from offpath.errors import SetupError

from . import roles

app = typer.Typer(
    help="Runs the function calls a model asks for, off the request path.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # A plain traceback shows no locals, which may hold keys.
)
app.command(rich_help_panel="Run one role")(roles.api)
app.command(rich_help_panel="Run one role")(roles.worker)


def main() -> None:
    try:
        app(prog_name="offpath")
    except SetupError as error:
        print(f"offpath: {error}", file=sys.stderr)
        sys.exit(1)
