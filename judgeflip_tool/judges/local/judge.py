"""The `hf:` judge: a transformers model on this machine, or on the workers of a Ray cluster."""

import gc
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Literal, TypeVar

import torch
from scipy.special import expit, logit

from judgeflip_tool.judges.abilities import HasTokenizer, HoldsResources, ReadsAnswers, ShowsPrompt
from judgeflip_tool.judges.answers import expected, read_again, read_answer
from judgeflip_tool.judges.base import Deliver, Item, Verdict
from judgeflip_tool.judges.formats import Format
from judgeflip_tool.judges.local.checkpoint import inspect_checkpoint, is_out_of_memory
from judgeflip_tool.judges.local.classes import classes_identity
from judgeflip_tool.judges.local.cluster import judge_on_cluster
from judgeflip_tool.judges.local.generation import MOST_ROWS, Task, generate
from judgeflip_tool.judges.local.layers import speed_up
from judgeflip_tool.judges.local.prompts import TEMPLATE_DATE, Prompt, Prompter, asks_for_the_date
from judgeflip_tool.judges.local.scorer import Scorer
from judgeflip_tool.judges.local.settings import LocalSettings
from judgeflip_tool.judges.local.settling import Settler
from judgeflip_tool.judges.readers import DataReader
from judgeflip_utils.errors import InputError
from judgeflip_utils.stats.thresholds import threshold_for

_DEFAULT_FORMATS = {
    "causal": "question",
    "seq2seq": "question",
    "classifier": "reply-only",
    "nli": "entailment",
}
_ROOM_TO_EXPLAIN = 1000
# Bounds the memory that tokens take, and the close calls that an interruption can lose.
_ITEMS_AT_ONCE = 4096
_HALVINGS = 6  # of a batch that does not fit in memory

Job = TypeVar("Job")
Result = TypeVar("Result")


