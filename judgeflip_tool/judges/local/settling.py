"""Close calls of a 16-bit first pass are computed again in float32, so that speed invents no flip.

The band follows the largest error and not the errors' spread, which lets flips through when they
have heavy tails. Keeping some layers or tokens in float32 would not do instead: the error is spread
over all of them. A first pass in 8 bits errs so widely that most scores would need settling.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

_CALIBRATION = 24  # prompts that are computed both ways before any first pass is trusted
_LONGEST = 4  # Of those, this many are the longest prompts.
# The band is this many times the largest error seen so far.
_SAFETY = 2.5
# A score this many bands from the threshold is given out at once, though the band may yet widen.
_SURE = 2
_NARROWEST = 0.01
# Now and then, rounding sends a token to another expert. That error is large, and too rare for the
# calibration to see.
_NARROWEST_WITH_EXPERTS = 0.5

Scores = Callable[[Sequence[int]], Iterable[tuple[int, float]]]


class Settler:
    """Decides which scores are close calls: those within a band round the threshold.

    The band is fixed, or else follows the rounding error that this model has shown so far.
    """

    def __init__(self, fixed_band: float | None, has_experts: bool = False) -> None:
        self.fixed_band = fixed_band
        self.narrowest = _NARROWEST_WITH_EXPERTS if has_experts else _NARROWEST
        self.compared = 0
        self.largest_error = 0.0

    @property
    def band(self) -> float:
        """In log-odds."""
        if self.fixed_band is not None:
            return self.fixed_band
        return max(_SAFETY * self.largest_error, self.narrowest)

    def settle(
        self,
        lengths: Sequence[int],
        rough: Scores,
        exact: Scores,
        gap: Callable[[int, float], float],
    ) -> Iterator[tuple[int, float, bool]]:
        """Yield (index, log-odds, whether it is float32's).

        `gap` is a score's distance from its threshold.

        Close calls are gathered and computed together, so that they share their prefixes.
        """
        rough_scores: dict[int, float] = {}

        def in_float32(indices: Sequence[int]) -> Iterator[tuple[int, float, bool]]:
            held = {index: rough_scores.pop(index) for index in indices}
            for index, value in exact(indices):
                error = abs(value - held[index])
                if math.isfinite(error):
                    self.compared += 1
                    self.largest_error = max(self.largest_error, error)
                yield index, value, True

        def is_clear(index: int, bands: float) -> bool:
            return (
                math.isfinite(rough_scores[index])
                and gap(index, rough_scores[index]) >= bands * self.band
            )

        to_calibrate = max(0, _CALIBRATION - self.compared) if self.fixed_band is None else 0
        for index, value in rough(range(len(lengths))):
            rough_scores[index] = value
            if not to_calibrate and is_clear(index, _SURE):
                yield index, rough_scores.pop(index), False
        if to_calibrate:
            # The longest, since the error grows with length, and the closest calls, which need
            # float32 in any case.
            scored = [index for index in rough_scores if math.isfinite(rough_scores[index])]
            longest = sorted(scored, key=lambda index: -lengths[index])[:_LONGEST]
            closest = sorted(scored, key=lambda index: gap(index, rough_scores[index]))
            yield from in_float32(list(dict.fromkeys(longest + closest))[:to_calibrate])
        while close := [index for index in rough_scores if not is_clear(index, 1)]:
            yield from in_float32(close)
        for index, value in rough_scores.items():
            yield index, value, False
