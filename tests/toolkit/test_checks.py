import datetime
import re
import uuid
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, field_validator

from .support import as_tool, taking


class Size(Enum):
    SMALL = "s"


class Line(BaseModel):
    sku: str
    count: int = 1


class Checked(BaseModel):
    function: str

    @field_validator("function")
    @classmethod
    def known(cls, value):
        return value


class Plain(BaseModel):
    function: str
    metadata: int = 0


@dataclass
class Initialised:
    value: int

    def __post_init__(self): ...


@pytest.mark.parametrize(
    "hint", [int, list[Line], Size, Literal["a"], datetime.date, Plain, Annotated[str, Field(pattern="a+")]]
)
def test_plain_hints_are_checked_without_users_code(hint):
    assert not taking(hint).has_checks


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[int, AfterValidator(abs)],
        dict[str, list[Checked]],
        Initialised,
        Annotated[str, Field(pattern=re.compile("(a+)+"))],
    ],
)
def test_validators_anywhere_in_a_hint_are_users_code(hint):
    assert taking(hint).has_validators


def test_defaults_are_written_out_at_any_depth_unless_they_would_not_read_back():
    def order(
        lines: list[Line],
        price: Decimal = Decimal("9.90"),
        size: Size = Size.SMALL,
        note: str | None = None,
        cleared: int | None = 3,
        sent_as_null: int = 4,
        key: uuid.UUID = Field(default_factory=uuid.uuid4),  # noqa: B008
        token: SecretStr = SecretStr("s3cret"),  # noqa: B008
        unchecked: Annotated[int, Field(gt=0)] = 0,
    ): ...

    tool = as_tool(order)
    filled = tool.with_defaults({"lines": [{"sku": "a"}], "cleared": None, "sent_as_null": None})

    assert tool.with_defaults(filled) == filled
    assert uuid.UUID(filled.pop("key"))
    assert filled == {
        "lines": [{"sku": "a", "count": 1}],
        "price": "9.90",
        "size": "s",
        "note": None,
        "cleared": None,
        "sent_as_null": 4,
    }
