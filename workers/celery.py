"""The app for Celery's own command line: `celery -A offpath.workers inspect active`."""

import click
from celery.bin.celery import celery as celery_command

from offpath.settings import load_settings

from .celery_parts.app import make_app

# These would do none of Offpath's work, and would take or purge the tasks of another app on the same database.
_REFUSED = ("worker", "multi", "beat", "call", "purge", "migrate")


def _refuse(context: click.Context, *_: object) -> None:
    raise click.ClickException(
        f"`celery {context.command.name}` does not apply to Offpath. Run `offpath worker` to start a worker. "
        "This app is only for `celery inspect`, `control`, `status` and `events`."
    )


app = make_app(load_settings())
for _name in _REFUSED:  # An option's callback runs before its command, whether or not the option is given.
    celery_command.commands[_name].params.append(
        click.Option(["--refused"], hidden=True, is_eager=True, expose_value=False, callback=_refuse)
    )
