"""The same tools, each in its tenant's schema."""

from orm_tools import read, read_async, tenant_schema  # noqa: F401

from offpath import around_call

in_schema = around_call(tenant_schema)
