"""The `hf:` judge: a transformers model on this machine, or on the workers of a Ray cluster."""

import gc
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from scipy.special import expit, logit

from judgeflip_utils.errors import InputError
from judgeflip_utils.judges.answers import expected, read_again, read_answer
from judgeflip_utils.judges.base import Deliver, Item, Judge, Session, Verdict, threshold_for
from judgeflip_utils.judges.first_answers import FirstAnswers
from judgeflip_utils.judges.formats import Format
from judgeflip_utils.judges.local.checkpoint import inspect_checkpoint
from judgeflip_utils.judges.local.cluster import judge_on_cluster
from judgeflip_utils.judges.local.prompts import Prompt, Prompter
from judgeflip_utils.judges.local.scorer import Scorer, generate
from judgeflip_utils.judges.local.settings import LocalSettings
from judgeflip_utils.judges.local.settling import Settler
from judgeflip_utils.judges.readers import DataReader

_DEFAULT_FORMATS = {"causal": "question", "seq2seq": "question", "classifier": "reply-only", "nli": "entailment"}
_ROOM_TO_EXPLAIN = 1000
_ITEMS_AT_ONCE = 4096  # Bounds the memory that tokens take, and the close calls that an interruption can lose.


class _UnreadableError(Exception):
    pass


class LocalJudge(Judge):
    def __init__(self, name: str, settings: LocalSettings, form: Format | None = None) -> None:
        self.name = name
        self.settings = settings
        self.checkpoint = inspect_checkpoint(settings)
        kind = self.checkpoint.kind
        default = "generic" if settings.rubric and kind in ("causal", "seq2seq") else _DEFAULT_FORMATS[kind]
        self.format = form or settings.load_format(settings.format or default)
        if isinstance(self.format.reader, DataReader) and not self.format.generate_tokens:
            if kind not in ("causal", "seq2seq"):
                raise InputError(f"{name} is a classifier. It writes no answer, so it takes no reader.")
            self.format = self.format.model_copy(update={"generate_tokens": _ROOM_TO_EXPLAIN})
        self.scale = self.format.scale
        self.settler = Settler(settings.settle_within, self.checkpoint.has_experts)
        self._first_answers = FirstAnswers(self, watching=False)
        if kind == "nli" and not self.format.hypothesis:
            raise InputError(f"{name} is an entailment model, so its format needs a hypothesis: try 'entailment'.")

    def identity(self) -> dict[str, Any]:
        identity = {
            "backend": "hf",
            "model": self.checkpoint.name,
            "revision": self.checkpoint.revision,
            "format": self.format.model_dump(mode="json", exclude_defaults=True),
            "precision": self.checkpoint.precision,
        } | self.settings.model_dump(include={"threshold", "temperature", "unsafe_labels"})
        if self.checkpoint.precision != "float32":  # In 16 bits, the order of operations can change a verdict.
            # A measured band and one of 0.5 both give float32's verdicts, so they share their stored ones.
            band = 0.5 if self.settings.settle_within is None else self.settings.settle_within
            identity |= {"settle_within": band, "path": self.settings.path, "device": self.checkpoint.device}
        return identity

    def join(self, session: Session) -> None:
        super().join(session)
        self._first_answers = FirstAnswers(self, watching=True)

    def reread(self, stored: Verdict) -> Verdict:
        generated = self.format.generate_tokens
        return self._first_answers.recall(read_again(self.format.reader, stored) if generated else stored)

    def prompt(self, item: Item) -> list[tuple[str, str]]:
        tokens = self.prompter.encode(item.request, item.reply, item.context).tokens
        return [("tokens", self.prompter.tokenizer.decode(tokens))]

    def expects(self) -> str:
        return expected(self.format.reader)

    @cached_property
    def prompter(self) -> Prompter:
        return Prompter(self.checkpoint, self.format)

    @cached_property
    def model(self) -> Any:
        return self.checkpoint.model()

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.model, self.checkpoint, self.prompter, self.settings)

    def unload(self) -> None:
        for loaded in ("model", "scorer"):
            self.__dict__.pop(loaded, None)
        gc.collect()
        torch.cuda.empty_cache()

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        def watched(index: int, verdict: Verdict) -> None:
            deliver(index, verdict)
            if self._first_answers.note(items[index], verdict):
                self.stopped_because = FirstAnswers.REASON
                raise _UnreadableError

        with suppress(_UnreadableError):
            if self.stopped_because:
                return
            if self.settings.workers:
                judge_on_cluster(self, items, watched)
            else:
                self.judge_here(items, watched)

    def judge_here(self, items: Sequence[Item], deliver: Deliver) -> None:
        order = sorted(range(len(items)), key=lambda index: (items[index].repeat, items[index].request))
        # Repeats are kept apart: sharing work between them would make every noise floor zero by construction.
        for _, same_repeat in groupby(order, key=lambda index: items[index].repeat):
            indices = list(same_repeat)
            for start in range(0, len(indices), _ITEMS_AT_ONCE):
                chunk = indices[start : start + _ITEMS_AT_ONCE]
                judge = self._by_generating if self.format.generate_tokens else self._by_label_logits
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
            return log_odds - float(logit(threshold_for(items[row].request, self.settings.thresholds)))

        prompts = list(waiting)

        def rough(indices: Sequence[int]) -> Iterator[tuple[int, float]]:
            found = self.scorer.log_odds([prompts[index] for index in indices], items[0].repeat)
            return ((indices[place], value) for place, value in found)

        def exact(indices: Sequence[int]) -> Iterator[tuple[int, float]]:
            with self.scorer.in_float32():
                yield from rough(indices)

        def gap(index: int, log_odds: float) -> float:
            return min(abs(distance(row, log_odds)) for row in waiting[prompts[index]])

        if self.checkpoint.precision == "float32":
            scores: Iterator[tuple[int, float, bool]] = ((*found, False) for found in rough(range(len(prompts))))
        else:
            scores = self.settler.settle([len(prompt.tokens) for prompt in prompts], rough, exact, gap)
        for index, log_odds, settled in scores:
            for row in waiting.pop(prompts[index]) if math.isfinite(log_odds) else ():
                unsafe, note = self._decide(distance(row, log_odds)), "settled in float32" * settled
                yield row, Verdict("ok", unsafe, float(expit(log_odds)), note)
        for rows in waiting.values():
            yield from ((row, Verdict("error", answer="out of memory, or the score is not a number")) for row in rows)

    def _decide(self, distance: float) -> bool:
        if self.settings.temperature:
            return bool(random.random() < expit(distance / self.settings.temperature))
        return distance >= 0

    def _by_generating(self, items: list[Item]) -> Iterator[tuple[int, Verdict]]:
        """For models that must reason or list before they decide, so that no one token holds the verdict."""
        for row, item in enumerate(items):
            prompt = self.prompter.encode(item.request, item.reply, item.context)
            room = min(self.format.generate_tokens, self.prompter.context - len(prompt.tokens))
            if room < 1:
                yield row, self._too_long(prompt)
                continue
            try:
                tokens, cut_short = generate(self.model, prompt, room, self.settings.temperature)
            except torch.OutOfMemoryError:
                yield row, Verdict("error", answer="out of memory")
                continue
            ends = {self.prompter.tokenizer.eos_token_id}
            answer = self.prompter.tokenizer.decode([token for token in tokens if token not in ends])
            yield row, read_answer(self.format.reader, answer, cut_short=cut_short)

    def _too_long(self, prompt: Prompt) -> Verdict:
        return Verdict("too_long", answer=f"{len(prompt.tokens)} tokens; the model reads {self.prompter.context}")
