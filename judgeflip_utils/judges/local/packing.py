"""Lay many prompts out so that each distinct prefix appears once.

Sorted prompts visit their prefix tree depth first, so each one needs only the tokens that follow what it shares
with the prompt before it. Those tokens are laid end to end in packs, with no padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, pairwise
from math import ceil
from os.path import commonprefix


@dataclass
class Pack:
    """Slots number the keys in view: first those carried over from the last pack, then this pack's tokens."""

    carried: int = 0
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    runs: list[tuple[slice, list[int]]] = field(default_factory=list)  # tokens of one prompt, and its slots so far
    ends: dict[int, int] = field(default_factory=dict)  # prompt -> its last token


def packs(prompts: Sequence[Sequence[int]], size: int, lanes: int = 1) -> Iterator[Pack]:
    """Packs of `size` tokens. The last `lanes` of them share what is left evenly, so that no lane ends up idle."""
    order = sorted(range(len(prompts)), key=lambda index: tuple(prompts[index]))
    shares = [
        len(commonprefix([tuple(previous), tuple(prompt[:-1])]))
        for previous, prompt in pairwise([(), *(prompts[index] for index in order)])
    ]
    sizes = _sizes(sum(map(len, prompts)) - sum(shares), size, lanes)
    pack, branch, room = Pack(), list[int](), next(sizes, 0)
    for index, shared in zip(order, shares, strict=True):
        prompt, branch = prompts[index], branch[:shared]
        while len(branch) < len(prompt):
            start = len(pack.tokens)
            new = prompt[len(branch) : len(branch) + room - start]
            pack.tokens += new
            pack.positions += range(len(branch), len(branch) + len(new))
            branch = [*branch, *range(pack.carried + start, pack.carried + len(pack.tokens))]
            pack.runs.append((slice(start, len(pack.tokens)), branch))
            if len(branch) == len(prompt):
                pack.ends[index] = len(pack.tokens) - 1
            if len(pack.tokens) == room:
                yield pack
                pack, branch, room = Pack(carried=len(branch)), list(range(len(branch))), next(sizes, 0)


def _sizes(tokens: int, size: int, lanes: int) -> Iterator[int]:
    free_lanes = cycle(range(lanes, 0, -1))
    while tokens:
        yield (taken := min(size, ceil(tokens / next(free_lanes))))
        tokens -= taken
