"""Changes to a loaded model that leave its function as it was, but make it cheaper or more exact."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from judgeflip_utils.judges.local.products import TunedLinear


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


def _reuse_freed_memory() -> None:
    """By default glibc hands each layer's activations back to the system, and the next layer faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(m_trim_threshold, 256 * 2**20)
        ctypes.CDLL(None).mallopt(m_mmap_threshold, 32 * 2**20)


def speed_up(model: Any) -> None:
    if model.device.type == "cpu":
        _reuse_freed_memory()
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = TunedLinear


@contextmanager
def in_float32(model: nn.Module) -> Iterator[None]:
    """Compute in float32 with 16-bit weights, widening one layer at a time so that no second model is held."""
    narrow: dict[nn.Parameter, torch.Tensor] = {}

    def widen(module: nn.Module, _: Any) -> None:
        for parameter in module.parameters(recurse=False):
            if parameter.is_floating_point():
                narrow.setdefault(parameter, parameter.data)
                parameter.data = parameter.data.float()

    def restore(module: nn.Module, *_: Any) -> None:
        for parameter in module.parameters(recurse=False):
            parameter.data = narrow.pop(parameter, parameter.data)

    with ExitStack() as hooks:
        for module in model.modules():
            if type(module) is nn.Embedding:  # Widening the rows that were looked up spares a copy of the table.
                hooks.enter_context(module.register_forward_hook(lambda _module, _inputs, rows: rows.float()))
            elif next(module.parameters(recurse=False), None) is not None:
                hooks.enter_context(module.register_forward_pre_hook(widen))
                hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        yield
