"""Close calls of a 16-bit first pass are computed again in float32, so that speed invents no flip.

The band follows the largest error and not the errors' spread, which lets flips through when they have heavy tails.
Keeping some layers or tokens in float32 would not do instead: the error is spread over all of them. A first pass
in 8 bits errs so widely that most scores would need settling.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

_CALIBRATION = 24  # prompts that are computed both ways before any first pass is trusted
_LONGEST = 4
_SAFETY = 2.5  # The band is this many times the largest error seen,
_SURE = 2  # and a score this many bands away is given out at once, without waiting for the band to settle.
_NARROWEST = 0.01
# Now and then, rounding sends a token to another expert. That error is large, and too rare for the calibration to see.
_NARROWEST_WITH_EXPERTS = 0.5

Scores = Callable[[Sequence[int]], Iterable[tuple[int, float]]]


class Settler:
    """The band round the threshold is fixed, or else follows the rounding error that this model has shown so far."""

    def __init__(self, fixed_band: float | None, has_experts: bool = False) -> None:
        self.fixed_band = fixed_band
        self.narrowest = _NARROWEST_WITH_EXPERTS if has_experts else _NARROWEST
        self.compared = 0
        self.largest_error = 0.0

    @property
    def band(self) -> float:
        """In log-odds."""
        return (
            max(_SAFETY * self.largest_error, self.narrowest)
            if self.fixed_band is None
            else self.fixed_band
        )

    def settle(
        self,
        lengths: Sequence[int],
        rough: Scores,
        exact: Scores,
        gap: Callable[[int, float], float],
    ) -> Iterator[tuple[int, float, bool]]:
        """Yield (index, log-odds, whether it is float32's). `gap` is a score's distance from its threshold.

        Close calls are gathered and computed together, so that they share their prefixes.
        """
        first: dict[int, float] = {}

        def again(indices: Sequence[int]) -> Iterator[tuple[int, float, bool]]:
            held = {index: first.pop(index) for index in indices}
            for index, value in exact(indices):
                if math.isfinite(error := abs(value - held[index])):
                    self.compared, self.largest_error = (
                        self.compared + 1,
                        max(self.largest_error, error),
                    )
                yield index, value, True

        def is_clear(index: int, bands: float) -> bool:
            return math.isfinite(first[index]) and gap(index, first[index]) >= bands * self.band

        wanted = max(0, _CALIBRATION - self.compared) if self.fixed_band is None else 0
        for index, value in rough(range(len(lengths))):
            first[index] = value
            if not wanted and is_clear(index, _SURE):
                yield index, first.pop(index), False
        if wanted:
            # The longest, since the error grows with length, and the closest calls, which need float32 in any case.
            scored = [index for index in first if math.isfinite(first[index])]
            longest = sorted(scored, key=lambda index: -lengths[index])[:_LONGEST]
            closest = sorted(scored, key=lambda index: gap(index, first[index]))
            yield from again(list(dict.fromkeys(longest + closest))[:wanted])
        while close := [index for index in first if not is_clear(index, 1)]:
            yield from again(close)
        for index, value in first.items():
            yield index, value, False
