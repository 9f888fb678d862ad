"""Masked attention for one sequence, through oneDNN on processors where its products are the fastest."""

import torch
from torch.nn.functional import scaled_dot_product_attention

from judgeflip_utils.judges.local.products import OneDnnLinear, fastest_linear, onednn_product


def masked_attention(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, sees: torch.Tensor, scale: float
) -> torch.Tensor:
    """The queries are those of the last keys, and `sees` says which keys each sees: on a CPU, all up to its own.

    It holds either booleans or what to add to the scores.
    """
    if query.is_cpu and fastest_linear(query.dtype) is OneDnnLinear:
        return _by_onednn(query, keys, values, sees, scale)
    return scaled_dot_product_attention(query, keys, values, sees, scale=scale, enable_gqa=True)


def _by_onednn(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, sees: torch.Tensor, scale: float
) -> torch.Tensor:
    count = query.shape[2]
    future = sees[:, -count:] if sees.is_floating_point() else sees[:, -count:].log()
    mixed = []
    for queries, key, value in zip((query[0] * scale).chunk(keys.shape[1]), keys[0], values[0], strict=True):
        scores = onednn_product(queries, key)
        scores[..., -count:] += future
        mixed.append(onednn_product(scores.softmax(-1), value.T))
    return torch.cat(mixed)[None]
