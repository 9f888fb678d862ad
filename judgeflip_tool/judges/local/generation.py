"""Many answers at once: a shared prefix is computed once, and a finished answer leaves its batch.

The model's own layers do the work, through a cache of ours. transformers' continuous batching would
do the same, but on a CPU it lays a whole batch out as one masked square, and is no faster than
plain batches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from judgeflip_tool.judges.local.prefix_tree import (
    ARCHITECTURES,
    has_fixed_positions,
    shared_length,
)

MOST_ROWS = 64
_SPARE_TOKENS = 64
# Their caches hold keys and values alone, and padding on the left changes nothing. Each is tested.
_ARCHITECTURES = ARCHITECTURES | {
    "gpt_oss",
    "gemma",
    "gemma2",
    "gemma3_text",
    "mixtral",
    "qwen3_moe",
    "phi3",
    "gpt2",
}


class Task(NamedTuple):
    prompt: tuple[int, ...]
    limit: int  # new tokens


class Answer(NamedTuple):
    tokens: list[int]  # without the token that ended it
    cut_short: bool


def generate(
    model: Any, tasks: Sequence[Task], rows: int, temperature: float = 0
) -> Iterator[tuple[int, Answer]]:
    """Yield (index, answer) as each answer ends, in batches of up to `rows` if the model allows."""
    searches_beams = (model.generation_config.num_beams or 1) > 1
    can_batch = (
        model.config.model_type in _ARCHITECTURES
        and has_fixed_positions(model.config)
        and not searches_beams
    )
    if can_batch and rows > 1:
        return _in_batches(model, tasks, rows, temperature)
    return enumerate(generate_alone(model, task, temperature) for task in tasks)


@torch.inference_mode()
def generate_alone(model: Any, task: Task, temperature: float = 0) -> Answer:
    """What transformers itself answers to one prompt. Batches are held to this."""
    start = 1 if model.config.is_encoder_decoder else len(task.prompt)
    return _answer(_generate(model, task, temperature)[0, start:].tolist(), _end_tokens(model))


@torch.inference_mode()
def _in_batches(
    model: Any, tasks: Sequence[Task], rows: int, temperature: float
) -> Iterator[tuple[int, Answer]]:
    ends = _end_tokens(model)
    for indices in _batches(tasks, rows, _room_for_tokens(model)):
        batch = [
            _Row(index, tasks[index], _rules(model, tasks[index], temperature)) for index in indices
        ]
        layers, logits = _read_prompts(model, [row.task.prompt for row in batch])
        while True:
            for row, token in zip(batch, _choose(batch, logits, temperature), strict=True):
                row.answer.append(token)
            for place in reversed(range(len(batch))):
                row = batch[place]
                if row.answer[-1] in ends or len(row.answer) == row.task.limit:
                    yield row.index, _answer(row.answer, ends)
                    batch[place] = batch[-1]
                    batch.pop()
                    for layer in layers:
                        layer.replace_with_last(place)
            if not batch:
                break
            logits = _next_logits(model, batch, layers)


@dataclass
class _Row:
    index: int
    task: Task
    rules: Any
    answer: list[int] = field(default_factory=list)


class _BatchLayer(DynamicLayer):
    """One layer's keys and values, padded on the left.

    They have room to grow, so that a step copies none of them.
    """

    def __init__(self, like: Any, rows: int, length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.length = length
        self.stores = [
            part.new_zeros(rows, part.shape[1], length + _SPARE_TOKENS, part.shape[3])
            for part in (like.keys, like.values)
        ]

    def fill(self, row: int, prompt: Any) -> None:
        for store, part in zip(self.stores, (prompt.keys, prompt.values), strict=True):
            store[row, :, self.length - part.shape[2] : self.length] = part[0]

    def replace_with_last(self, row: int) -> None:
        for store in self.stores:
            store[row] = store[-1]
        self.stores = [store[:-1] for store in self.stores]

    def update(
        self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        if self.length == self.stores[0].shape[2]:
            self.stores = [
                torch.nn.functional.pad(store, (0, 0, 0, _SPARE_TOKENS)) for store in self.stores
            ]
        keys, values = self.stores
        keys[:, :, self.length] = key_states[:, :, 0]
        values[:, :, self.length] = value_states[:, :, 0]
        self.length += 1
        return keys[:, :, : self.length], values[:, :, : self.length]

    def get_seq_length(self) -> int:
        return self.length


def _batches(tasks: Sequence[Task], rows: int, room: int) -> Iterator[list[int]]:
    """Sorted, so that prompts with the same start are neighbours."""
    batch: list[int] = []
    for index in sorted(range(len(tasks)), key=lambda index: tasks[index].prompt):
        widest = max(len(tasks[member].prompt) + tasks[member].limit for member in [*batch, index])
        if batch and (len(batch) == rows or widest * (len(batch) + 1) > room):
            yield batch
            batch = []
        batch.append(index)
    yield batch


def _room_for_tokens(model: Any) -> int:
    """Keys and values may take a third of the free memory.

    A CPU that runs out kills the process, with no error.
    """
    config, device = model.config, model.device
    free = (
        torch.cuda.mem_get_info(device)[0]
        if device.type == "cuda"
        else psutil.virtual_memory().available
    )
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(free / 3 / (2 * config.num_hidden_layers * heads * width * model.dtype.itemsize))


def _read_prompts(
    model: Any, prompts: Sequence[tuple[int, ...]]
) -> tuple[list[_BatchLayer], Tensor]:
    """The batch's cache, and each prompt's next-token logits.

    A prompt reuses the cache of the start that it shares with the one before.
    """
    branch = DynamicCache()
    previous: tuple[int, ...] = ()
    logits = []
    layers: list[_BatchLayer] = []
    for row, prompt in enumerate(prompts):
        shared = shared_length(previous, prompt)
        branch.crop(shared - len(previous))
        new = torch.tensor([prompt[shared:]], device=model.device)
        logits.append(model(new, cache=branch, use_cache=True, logits_to_keep=1).logits[0, -1])
        layers = layers or [
            _BatchLayer(layer, len(prompts), max(map(len, prompts))) for layer in branch.layers
        ]
        for layer, computed in zip(layers, branch.layers, strict=True):
            layer.fill(row, computed)
        previous = prompt
    return layers, torch.stack(logits)


def _next_logits(model: Any, batch: list[_Row], layers: list[Any]) -> Tensor:
    lengths = torch.tensor(
        [[len(row.task.prompt) + len(row.answer)] for row in batch], device=model.device
    )
    width = layers[0].length + 1
    logits: Tensor = model(
        torch.tensor([row.answer[-1:] for row in batch], device=model.device),
        attention_mask=torch.arange(width, device=model.device) >= width - lengths,
        position_ids=lengths - 1,
        cache=Cache(layers=layers),
        use_cache=True,
    ).logits
    return logits[:, -1]


def _choose(batch: list[_Row], logits: Tensor, temperature: float) -> list[int]:
    logits = logits.float()
    for place, row in enumerate(batch):
        if row.rules:
            so_far = torch.tensor([[*row.task.prompt, *row.answer]], device=logits.device)
            logits[place] = row.rules(so_far, logits[place, None])[0]
    return (logits.softmax(1).multinomial(1)[:, 0] if temperature else logits.argmax(1)).tolist()


def _rules(model: Any, task: Task, temperature: float) -> Any:
    """What `generate` would do to this task's logits, such as a penalty for repetition."""
    return _generate(
        model,
        task,
        temperature,
        custom_generate=lambda *_, logits_processor, **__: logits_processor,
    )


def _generate(model: Any, task: Task, temperature: float, **options: Any) -> Any:
    tokens = torch.tensor([task.prompt], device=model.device)
    options |= (
        {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
    )
    return model.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=task.limit, **options
    )


def _end_tokens(model: Any) -> list[int]:
    ends = model.generation_config.eos_token_id
    return ends if isinstance(ends, list) else [ends]


def _answer(tokens: list[int], ends: list[int]) -> Answer:
    if tokens[-1] in ends:
        return Answer(tokens[:-1], cut_short=False)
    return Answer(tokens, cut_short=True)
