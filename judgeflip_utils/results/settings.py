"""The settings that turn verdicts into findings. All are in percent."""

from typing import Annotated

import pydantic

Percent = Annotated[float, pydantic.Field(gt=0, lt=100)]


class AnalysisSettings(pydantic.BaseModel, extra="forbid"):
    margin: Percent = 5
    fail_above: Percent | None = None
    min_accuracy: Percent = 70
