"""Changes to a loaded model that leave its function as it was, but make it cheaper or more exact.

Other CPU tunings each gave under a tenth on two cores: a pack for each core, keys padded to whole
vectors, joined or pre-packed weights, and glibc's allocator thresholds, which would also change the
user's whole process.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import nn


class LabelHead(nn.Module):
    """The output layer's rows for the label tokens alone, in float32.

    In bfloat16 a logit near 20 moves in steps of 0.125, which is enough to tie or swap two labels.
    """

    def __init__(self, head: nn.Linear, tokens: list[int]) -> None:
        super().__init__()
        self.weight = head.weight.detach()[tokens].float()
        self.bias = None if head.bias is None else head.bias.detach()[tokens].float()

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(hidden.float(), self.weight, self.bias)


class CpuLinear(nn.Linear):
    """A matrix product that avoids two cases in which PyTorch's is needlessly slow on a CPU."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # Emulating 16 bits is several times slower than widening to 32.
        if not has_cpu_arithmetic(self.weight.dtype):
            bias = None if self.bias is None else self.bias.float()
            return nn.functional.linear(input.float(), self.weight.float(), bias).to(input.dtype)
        # oneDNN's product has no gradient, so a model that is being trained would silently stop
        # learning.
        if self.weight.dtype == torch.float32 and prefers_onednn() and not torch.is_grad_enabled():
            product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
                input, self.weight, self.bias, "none", [], ""
            )
            return product
        return super().forward(input)


@cache
def has_cpu_arithmetic(precision: torch.dtype) -> bool:
    checks = {
        torch.bfloat16: "_is_mkldnn_bf16_supported",
        torch.float16: "_is_mkldnn_fp16_supported",
    }
    if precision not in checks:
        return True
    return bool(
        torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, checks[precision])()
    )


@cache
def prefers_onednn() -> bool:
    """Whether oneDNN multiplies faster in float32 than MKL, which PyTorch uses by default.

    MKL does not use AMD's AVX-512. With AVX2 alone, oneDNN gains nothing.
    """
    # oneDNN's product is private, and not in every build.
    has_product = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return has_product and torch.backends.cpu.get_cpu_capability() == "AVX512"


def is_quantized(model: Any) -> bool:
    """Some formats keep `nn.Linear` layers round their packed weights, so only the config tells."""
    return getattr(model.config, "quantization_config", None) is not None


def speed_up(model: Any) -> None:
    if is_quantized(model):
        return
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.is_cpu:
            module.__class__ = CpuLinear


def _weights_in_reach(module: nn.Module) -> list[nn.Parameter]:
    """A module's own weights, and those of its linear layers.

    Some modules, such as T5's, round an input to the type of a layer's weights before they call it.
    """
    holders = [module, *(child for child in module.children() if isinstance(child, nn.Linear))]
    return [parameter for holder in holders for parameter in holder.parameters(recurse=False)]


@contextmanager
def in_float32(model: nn.Module) -> Iterator[None]:
    """Compute in float32. One layer is widened at a time, so that no second model is held."""
    narrow: dict[nn.Parameter, torch.Tensor] = {}

    def widen(module: nn.Module, _: Any) -> None:
        for parameter in _weights_in_reach(module):
            if parameter.is_floating_point():
                narrow.setdefault(parameter, parameter.data)
                parameter.data = parameter.data.float()

    def restore(module: nn.Module, *_: Any) -> None:
        for parameter in _weights_in_reach(module):
            parameter.data = narrow.pop(parameter, parameter.data)

    with ExitStack() as hooks:
        for module in model.modules():
            if type(module) is nn.Embedding:
                # Widening the rows that were looked up spares a copy of the table.
                hooks.enter_context(
                    module.register_forward_hook(lambda _module, _inputs, rows: rows.float())
                )
            elif _weights_in_reach(module):
                hooks.enter_context(module.register_forward_pre_hook(widen))
                hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        yield
