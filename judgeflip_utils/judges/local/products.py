"""Matrix products on a CPU. Which library is fastest depends on its maker and age, so they are timed here, once."""

import math
import time
from contextlib import suppress
from functools import cache

import torch
from torch import nn

_TRIAL_SHAPE = 512, 768, 1024
_TRIALS = 5
_ROUNDS = 3
_WORTH_LEAVING_THE_DEFAULT = 0.92


def onednn_product(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """PyTorch sends float32 products to MKL, which does not use AVX-512 on AMD processors. oneDNN does."""
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):  # It is private, and not in every build.
        return nn.functional.linear(input, weight, bias)
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return product


class OneDnnLinear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return onednn_product(input, self.weight, self.bias)


class NumpyLinear(nn.Linear):
    """NumPy brings OpenBLAS, which suits AMD processors that lack AVX-512."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        product = torch.from_numpy(input.detach().flatten(0, -2).numpy() @ self.weight.detach().numpy().T)
        return (product if self.bias is None else product.add_(self.bias)).view(*input.shape[:-1], self.weight.shape[0])


class WidenedLinear(nn.Linear):
    """Without 16-bit arithmetic, PyTorch's products are several times slower than adding up in float32 and rounding."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        bias = None if self.bias is None else self.bias.float()
        return nn.functional.linear(input.float(), self.weight.float(), bias).to(input.dtype)


class TunedLinear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        kind = fastest_linear(self.weight.dtype) if self.weight.is_cpu else nn.Linear
        return kind.forward(self, input)


@cache
@torch.inference_mode()
def fastest_linear(dtype: torch.dtype) -> type[nn.Linear]:
    rows, inputs, outputs = _TRIAL_SHAPE
    layer, input = (
        nn.Linear(inputs, outputs, bias=False, dtype=dtype, device="meta"),
        torch.ones(rows, inputs, dtype=dtype),
    )
    layer.weight = nn.Parameter(torch.ones(outputs, inputs, dtype=dtype))
    best: type[nn.Linear] = nn.Linear
    seconds: dict[type[nn.Linear], float] = {}
    # They take turns, since a shared machine's speed wanders. But NumPy's come last: its threads go on spinning for a
    # moment, which halves the speed of whatever follows.
    kinds = (nn.Linear, OneDnnLinear, NumpyLinear if dtype == torch.float32 else WidenedLinear)
    for kind in sorted(kinds * _ROUNDS, key=lambda kind: kind is NumpyLinear):
        with suppress(RuntimeError):  # The library lacks this precision on this processor.
            seconds[kind] = min(_seconds(kind, layer, input), seconds.get(kind, math.inf))
    for kind in seconds:
        if seconds[kind] < seconds[best] * _WORTH_LEAVING_THE_DEFAULT:
            best = kind
    return best


def _seconds(kind: type[nn.Linear], layer: nn.Linear, input: torch.Tensor) -> float:
    times = []
    for _ in range(_TRIALS):
        started = time.perf_counter()
        # With a step of PyTorch's own after it, as in a model: two libraries' threads can get in each other's way.
        nn.functional.silu(kind.forward(layer, input))
        times.append(time.perf_counter() - started)
    return sorted(times)[_TRIALS // 2]
