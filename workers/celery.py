"""The app for Celery's own command line: `celery -A offpath.workers inspect active`."""

import click

from offpath.settings import load_settings

from .celery_parts.app import make_app

# These would do none of Offpath's work, and would take or purge the tasks of another app on the same database.
_REFUSED = ("worker", "multi", "beat", "call", "purge", "migrate")


def _check_command(context: click.Context, *_: object) -> None:
    if context.command.name in _REFUSED:
        raise click.ClickException(
            f"`celery {context.command.name}` does not apply to Offpath. Run `offpath worker` to start a worker. "
            "This app is only for `celery inspect`, `control`, `status` and `events`."
        )


app = make_app(load_settings())
# Celery adds a preload option to every command, so its callback runs before any of them does.
app.user_options["preload"].add(click.Option(["--offpath-check"], hidden=True, is_eager=True, callback=_check_command))
