"""Tools that use Django's ORM everywhere that users' code can run."""

import asyncio
import time
from typing import Annotated

from django.contrib.contenttypes.models import ContentType  # noqa: F401 - Importing a model needs Django set up.
from django.db import connection, models
from pydantic import AfterValidator

from offpath import Context, before_call, lifespan, tool


class Stock(models.Model):
    count = models.IntegerField()

    class Meta:
        app_label = "shop"


def exists(row):
    if not Stock.objects.filter(pk=row).exists():
        raise ValueError("no such row")
    return row


@lifespan
def catalogue():
    yield Stock.objects.count()


@before_call
def check_in_thread(request):
    if request.ctx.vars.get("hooks"):
        Stock.objects.count()


@before_call
async def check_on_loop(request):
    if request.ctx.vars.get("hooks"):
        await Stock.objects.acount()


@tool
def read(row: int) -> int:
    """Read a row, slowly."""
    count = Stock.objects.get(pk=row).count
    time.sleep(0.02)
    return count


@tool
async def read_async(row: int) -> int:
    """Read a row, slowly."""
    count = (await Stock.objects.aget(pk=row)).count
    await asyncio.sleep(0.02)
    return count


@tool(approval=lambda row: Stock.objects.get(pk=row).count > 100)
async def sell(row: Annotated[int, AfterValidator(exists)], ctx: Context) -> int:
    """Return what the lifespan counted."""
    return ctx.state


@tool
def fail() -> None:
    """Fail."""
    raise KeyError("s3cret")


def tenant_schema(request):
    with connection.cursor() as cursor:
        cursor.execute(f"SET search_path TO {request.ctx.vars['schema']}")
    yield
