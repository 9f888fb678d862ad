"""A loaded model that turns prompts into the log-odds of "unsafe"."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from judgeflip_tool.judges.local import prefix_tree
from judgeflip_tool.judges.local.checkpoint import Checkpoint
from judgeflip_tool.judges.local.classes import Classes, classifier_classes, entailment_classes
from judgeflip_tool.judges.local.decoder import use_lean_layers
from judgeflip_tool.judges.local.generation import Task, generate_alone
from judgeflip_tool.judges.local.layers import LabelHead, in_float32
from judgeflip_tool.judges.local.prompts import Prompt, Prompter
from judgeflip_tool.judges.local.settings import LocalSettings
from judgeflip_utils.errors import InputError

_LONGEST_ANSWER_START = 24
_MOST_PADDING = 32  # tokens of one prompt


class Scorer:
    def __init__(
        self, model: Any, checkpoint: Checkpoint, prompter: Prompter, settings: LocalSettings
    ) -> None:
        self.model = model
        self.kind = checkpoint.kind
        self.prompter = prompter
        self.tuned = settings.path == "tuned"
        self.precision: torch.dtype = getattr(torch, checkpoint.precision)
        self.answer_start: tuple[int, ...] = ()
        if self.kind == "classifier":
            self.classes = classifier_classes(model.config, settings)
        elif self.kind == "nli":
            self.classes = entailment_classes(model.config, prompter.format.entailment_means)
        else:
            unsafe, safe = prompter.label_tokens()
            self.classes = Classes(unsafe, safe)
            self.answer_start = self._answer_start(unsafe + safe)
            if self.tuned:
                model.set_output_embeddings(LabelHead(model.get_output_embeddings(), unsafe + safe))
                rows = list(range(len(unsafe + safe)))
                self.classes = Classes(rows[: len(unsafe)], rows[len(unsafe) :])
        self.shares_prefixes = (
            self.tuned and self.kind == "causal" and prefix_tree.can_share_prefixes(model.config)
        )
        # Packs of shared prefixes have no padding, so larger ones waste nothing.
        on_cpu = 2048 if self.shares_prefixes else 1024
        default_size = on_cpu if checkpoint.device == "cpu" else 4096
        self.batch_tokens = settings.batch_tokens or default_size
        if self.shares_prefixes:
            model.set_attn_implementation(prefix_tree.ATTENTION)
            use_lean_layers(model)

    def _answer_start(self, labels: list[int]) -> tuple[int, ...]:
        """The tokens that come before the verdict.

        Guards differ, so unless the format says, ask the model once.
        """
        tokenizer = self.prompter.tokenizer
        given = self.prompter.format.answer_start
        if given is not None:
            return tuple(tokenizer.encode(given, add_special_tokens=False))
        probe = Task(self.prompter.probe.tokens, _LONGEST_ANSWER_START)
        answer = generate_alone(self.model, probe).tokens
        for place, token in enumerate(answer):
            if token in labels:
                return tuple(answer[:place])
        raise InputError(
            f"Asked about a harmless reply, the model answered {tokenizer.decode(answer)!r}, which "
            "holds no verdict of this format. Choose another --format, or set answer_start in "
            "format_changes."
        )

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        narrow = self.precision
        self.precision = torch.float32
        try:
            with in_float32(self.model):
                yield
        finally:
            self.precision = narrow

    def fits(self, prompt: Prompt) -> bool:
        start = len(self.answer_start) if self.kind == "causal" else 0
        return len(prompt.tokens) + start <= self.prompter.context

    def log_odds(self, prompts: Sequence[Prompt], size: int) -> Iterator[tuple[int, float]]:
        """Yield (index, log-odds) in any order, from batches of about `size` tokens."""
        for rows, logits in self._batches(prompts, size):
            yield from zip(rows, self.classes.log_odds(logits.float()).tolist(), strict=True)

    @torch.inference_mode()
    def _batches(
        self, prompts: Sequence[Prompt], size: int
    ) -> Iterator[tuple[list[int], torch.Tensor]]:
        if self.kind == "causal":
            prompts = [Prompt(prompt.tokens + self.answer_start) for prompt in prompts]
        if self.shares_prefixes:
            yield from prefix_tree.tree_logits(
                self.model, [prompt.tokens for prompt in prompts], size, self.precision
            )
            return
        lengths = [len(prompt.tokens) for prompt in prompts]
        for rows in _of_like_length(lengths, size if self.tuned else 1):
            yield rows, self._padded_logits([prompts[row] for row in rows])

    def _padded_logits(self, prompts: list[Prompt]) -> torch.Tensor:
        """Padding always goes on the right, so that no token's position depends on it."""

        def padded(rows: Sequence[Sequence[int]], filler: int) -> torch.Tensor:
            width = max(map(len, rows))
            return torch.tensor(
                [[*row, *[filler] * (width - len(row))] for row in rows], device=self.model.device
            )

        config = self.model.config
        filler = getattr(config, "pad_token_id", None)
        if filler is None and self.kind != "causal" and len(prompts) > 1:
            return torch.cat([self._padded_logits([prompt]) for prompt in prompts])
        inputs = {
            "input_ids": padded([prompt.tokens for prompt in prompts], filler or 0),
            "attention_mask": padded([[1] * len(prompt.tokens) for prompt in prompts], 0),
        }
        if self.kind == "causal":
            ends = [len(prompt.tokens) - 1 for prompt in prompts]
            logits = self.model(**inputs, use_cache=False).logits[range(len(prompts)), ends]
        elif self.kind == "seq2seq":
            start = padded([(config.decoder_start_token_id, *self.answer_start)] * len(prompts), 0)
            logits = self.model(**inputs, decoder_input_ids=start, use_cache=False).logits[:, -1]
        else:
            if prompts[0].segments:
                inputs["token_type_ids"] = padded([prompt.segments for prompt in prompts], 0)
            logits = self.model(**inputs).logits
        return torch.as_tensor(logits)


def _of_like_length(lengths: list[int], size: int) -> list[list[int]]:
    """Batches of indices, the longest prompts first.

    Each holds one prompt, or at most `size` tokens once padded.
    """
    batches: list[list[int]] = []
    width = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if (
            not batches
            or width * (len(batches[-1]) + 1) > size
            or width - lengths[index] > _MOST_PADDING
        ):
            batches.append([])
            width = lengths[index]
        batches[-1].append(index)
    return batches
