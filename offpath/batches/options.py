"""What a request may say about a batch besides its rows."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from .text import known_encoding

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]


class ReadingOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool: str | None = Field(None, description="The tool for a CSV file, and for each call that names none.")
    on_invalid: Literal["refuse", "skip"] = Field(
        "refuse", description="`skip` runs the good rows and rejects the rest."
    )
    dry_run: bool = Field(False, description="Check the rows, and run nothing.")
    encoding: Annotated[str, AfterValidator(known_encoding)] | None = Field(
        None, description="By default the Content-Type's charset, or UTF-8."
    )
    decimal: DecimalMark | None = Field(None, description="The decimal mark of a CSV file's numbers.")
    date_order: DateOrder | None = Field(None, description="Whether a CSV file's 01/02/2024 is day or month first.")
