"""Run a causal model once over each distinct prefix of many prompts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import transformers

from judgeflip_utils.judges.local.attention import RunByRunAttention, TreeAttention
from judgeflip_utils.judges.local.lanes import in_lanes, lane_count
from judgeflip_utils.judges.local.packing import Pack, packs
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


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    return options["tree"](module.layer_idx, query, key, value, options["scaling"]).to(query.dtype), None


transformers.AttentionInterface.register(ATTENTION, _attend)


def tree_logits(
    model: Any, prompts: Sequence[Sequence[int]], size: int, precision: torch.dtype | None = None
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield, pack by pack, the prompts that ended and their next-token logits. The model must use ATTENTION."""
    device, precision = model.device, precision or model.dtype
    kind = RunByRunAttention if device.type == "cpu" else TreeAttention
    # Attention in 16 bits adds little error, and is faster wherever the products are.
    emulated = device.type == "cpu" and fastest_linear(precision) is WidenedLinear
    carried: dict[int, torch.Tensor] = {}

    @torch.inference_mode()
    def compute(pack: Pack, advance: Callable[[], None]) -> tuple[list[int], torch.Tensor]:
        attention = kind(pack, carried, device, torch.float32 if emulated else precision)

        def tree(*arguments: Any) -> torch.Tensor:
            advance()  # A stage runs from one layer's attention to the next.
            return attention(*arguments)

        ends = torch.tensor(list(pack.ends.values()), dtype=torch.long, device=device)
        logits = model(
            input_ids=torch.tensor([pack.tokens], device=device),
            position_ids=torch.tensor([pack.positions], device=device),
            logits_to_keep=ends,
            use_cache=False,
            precision=precision,
            ends=ends,
            tree=tree,
        ).logits
        return list(pack.ends), logits[0]

    lanes = lane_count(device, precision) if sum(map(len, prompts)) > size else 1
    yield from in_lanes(compute, packs(prompts, size, lanes), model.config.num_hidden_layers + 1, lanes)
