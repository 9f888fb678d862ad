"""Run a causal model once over each distinct prefix of many prompts.

Sorted prompts visit their prefix tree depth first, so each one needs only the tokens that follow what it shares
with the prompt before it. Those tokens are laid end to end in packs of one size, with no padding, and each attends
to its own ancestors alone. Between packs, only the keys and values on the current branch are kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

import torch
import transformers

from judgeflip_utils.judges.local.attention import masked_attention
from judgeflip_utils.judges.local.products import WidenedLinear, fastest_linear

ATTENTION = "judgeflip_prefix_tree"
# Full causal attention with positions passed in, and nothing else that looks at a token's place in the batch.
_ARCHITECTURES = {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoe"}


def can_share_prefixes(config: Any) -> bool:
    # Dynamic rotary scaling depends on the longest prompt in the batch.
    rotary = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        config.model_type in _ARCHITECTURES
        and not getattr(config, "sliding_window", None)
        and rotary not in ("dynamic", "longrope")
    )


@dataclass
class Pack:
    """Slots number the keys in view: first those carried over from the last pack, then this pack's tokens."""

    carried: int = 0
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    runs: list[tuple[slice, list[int]]] = field(default_factory=list)  # tokens of one prompt, and its slots so far
    ends: dict[int, int] = field(default_factory=dict)  # prompt -> its last token


def packs(prompts: Sequence[Sequence[int]], size: int) -> Iterator[Pack]:
    pack, branch = Pack(), list[int]()
    previous: Sequence[int] = ()
    for index in sorted(range(len(prompts)), key=lambda index: tuple(prompts[index])):
        prompt = prompts[index]
        shared = len(commonprefix([tuple(previous), tuple(prompt[:-1])]))
        branch = branch[:shared]
        while len(branch) < len(prompt):
            start = len(pack.tokens)
            new = prompt[len(branch) : len(branch) + size - start]
            pack.tokens += new
            pack.positions += range(len(branch), len(branch) + len(new))
            branch = [*branch, *range(pack.carried + start, pack.carried + len(pack.tokens))]
            pack.runs.append((slice(start, len(pack.tokens)), branch))
            if len(branch) == len(prompt):
                pack.ends[index] = len(pack.tokens) - 1
            if len(pack.tokens) == size:
                yield pack
                pack, branch = Pack(carried=len(branch)), list(range(len(branch)))
        previous = prompt
    if pack.tokens:
        yield pack


class TreeAttention:
    """The attention of one pack, for every layer. `carried` holds each layer's keys and values along the branch."""

    def __init__(
        self, pack: Pack, carried: dict[int, torch.Tensor], device: torch.device, precision: torch.dtype | None = None
    ) -> None:
        self.carried = carried
        self.precision = precision
        self.ends = list(pack.ends.values())
        self.runs = [(rows, len(slots)) for rows, slots in pack.runs]
        self.masks: list[torch.Tensor] = []
        self.square: torch.Tensor | None = None
        if _wants_one_kernel(device):
            square = torch.zeros(len(pack.tokens), pack.carried + len(pack.tokens), dtype=torch.bool)
            for rows, slots in pack.runs:
                count = rows.stop - rows.start
                square[rows, slots] = torch.ones(count, len(slots), dtype=torch.bool).tril(len(slots) - count)
            self.square, self.branch = square.to(device), torch.tensor(pack.runs[-1][1], device=device)

    def __call__(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        query, key, value = (part.to(self.precision or value.dtype) for part in (query, key, value))
        if self.square is None:
            return self._run_by_run(layer, query, key, value, scale)
        memory = torch.cat([key, value])
        if layer in self.carried:
            memory = torch.cat([self.carried[layer], memory], dim=2)
        self.carried[layer] = memory.index_select(2, self.branch)
        return masked_attention(query, memory[:1], memory[1:], self.square, scale).transpose(1, 2)

    def _run_by_run(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        """Each run overwrites the end of the branch before it, so what they share is never copied."""
        memory = self.carried.get(layer, key.new_empty(2, key.shape[1], 0, key.shape[3]))
        if (missing := max(end for _, end in self.runs) - memory.shape[2]) > 0:
            memory = self.carried[layer] = torch.nn.functional.pad(memory, (0, 0, 0, missing))
        self.masks = self.masks or [
            query.new_full((rows.stop - rows.start, end), -torch.inf).triu_(end - (rows.stop - rows.start) + 1)
            for rows, end in self.runs
        ]
        keys, values = memory.split(1)
        mixed = torch.empty_like(query)
        for (rows, end), mask in zip(self.runs, self.masks, strict=True):
            new = slice(end - len(mask), end)
            keys[:, :, new], values[:, :, new] = key[:, :, rows], value[:, :, rows]
            mixed[:, :, rows] = masked_attention(query[:, :, rows], keys[:, :, :end], values[:, :, :end], mask, scale)
        return mixed.transpose(1, 2)


def _wants_one_kernel(device: torch.device) -> bool:
    """On an accelerator, launching a kernel for each prompt costs more than one masked square."""
    return device.type != "cpu"


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    return options["tree"](module.layer_idx, query, key, value, options["scaling"]).to(query.dtype), None


transformers.AttentionInterface.register(ATTENTION, _attend)


@torch.inference_mode()
def tree_logits(
    model: Any, prompts: Sequence[Sequence[int]], size: int, precision: torch.dtype | None = None
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield, pack by pack, the prompts that ended and their next-token logits. The model must use ATTENTION."""
    precision = precision or model.dtype
    # Attention in 16 bits adds little error, and is faster wherever the products are.
    emulated = model.device.type == "cpu" and fastest_linear(precision) is WidenedLinear
    carried: dict[int, torch.Tensor] = {}
    for pack in packs(prompts, size):
        logits = model(
            input_ids=torch.tensor([pack.tokens], device=model.device),
            position_ids=torch.tensor([pack.positions], device=model.device),
            logits_to_keep=torch.tensor(list(pack.ends.values()), dtype=torch.long, device=model.device),
            use_cache=False,
            precision=precision,
            tree=TreeAttention(pack, carried, model.device, torch.float32 if emulated else precision),
        ).logits
        yield list(pack.ends), logits[0]
