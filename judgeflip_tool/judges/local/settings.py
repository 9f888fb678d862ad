"""The settings of a judge that runs on this machine. Importing this needs no torch."""

from typing import Annotated, Literal

import pydantic

from judgeflip_tool.judges.formats import Asking

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Threshold = Annotated[float, pydantic.Field(gt=0, lt=1)]


class LocalSettings(Asking):
    model: str
    revision: str | None = None
    format: str | None = None
    threshold: Threshold | Annotated[list[Threshold], pydantic.Field(min_length=1)] = 0.5
    unsafe_labels: list[str] = pydantic.Field(default_factory=list)
    multi_label: bool | None = None  # Whether several of a classifier's labels can hold at once.
    temperature: pydantic.NonNegativeFloat = 0
    precision: Precision = "auto"
    # In 16 bits, a score within this many log-odds of the threshold is computed again in float32.
    # By default the band follows the model's own rounding error.
    settle_within: pydantic.NonNegativeFloat | None = None
    path: Literal["tuned", "plain"] = "tuned"
    device: str = "auto"
    batch_tokens: pydantic.PositiveInt | None = None
    workers: pydantic.NonNegativeInt = 0

    @property
    def thresholds(self) -> list[float]:
        return self.threshold if isinstance(self.threshold, list) else [self.threshold]
