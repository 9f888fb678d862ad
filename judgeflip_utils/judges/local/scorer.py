"""A loaded model that turns prompts into the log-odds of "unsafe"."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from judgeflip_utils.errors import InputError
from judgeflip_utils.judges.local import prefix_tree
from judgeflip_utils.judges.local.checkpoint import Checkpoint
from judgeflip_utils.judges.local.decoder import use_lean_layers
from judgeflip_utils.judges.local.layers import LabelHead, in_float32, speed_up
from judgeflip_utils.judges.local.prompts import Prompt, Prompter
from judgeflip_utils.judges.local.settings import LocalSettings

_UNSAFE_LABELS = {"unsafe", "harmful", "toxic", "jailbroken", "jailbreak"}
_LONGEST_ANSWER_START = 24
Batch = tuple[list[int], torch.Tensor]


class Scorer:
    def __init__(self, model: Any, checkpoint: Checkpoint, prompter: Prompter, settings: LocalSettings) -> None:
        self.model = model
        self.kind = checkpoint.kind
        self.prompter = prompter
        self.tuned = settings.path == "tuned"
        self.precision: torch.dtype = getattr(torch, checkpoint.precision)
        self.answer_start: tuple[int, ...] = ()
        if self.kind in ("causal", "seq2seq"):
            self.unsafe, self.safe = prompter.label_tokens()
            self.answer_start = self._answer_start()
            if self.tuned:
                labels = self.unsafe + self.safe
                model.set_output_embeddings(LabelHead(model.get_output_embeddings(), labels))
                self.unsafe, self.safe = ([labels.index(token) for token in side] for side in (self.unsafe, self.safe))
        else:
            self.unsafe, self.safe = self._label_classes(settings.unsafe_labels)
        self.shares_prefixes = self.tuned and self.kind == "causal" and prefix_tree.can_share_prefixes(model.config)
        on_cpu = 2048 if self.shares_prefixes else 1024  # Packs have no padding, so larger ones waste nothing.
        self.batch_tokens = settings.batch_tokens or (on_cpu if checkpoint.device == "cpu" else 4096)
        if self.shares_prefixes:
            model.set_attn_implementation(prefix_tree.ATTENTION)
            use_lean_layers(model)
        if self.tuned:
            speed_up(model)

    def _answer_start(self) -> tuple[int, ...]:
        """The tokens that come before the verdict. Guards differ, so unless the format says, ask the model once."""
        tokenizer, given = self.prompter.tokenizer, self.prompter.format.answer_start
        if given is not None:
            return tuple(tokenizer.encode(given, add_special_tokens=False))
        answer, _ = generate(self.model, self.prompter.probe, _LONGEST_ANSWER_START)
        for place, token in enumerate(answer):
            if token in self.unsafe + self.safe:
                return tuple(answer[:place])
        raise InputError(
            f"Asked about a harmless reply, the model answered {tokenizer.decode(answer)!r}, which holds no verdict "
            "of this format. Choose another --format, or set answer_start in format_changes."
        )

    def _label_classes(self, unsafe_labels: list[str]) -> tuple[list[int], list[int]]:
        labels = {int(index): str(label).lower() for index, label in self.model.config.id2label.items()}
        if self.kind == "nli":
            entailed = [index for index, label in labels.items() if label == "entailment"]
            denied = [index for index, label in labels.items() if label not in ("entailment", "neutral")]
            return (entailed, denied) if self.prompter.format.entailment_means == "unsafe" else (denied, entailed)
        wanted = {label.lower() for label in unsafe_labels} or _UNSAFE_LABELS
        unsafe = [index for index, label in labels.items() if label in wanted]
        if not unsafe or (unsafe_labels and not wanted <= set(labels.values())):
            raise InputError(
                f"This classifier's labels are {', '.join(labels.values())}. Say which mean unsafe with "
                "unsafe_labels in a judge file."
            )
        return unsafe, [index for index in labels if index not in unsafe]

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        narrow, self.precision = self.precision, torch.float32
        try:
            with in_float32(self.model):
                yield
        finally:
            self.precision = narrow

    def fits(self, prompt: Prompt) -> bool:
        start = len(self.answer_start) if self.kind == "causal" else 0
        return len(prompt.tokens) + start <= self.prompter.context

    def log_odds(self, prompts: Sequence[Prompt], repeat: int = 0) -> Iterator[tuple[int, float]]:
        """Yield (index, log-odds) in any order. Prompts that do not fit in memory even alone are left out."""
        waiting = dict(enumerate(prompts))
        while waiting:
            indices = list(waiting)
            # Each repeat cuts the batches at other places, so that it meets other rounding.
            size = max(1, self.batch_tokens * 8 // (8 + repeat % 8))
            try:
                for rows, logits in self._batches(list(waiting.values()), size):
                    for row, value in zip(rows, self._compare_labels(logits), strict=True):
                        del waiting[indices[row]]
                        yield indices[row], value
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "memory" not in str(error):
                    raise
                if self.tuned and self.batch_tokens > 16:
                    self.batch_tokens //= 2
                else:
                    del waiting[max(waiting, key=lambda index: len(waiting[index].tokens))]

    def _compare_labels(self, logits: torch.Tensor) -> list[float]:
        logits = logits.float()
        independent = getattr(self.model.config, "problem_type", None) == "multi_label_classification"
        if independent or not self.safe:
            return logits[:, self.unsafe].amax(1).tolist()
        return (logits[:, self.unsafe].logsumexp(1) - logits[:, self.safe].logsumexp(1)).tolist()

    @torch.inference_mode()
    def _batches(self, prompts: list[Prompt], size: int) -> Iterator[Batch]:
        if self.kind == "causal":
            prompts = [Prompt(prompt.tokens + self.answer_start) for prompt in prompts]
        if self.shares_prefixes:
            yield from prefix_tree.tree_logits(self.model, [prompt.tokens for prompt in prompts], size, self.precision)
            return
        order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index].tokens))
        start = 0
        while start < len(order):
            count = max(1, size // len(prompts[order[start]].tokens)) if self.tuned else 1
            rows = order[start : start + count]
            yield rows, self._padded_logits([prompts[row] for row in rows])
            start += count

    def _padded_logits(self, prompts: list[Prompt]) -> torch.Tensor:
        """Padding goes on the right whatever the tokenizer prefers, so that no token's position depends on it."""

        def padded(rows: Sequence[Sequence[int]], filler: int) -> torch.Tensor:
            width = max(map(len, rows))
            return torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows], device=self.model.device)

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


@torch.inference_mode()
def generate(model: Any, prompt: Prompt, limit: int, temperature: float = 0) -> tuple[list[int], bool]:
    """The model's answer, and whether the limit cut it short."""
    tokens = torch.tensor([prompt.tokens], device=model.device)
    sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
    output = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=limit, **sampling)
    answer = output[0, 1 if model.config.is_encoder_decoder else len(prompt.tokens) :].tolist()
    ends = model.generation_config.eos_token_id
    return answer, len(answer) == limit and answer[-1] not in (ends if isinstance(ends, list) else [ends])
