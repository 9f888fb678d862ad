"""A Llama-style decoder layer for the prefix tree: the same function, in fewer passes over memory.

Matrix products, attention and the activation may be in 16 bits. Sums, norms and rotations stay in float32.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from judgeflip_utils.judges.local.prefix_tree import TreeAttention


def use_lean_layers(model: Any) -> None:
    """Layers of another shape, such as a mixture of experts, are left as they are."""
    layers = model.base_model.layers
    if model.config.hidden_act == "silu" and all(hasattr(layer, "mlp") for layer in layers):
        model.get_input_embeddings().register_forward_hook(lambda _module, _inputs, rows: rows.float())
        for layer in layers:
            layer.forward = partial(_forward, layer, layer is layers[-1])


def _forward(
    layer: Any,
    is_last: bool,
    hidden: Tensor,
    *,
    position_embeddings: tuple[Tensor, Tensor],
    tree: TreeAttention,
    precision: torch.dtype,
    **_: Any,
) -> Tensor:
    attention, mlp, weight = layer.self_attn, layer.mlp, getattr(layer, "residual_multiplier", 1)
    normed = _norm(layer.input_layernorm, hidden).to(precision)
    query, key, value = (
        product(normed).unflatten(-1, (-1, attention.head_dim))
        for product in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if hasattr(attention, "q_norm"):
        query, key = _norm(attention.q_norm, query.float()), _norm(attention.k_norm, key.float())
    query, key = (_rotate(heads, *position_embeddings).transpose(1, 2) for heads in (query, key))
    mixed = tree(attention.layer_idx, query, key, value.transpose(1, 2), attention.scaling).flatten(2)

    # Nothing reads the last layer's output except where a prompt ends.
    rows = (tree.ends or [0]) if is_last else slice(None)
    stream = hidden[:, rows].add_(attention.o_proj(mixed[:, rows].to(precision)), alpha=weight)
    normed = _norm(layer.post_attention_layernorm, stream).to(precision)
    gated = nn.functional.silu(mlp.gate_proj(normed), inplace=True).mul_(mlp.up_proj(normed))
    stream.add_(mlp.down_proj(gated), alpha=weight)
    if is_last:
        hidden[:, rows] = stream
    return hidden


def _norm(norm: Any, hidden: Tensor) -> Tensor:
    mean_square: Tensor = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True).square_().div_(hidden.shape[-1])
    return (hidden * mean_square.add_(norm.variance_epsilon).rsqrt_()).mul_(norm.weight.float())


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    heads, half = heads.float(), heads.shape[-1] // 2
    turned, sin = heads * cos[:, :, None], sin[:, :, None, :half]
    turned[..., :half].addcmul_(heads[..., half:], sin, value=-1)
    turned[..., half:].addcmul_(heads[..., :half], sin)
    return turned
