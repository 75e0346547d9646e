"""A span of time in a setting or a tool's option."""

from typing import Annotated

from pydantic import Field

# A thousand years, which is long enough to mean "never". Far past that, the store's times would lose their digits.
Seconds = Annotated[float, Field(gt=0, le=1000 * 365 * 86_400, allow_inf_nan=False)]
