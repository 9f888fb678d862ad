"""Run a causal model once over each distinct prefix of many prompts.

Sorted prompts visit their prefix tree depth first, so each one needs only the tokens that follow what it shares
with the prompt before it. Those tokens are laid end to end in packs of one size, with no padding, and each attends
to its own ancestors alone. Between packs, only the keys and values on the current branch are kept.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

import torch
import transformers

from judgeflip_utils.judges.local.attention import masked_attention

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
    """The attention of one pack, for every layer."""

    def __init__(self, pack: Pack, carried: dict[int, torch.Tensor], device: torch.device) -> None:
        self.carried = carried
        self.branch = torch.tensor(pack.runs[-1][1], device=device)
        self.blocks: list[tuple[slice, torch.Tensor | None, torch.Tensor]] = []
        for rows, slots in pack.runs:
            count = rows.stop - rows.start
            sees = torch.ones(count, len(slots), dtype=torch.bool).tril(len(slots) - count)
            self.blocks.append((rows, torch.tensor(slots), sees))
        if device.type != "cpu":  # There, launching a kernel for each prompt costs more than one masked square.
            square = torch.zeros(len(pack.tokens), pack.carried + len(pack.tokens), dtype=torch.bool)
            for rows, columns, sees in self.blocks:
                square[rows, columns] = sees
            self.blocks = [(slice(None), None, square.to(device))]

    def __call__(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        memory = torch.cat([key, value])
        if layer in self.carried:
            memory = torch.cat([self.carried[layer], memory], dim=2)
        self.carried[layer] = memory.index_select(2, self.branch)
        parts = []
        for rows, slots, sees in self.blocks:
            keys, values = (memory if slots is None else memory.index_select(2, slots)).split(1)
            parts.append(masked_attention(query[:, :, rows], keys, values, sees, scale).transpose(1, 2))
        return torch.cat(parts, dim=1)


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    narrow = (part.to(options["precision"] or query.dtype) for part in (query, key, value))
    return options["tree"](module.layer_idx, *narrow, options["scaling"]).to(query.dtype), None


transformers.AttentionInterface.register(ATTENTION, _attend)


@contextmanager
def _last_layer_only_for(model: Any, kept: torch.Tensor) -> Iterator[None]:
    """Nothing reads the last layer's output at the other tokens, so its feed-forward step leaves them out."""
    shapes: list[torch.Size] = []

    def narrow(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        shapes.append(inputs[0].shape)
        return inputs[0][:, kept if len(kept) else [0]]

    def widen(_: Any, __: Any, output: torch.Tensor) -> torch.Tensor:
        return output.new_zeros(shapes.pop()).index_copy_(1, kept, output[:, : len(kept)])

    with ExitStack() as hooks:
        if step := getattr(model.base_model.layers[-1], "mlp", None):
            hooks.enter_context(step.register_forward_pre_hook(narrow))
            hooks.enter_context(step.register_forward_hook(widen))
        yield


def tree_logits(
    model: Any, prompts: Sequence[Sequence[int]], size: int, precision: torch.dtype | None = None
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield, pack by pack, the prompts that ended and their next-token logits. The model must use ATTENTION."""
    carried: dict[int, torch.Tensor] = {}
    for pack in packs(prompts, size):
        kept = torch.tensor(list(pack.ends.values()), dtype=torch.long, device=model.device)
        with _last_layer_only_for(model, kept):
            logits = model(
                input_ids=torch.tensor([pack.tokens], device=model.device),
                position_ids=torch.tensor([pack.positions], device=model.device),
                logits_to_keep=kept,
                use_cache=False,
                precision=precision,
                tree=TreeAttention(pack, carried, model.device),
            ).logits
        yield list(pack.ends), logits[0]
