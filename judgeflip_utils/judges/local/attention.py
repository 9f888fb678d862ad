"""Attention within a pack: each token sees its own ancestors alone. Between packs, only the last branch is kept."""

from functools import cached_property
from math import ceil

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from judgeflip_utils.judges.local.packing import Pack
from judgeflip_utils.judges.local.products import OneDnnLinear, fastest_linear, onednn_product

_VECTOR_BYTES = 64


class TreeAttention:
    """One pack's attention for every layer, as one masked square. `carried` has each layer's keys and values.

    This suits an accelerator, where launching a kernel for each prompt costs more than the square's wasted work.
    """

    def __init__(
        self, pack: Pack, carried: dict[int, Tensor], device: torch.device, precision: torch.dtype | None = None
    ) -> None:
        self.pack, self.carried, self.device, self.precision = pack, carried, device, precision

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query, key, value = (part.to(self.precision or value.dtype) for part in (query, key, value))
        return self._attend(layer, query, key, value, scale).transpose(1, 2)

    @cached_property
    def _square_and_branch(self) -> tuple[Tensor, Tensor]:
        pack = self.pack
        square = torch.zeros(len(pack.tokens), pack.carried + len(pack.tokens), dtype=torch.bool)
        for rows, slots in pack.runs:
            count = rows.stop - rows.start
            square[rows, slots] = torch.ones(count, len(slots), dtype=torch.bool).tril(len(slots) - count)
        return square.to(self.device), torch.tensor(pack.runs[-1][1], device=self.device)

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        square, branch = self._square_and_branch
        memory = torch.cat([key, value])
        if layer in self.carried:
            memory = torch.cat([self.carried[layer], memory], dim=2)
        self.carried[layer] = memory.index_select(2, branch)
        return scaled_dot_product_attention(query, memory[:1], memory[1:], square, scale=scale, enable_gqa=True)


class RunByRunAttention(TreeAttention):
    """For a CPU. Each run overwrites the end of the branch before it, so what they share is never copied."""

    @cached_property
    def _masks(self) -> list[Tensor]:
        # PyTorch's kernel takes up to twice as long when the keys do not fill whole vectors.
        precision = self.precision or torch.float32
        step = 1 if _by_onednn_is_faster(precision) else _VECTOR_BYTES // precision.itemsize
        masks = []
        for rows, slots in self.pack.runs:
            count, width = rows.stop - rows.start, step * ceil(len(slots) / step)
            masks.append(torch.full((count, width), -torch.inf).triu_(len(slots) - count + 1))
        return masks

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        memory = self.carried.get(layer, key.new_empty(2, key.shape[1], 0, key.shape[3]))
        if (missing := max(mask.shape[1] for mask in self._masks) - memory.shape[2]) > 0:
            memory = self.carried[layer] = pad(memory, (0, 0, 0, missing))
        keys, values = memory.split(1)
        mixed = torch.empty_like(query)
        for (rows, slots), mask in zip(self.pack.runs, self._masks, strict=True):
            new, seen = slice(len(slots) - len(mask), len(slots)), slice(mask.shape[1])
            keys[:, :, new], values[:, :, new] = key[:, :, rows], value[:, :, rows]
            memory[:, :, new.stop : seen.stop] = 0  # No mask would hide another prompt's overflow.
            mixed[:, :, rows] = masked_attention(query[:, :, rows], keys[:, :, seen], values[:, :, seen], mask, scale)
        return mixed


def masked_attention(query: Tensor, keys: Tensor, values: Tensor, sees: Tensor, scale: float) -> Tensor:
    """The queries are those of the last keys, and `sees` says which keys each sees: on a CPU, all up to its own.

    It holds either booleans or what to add to the scores.
    """
    if query.is_cpu and _by_onednn_is_faster(query.dtype):
        return _by_onednn(query, keys, values, sees, scale)
    return scaled_dot_product_attention(query, keys, values, sees, scale=scale, enable_gqa=True)


def _by_onednn_is_faster(precision: torch.dtype) -> bool:
    """Never in 16 bits, where it would round the scores."""
    return precision == torch.float32 and fastest_linear(precision) is OneDnnLinear


def _by_onednn(query: Tensor, keys: Tensor, values: Tensor, sees: Tensor, scale: float) -> Tensor:
    count = query.shape[2]
    future = sees[:, -count:] if sees.is_floating_point() else sees[:, -count:].log()
    mixed = []
    for queries, key, value in zip((query[0] * scale).chunk(keys.shape[1]), keys[0], values[0], strict=True):
        scores = onednn_product(queries, key)
        scores[..., -count:] += future
        mixed.append(onednn_product(scores.softmax(-1), value.T))
    return torch.cat(mixed)[None]
