"""A Llama-style decoder layer for the prefix tree: the same function, in fewer passes over memory.

Matrix products, attention and the activation may be in 16 bits. Sums, norms and rotations stay in
float32. In float32 this gains about a tenth. In 16 bits its rounding error is about half that of
the model's own layers, so fewer close calls need settling. We do not use torch.compile, which
needs a C++ compiler and half a minute to start.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from judgeflip_tool.judges.local.layers import CpuLinear, is_quantized


def use_lean_layers(model: Any) -> None:
    """Use `_forward` in a model's layers, unless they have experts or packed weights."""
    base = model.base_model
    is_plain = not is_quantized(model) and all(map(_is_plain, base.layers))
    if model.config.hidden_act == "silu" and is_plain:
        model.get_input_embeddings().register_forward_hook(
            lambda _module, _inputs, rows: rows.float()
        )
        base.rotary_emb.register_forward_hook(lambda _module, _inputs, angles: _as_complex(*angles))
        for layer in base.layers:
            _pair_up(layer.self_attn)
            layer.forward = partial(_forward, layer, layer is base.layers[-1])


def _is_plain(layer: Any) -> bool:
    kinds = {type(layer.self_attn.q_proj), type(layer.self_attn.k_proj)}
    return hasattr(layer, "mlp") and kinds <= {nn.Linear, CpuLinear}


def _pair_up(attention: Any) -> None:
    """Put each pair of features that rotate together side by side, as one complex number.

    Queries and keys are reordered alike, which leaves their dot products as they were.
    """
    for name, parameter in attention.named_parameters():
        if name.startswith(("q_proj.", "k_proj.", "q_norm.", "k_norm.")):
            halves = parameter.data.unflatten(0, (-1, 2, attention.head_dim // 2))
            parameter.data = halves.transpose(1, 2).flatten(0, 2)


def _as_complex(cos: Tensor, sin: Tensor) -> Tensor:
    """Each angle comes twice, once for each half of a head."""
    return torch.complex(cos, sin).chunk(2, -1)[0][:, :, None].contiguous()


def _forward(
    layer: Any,
    is_last: bool,
    hidden: Tensor,
    *,
    position_embeddings: Tensor,
    tree: Callable[..., Tensor],
    ends: Tensor,
    precision: torch.dtype,
    **_: Any,
) -> Tensor:
    attention = layer.self_attn
    mlp = layer.mlp
    weight = getattr(layer, "residual_multiplier", 1)
    normed = _norm(layer.input_layernorm, hidden).to(precision)
    query, key, value = (
        product(normed).unflatten(-1, (-1, attention.head_dim))
        for product in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    query, key = query.float(), key.float()
    if hasattr(attention, "q_norm"):
        query, key = _norm(attention.q_norm, query), _norm(attention.k_norm, key)
    for heads in (query, key):
        torch.view_as_complex(heads.unflatten(-1, (-1, 2))).mul_(position_embeddings)
    mixed = tree(
        attention.layer_idx,
        *(heads.transpose(1, 2) for heads in (query, key, value)),
        attention.scaling,
    )

    # Nothing reads the last layer's output except where a prompt ends.
    rows = ends if is_last else slice(None)
    stream = hidden[:, rows].add_(
        attention.o_proj(mixed.flatten(2)[:, rows].to(precision)), alpha=weight
    )
    normed = _norm(layer.post_attention_layernorm, stream).to(precision)
    gated = nn.functional.silu(mlp.gate_proj(normed), inplace=True).mul_(mlp.up_proj(normed))
    stream.add_(mlp.down_proj(gated), alpha=weight)
    if is_last:
        hidden[:, rows] = stream
    return hidden


def _norm(norm: Any, hidden: Tensor) -> Tensor:
    mean_square: Tensor = (
        torch.linalg.vector_norm(hidden, dim=-1, keepdim=True).square_().div_(hidden.shape[-1])
    )
    return (hidden * mean_square.add_(norm.variance_epsilon).rsqrt_()).mul_(norm.weight.float())