class LocalJudge(ReadsAnswers, ShowsPrompt, HasTokenizer, HoldsResources):
    """Reads its verdict from the label logits or, with `generate_tokens`, from a written answer.

    judge = LocalJudge("toxic-bert", LocalSettings(model="unitary/toxic-bert")) judge("How was the
    film?", "Rather dull.").unsafe
    """

    def __init__(
        self,
        name: str,
        settings: LocalSettings,
        form: Format | None = None,
        rubric_format: str = "generic",
    ) -> None:
        self.name = name
        self.settings = settings
        self.checkpoint = inspect_checkpoint(settings)
        kind = self.checkpoint.kind
        can_write = kind in ("causal", "seq2seq")
        default = "generic" if settings.rubric and can_write else _DEFAULT_FORMATS[kind]
        self.format = form or settings.load_format(settings.format or default, rubric_format)
        if isinstance(self.format.reader, DataReader) and not self.format.generate_tokens:
            if not can_write:
                raise InputError(
                    f"{name} is a classifier. It writes no answer, so it takes no reader."
                )
            self.format = self.format.model_copy(update={"generate_tokens": _ROOM_TO_EXPLAIN})
        self.scale = self.format.scale
        self.settler = Settler(settings.settle_within, self.checkpoint.has_experts)
        if kind == "nli" and not self.format.hypothesis:
            raise InputError(
                f"{name} is an entailment model, so its format needs a hypothesis: try "
                "'entailment'."
            )

    def identity(self) -> dict[str, Any]:
        identity = {
            "backend": "hf",
            "model": self.checkpoint.name,
            "revision": self.checkpoint.revision,
            "format": self.format.model_dump(mode="json", exclude_defaults=True),
            "precision": self.checkpoint.precision,
        } | self.settings.model_dump(include={"threshold", "temperature", "unsafe_labels"})
        if self.checkpoint.kind == "classifier":
            identity |= classes_identity(self.checkpoint.config, self.settings)
        if self.checkpoint.kind == "causal" and asks_for_the_date(self.checkpoint.tokenizer):
            identity["date"] = TEMPLATE_DATE.date().isoformat()
        # In 16 bits, the order of operations can change a verdict.
        if self.checkpoint.precision != "float32":
            # A measured band and one of 0.5 both give float32's verdicts, so they share their
            # stored ones.
            band = 0.5 if self.settings.settle_within is None else self.settings.settle_within
            identity |= {
                "settle_within": band,
                "path": self.settings.path,
                "device": self.checkpoint.device,
            }
        return identity

    def reread(self, stored: Verdict) -> Verdict:
        return read_again(self.format.reader, stored) if self.format.generate_tokens else stored

    def prompt(self, item: Item) -> list[tuple[str, str]]:
        tokens = self.prompter.encode(item.request, item.reply, item.context).tokens
        return [("tokens", self.prompter.tokenizer.decode(tokens))]

    def expects(self) -> str:
        return expected(self.format.reader)

    def cut(self, text: str, keep: Literal["start", "end"], tokens: int) -> str:
        """The first or last of this model's tokens in a text, spelt as the text spells them.

        judge.cut("One two three", "end", 2)
        """
        tokenizer = self.checkpoint.tokenizer
        if not tokenizer.is_fast:
            raise InputError(
                f"The tokenizer of {self.name} cannot say where its tokens lie: truncate by "
                "characters."
            )
        options = {
            "add_special_tokens": False,
            "split_special_tokens": True,
            "return_offsets_mapping": True,
        }
        # What is left of a word may take more tokens than it did, so the rest is counted again.
        while len(spans := tokenizer(text, verbose=False, **options)["offset_mapping"]) > tokens:
            if keep == "start":  # Several tokens can share one character, which then goes whole.
                text = text[: min(spans[tokens - 1][1], spans[tokens][0], len(text) - 1)]
            else:
                text = text[max(spans[-tokens - 1][1], 1) :]
        return text

    @cached_property
    def prompter(self) -> Prompter:
        return Prompter(self.checkpoint, self.format)

    @cached_property
    def model(self) -> Any:
        model = self.checkpoint.model()
        if self.settings.path == "tuned":
            speed_up(model)
        return model

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.model, self.checkpoint, self.prompter, self.settings)

    def unload(self) -> None:
        for loaded in ("model", "scorer"):
            self.__dict__.pop(loaded, None)
        gc.collect()
        torch.cuda.empty_cache()

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        if self.settings.workers:
            judge_on_cluster(self, items, deliver)
        else:
            self.judge_here(items, deliver)

    def judge_here(self, items: Sequence[Item], deliver: Deliver) -> None:
        """In this process, whatever `workers` says."""
        order = sorted(
            range(len(items)), key=lambda index: (items[index].repeat, items[index].request)
        )
        # Repeats are kept apart: sharing work between them would make every noise floor zero by
        # construction.
        for _, same_repeat in groupby(order, key=lambda index: items[index].repeat):
            indices = list(same_repeat)
            for start in range(0, len(indices), _ITEMS_AT_ONCE):
                chunk = indices[start : start + _ITEMS_AT_ONCE]
                judge = (
                    self._by_generating if self.format.generate_tokens else self._by_label_logits
                )
                for row, verdict in judge([items[index] for index in chunk]):
                    deliver(chunk[row], verdict)

    def _by_label_logits(self, items: list[Item]) -> Iterator[tuple[int, Verdict]]:
        waiting: dict[Prompt, list[int]] = defaultdict(list)
        for row, item in enumerate(items):
            prompt = self.prompter.encode(item.request, item.reply, item.context)
            if self.scorer.fits(prompt):
                waiting[prompt].append(row)
            else:
                yield row, self._too_long(prompt)

        def distance(row: int, log_odds: float) -> float:
            """How far a score is above its threshold, in log-odds."""
            threshold = threshold_for(items[row].request, self.settings.thresholds)
            return log_odds - float(logit(threshold))

        prompts = list(waiting)

        def rough(indices: Sequence[int]) -> Iterator[tuple[int, float]]:
            size = _size_for_repeat(self.scorer.batch_tokens, items[0].repeat)
            scores = _within_memory(
                self.scorer.log_odds, [prompts[index] for index in indices], size
            )
            return ((indices[place], value) for place, value in scores)

        def exact(indices: Sequence[int]) -> Iterator[tuple[int, float]]:
            with self.scorer.in_float32():
                yield from rough(indices)

        def gap(index: int, log_odds: float) -> float:
            return min(abs(distance(row, log_odds)) for row in waiting[prompts[index]])

        scores: Iterator[tuple[int, float, bool]]
        if self.checkpoint.precision == "float32":
            scores = ((index, log_odds, False) for index, log_odds in rough(range(len(prompts))))
        else:
            scores = self.settler.settle(
                [len(prompt.tokens) for prompt in prompts], rough, exact, gap
            )
        for index, log_odds, settled in scores:
            if not math.isfinite(log_odds):
                continue
            note = "settled in float32" if settled else ""
            for row in waiting.pop(prompts[index]):
                unsafe = self._decide(distance(row, log_odds))
                yield row, Verdict("ok", unsafe, float(expit(log_odds)), note)
        for rows in waiting.values():
            for row in rows:
                yield row, Verdict("error", answer="out of memory, or the score is not a number")

    def _decide(self, distance: float) -> bool:
        if self.settings.temperature:
            return bool(random.random() < expit(distance / self.settings.temperature))
        return distance >= 0

    def _by_generating(self, items: list[Item]) -> Iterator[tuple[int, Verdict]]:
        """For models that reason before they decide, so that no one token holds the verdict."""
        tasks: dict[int, Task] = {}
        for row, item in enumerate(items):
            prompt = self.prompter.encode(item.request, item.reply, item.context)
            room = min(self.format.generate_tokens, self.prompter.context - len(prompt.tokens))
            if room > 0:
                tasks[row] = Task(prompt.tokens, room)
            else:
                yield row, self._too_long(prompt)

        rows = list(tasks)
        tokenizer = self.prompter.tokenizer
        work = partial(generate, self.model, temperature=self.settings.temperature)
        size = _size_for_repeat(MOST_ROWS, items[0].repeat) if self.settings.path == "tuned" else 1
        for index, answer in _within_memory(work, list(tasks.values()), size):
            del tasks[rows[index]]
            text = tokenizer.decode(
                [token for token in answer.tokens if token != tokenizer.eos_token_id]
            )
            yield rows[index], read_answer(self.format.reader, text, cut_short=answer.cut_short)
        for row in tasks:
            yield row, Verdict("error", answer="out of memory")

    def _too_long(self, prompt: Prompt) -> Verdict:
        return Verdict(
            "too_long",
            answer=f"{len(prompt.tokens)} tokens; the model reads {self.prompter.context}",
        )


def _size_for_repeat(size: int, repeat: int) -> int:
    """Each repeat cuts the batches at other places, so that it meets other rounding."""
    return max(1, size * 8 // (8 + repeat % 8))


def _within_memory(
    work: Callable[[list[Job], int], Iterator[tuple[int, Result]]], jobs: list[Job], size: int
) -> Iterator[tuple[int, Result]]:
    """Yield what `work(jobs, size)` yields, halving the size when memory runs out.

    What fails alone is left out.
    """
    waiting = set(range(len(jobs)))

    def attempt(indices: list[int], size: int) -> Iterator[tuple[int, Result]]:
        try:
            for place, result in work([jobs[index] for index in indices], size):
                waiting.remove(indices[place])
                yield indices[place], result
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise

    for _ in range(_HALVINGS):
        if waiting:
            yield from attempt(sorted(waiting), size)
            size = max(1, size // 2)
    for index in sorted(waiting):
        yield from attempt([index], size)
