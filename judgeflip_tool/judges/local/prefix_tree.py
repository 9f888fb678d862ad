"""Run a causal model once over each distinct prefix of many prompts.

Sorted prompts visit their prefix tree depth first, so each one needs only the tokens that follow
what it shares with the prompt before it. Those tokens are laid end to end in packs, with no
padding. Each layer remembers the keys of one branch, and each prompt overwrites the end of the
branch before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from judgeflip_tool.judges.local.layers import has_cpu_arithmetic

ATTENTION = "judgeflip_prefix_tree"
# Full causal attention with positions passed in, and nothing else that looks at a token's place in
# the batch.
ARCHITECTURES = {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoe"}
# Not cuDNN's, which builds a plan for each new shape: every prompt here has its own.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def can_share_prefixes(config: Any) -> bool:
    has_window = getattr(config, "sliding_window", None)
    return config.model_type in ARCHITECTURES and has_fixed_positions(config) and not has_window


def has_fixed_positions(config: Any) -> bool:
    """Dynamic rotary scaling depends on the longest prompt in the batch."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope.get("rope_type") not in ("dynamic", "longrope")


def shared_length(previous: Sequence[int], prompt: Sequence[int]) -> int:
    """A prompt's last token is never shared, since its logits are wanted."""
    return len(commonprefix([tuple(previous), tuple(prompt[:-1])]))


@dataclass
class Pack:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    # For each prompt: its rows in this pack, and their positions in the prompt.
    runs: list[tuple[slice, slice]] = field(default_factory=list)
    ends: dict[int, int] = field(default_factory=dict)  # prompt -> the row of its last token


def packs(prompts: Sequence[Sequence[int]], size: int) -> Iterator[Pack]:
    """Packs of at most `size` tokens. A prompt that does not fit goes on in the next."""
    pack = Pack()
    previous: Sequence[int] = ()
    for index in sorted(range(len(prompts)), key=lambda index: tuple(prompts[index])):
        prompt = prompts[index]
        start = shared_length(previous, prompt)
        while start < len(prompt):
            if len(pack.tokens) == size:
                yield pack
                pack = Pack()
            first_row = len(pack.tokens)
            stop = min(len(prompt), start + size - first_row)
            pack.tokens += prompt[start:stop]
            pack.positions += range(start, stop)
            pack.runs.append((slice(first_row, len(pack.tokens)), slice(start, stop)))
            start = stop
        pack.ends[index] = len(pack.tokens) - 1
        previous = prompt
    if pack.tokens:
        yield pack


class BranchAttention:
    """Attention in which each token of a pack sees its own ancestors alone."""

    def __init__(self, longest: int, device: torch.device, precision: torch.dtype) -> None:
        self.longest = longest
        self.device = device
        # Attention in 16 bits adds little error, and is faster wherever the products are.
        self.precision = (
            precision if device.type != "cpu" or has_cpu_arithmetic(precision) else torch.float32
        )
        self.branches: dict[int, Tensor] = {}  # layer -> keys and values
        self.runs: list[tuple[slice, slice, Tensor]] = []

    def begin(self, pack: Pack) -> None:
        self.runs = []
        for rows, new in pack.runs:
            hidden = torch.full(
                (new.stop - new.start, new.stop),
                -torch.inf,
                dtype=self.precision,
                device=self.device,
            )
            self.runs.append((rows, new, hidden.triu_(new.start + 1)))

    @sdpa_kernel(_KERNELS)
    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        """Takes (1, heads, tokens, width), and gives (1, tokens, heads, width).

        On CUDA, a mask together with `enable_gqa` leaves only the kernel that holds every score in
        memory. So the query heads that share a key head become items of the batch, and each item
        views the same keys. That copies nothing.

        The views must not repeat along the heads instead. CUDA's fused kernel then takes a
        shortcut that gives a wrong result for the last token of some runs.
        """
        _, key_heads, _, width = key.shape
        queries = query[0].to(self.precision).unflatten(0, (key_heads, -1)).transpose(0, 1)
        if layer not in self.branches:
            self.branches[layer] = queries.new_empty(2, 1, key_heads, self.longest, width)
        keys, values = self.branches[layer]
        mixed = torch.empty_like(queries)
        for rows, new, mask in self.runs:
            keys[0, :, new] = key[0, :, rows]
            values[0, :, new] = value[0, :, rows]
            seen = [
                part[:, :, : new.stop].expand(len(queries), -1, -1, -1) for part in (keys, values)
            ]
            mixed[:, :, rows] = scaled_dot_product_attention(
                queries[:, :, rows], seen[0], seen[1], mask, scale=scale
            )
        return mixed.permute(2, 1, 0, 3).flatten(1, 2)[None]


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    mixed = options["tree"](module.layer_idx, query, key, value, options["scaling"])
    return mixed.to(query.dtype), None


transformers.AttentionInterface.register(ATTENTION, _attend)


@torch.inference_mode()
def tree_logits(
    model: Any, prompts: Sequence[Sequence[int]], size: int, precision: torch.dtype
) -> Iterator[tuple[list[int], Tensor]]:
    """Yield, pack by pack, the prompts that ended and their next-token logits.

    The model must use ATTENTION.
    """
    device = model.device
    attention = BranchAttention(max(map(len, prompts)), device, precision)
    for pack in packs(prompts, size):
        attention.begin(pack)
        ends = torch.tensor(list(pack.ends.values()), dtype=torch.long, device=device)
        logits = model(
            input_ids=torch.tensor([pack.tokens], device=device),
            position_ids=torch.tensor([pack.positions], device=device),
            logits_to_keep=ends,
            use_cache=False,
            precision=precision,
            ends=ends,
            tree=attention,
        ).logits
        yield list(pack.ends), logits[0]
