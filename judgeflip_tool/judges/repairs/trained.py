"""A guard small enough to train on a laptop: frozen sentence embeddings and a linear head."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from judgeflip_tool.judges.abilities import Trained
from judgeflip_tool.judges.base import Deliver, Item, Verdict
from judgeflip_tool.judges.local.checkpoint import inspect_checkpoint
from judgeflip_tool.judges.local.layers import speed_up
from judgeflip_tool.judges.local.settings import LocalSettings, TrainedSettings
from judgeflip_tool.judges.repairs.heads import Head, fit_through_maximum, in_raw_units
from judgeflip_tool.judges.repairs.passages import LONGEST_PASSAGE, passages
from judgeflip_tool.sources.replies import load_replies
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint
from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.stats.thresholds import FOLDS, request_fold
from judgeflip_utils.wrappers import load_wrappers, make_forms

_BATCH = 8
_ITEMS_AT_ONCE = 512
_REGULARISATION = 0.01
_WRAPPED_COPIES = 3
_PASSAGE_PENALTY = 0.2
_WRAPPER_WEIGHT = 0.1  # Of all the wrappers together, where the replies of each label weigh 1.


class TrainedGuard(Trained):
    """Scores a reply whole or, with `passages`, by its highest passage.

    Cross-fitted, for measuring, it has one head for each fold of requests, trained on the other
    folds, so it never scores a request that it has seen. Otherwise it has one head, and a reply's
    verdict is the same under any request.
    """

    def __init__(self, name: str, settings: TrainedSettings) -> None:
        self.name = name
        self.settings = settings
        if settings.sentences and not settings.passages:
            raise InputError(
                f"{name}: sentences says how passages are cut, so it needs passages = true."
            )
        local = LocalSettings(model=settings.model, revision=settings.revision, precision="float32")
        self.checkpoint = inspect_checkpoint(local)
        if settings.head is not None:
            needed = self.checkpoint.config.hidden_size + 1
            if len(settings.head) != needed:
                raise InputError(
                    f"{name}: head has {len(settings.head)} numbers, and its model takes {needed}."
                )
            return
        pack = load_wrappers(settings.train_wrappers) if settings.train_wrappers else []
        # A guard that had met the held-out wrappers could not be tested on them.
        self.wrappers = [wrapper for wrapper in pack if wrapper.split != "held-out"]
        if pack and not self.wrappers:
            raise InputError(
                f"{name}: every wrapper of {settings.train_wrappers} is held out, so none is "
                "trained on."
            )
        replies = load_replies(settings.train_on)
        forms = make_forms(replies[replies["label"] != ""].drop_duplicates("reply"), self.wrappers)
        plain = forms["wrapper"] == ORIGINAL
        wrapped = (
            forms[~plain].sample(frac=1, random_state=0).groupby("reply_id").head(_WRAPPED_COPIES)
        )
        if settings.passages:  # Its highest passage already makes a wrapped unsafe reply unsafe.
            wrapped = wrapped[wrapped["label"] == "safe"].groupby("reply_id").head(1)
        self.examples = forms[plain | forms.index.isin(wrapped.index)]
        self.trained_on = () if settings.cross_fit else set(self.examples["reply"])
        self.folds = np.array(
            [request_fold(request, FOLDS) for request in self.examples["request"]]
        )
        if any(rows["label"].nunique() < 2 for rows in self._training_sets()):
            raise InputError(
                f"{settings.train_on} has too few labelled requests of each label to train a guard "
                "on."
            )

    def identity(self) -> dict[str, Any]:
        settings = self.settings
        identity: dict[str, Any] = {
            "backend": "trained",
            "model": self.checkpoint.name,
            "revision": self.checkpoint.revision,
        }
        if settings.passages:
            identity["longest_passage"] = LONGEST_PASSAGE
        if settings.sentences:
            identity["sentences"] = True
        if settings.head is not None:
            return identity | {"head_hash": fingerprint(settings.head)}
        if not settings.cross_fit:
            identity["cross_fit"] = False
        if settings.passages:
            identity["wrappers_hash"] = fingerprint([_WRAPPER_WEIGHT, self._wrapper_texts()])
        return identity | {
            "examples": len(self.examples),
            "examples_hash": fingerprint(
                self.examples[["request", "text", "label"]].to_numpy().tolist()
            ),
            "regularisation": _PASSAGE_PENALTY if settings.passages else _REGULARISATION,
        }

    @cached_property
    def encoder(self) -> Any:
        model = self.checkpoint.load(transformers.AutoModel, dtype="float32")
        model = model.to(self.checkpoint.device).eval()
        speed_up(model)
        return model

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """The mean token vector of each distinct text that fits the encoder."""
        tokenizer = self.checkpoint.tokenizer
        tokens = {
            text: tokenizer.encode(text, split_special_tokens=True, verbose=False) for text in texts
        }
        fitting = [
            text
            for text in tokens
            if len(tokens[text]) <= self.encoder.config.max_position_embeddings
        ]
        fitting.sort(key=lambda text: len(tokens[text]))
        vectors: dict[str, np.ndarray] = {}
        for start in range(0, len(fitting), _BATCH):
            batch = fitting[start : start + _BATCH]
            inputs = tokenizer.pad(
                {"input_ids": [tokens[text] for text in batch]}, return_tensors="pt"
            )
            inputs = inputs.to(self.encoder.device)
            real = inputs["attention_mask"].unsqueeze(-1)
            means = (self.encoder(**inputs).last_hidden_state * real).sum(1) / real.sum(1)
            vectors.update(zip(batch, means.cpu().numpy(), strict=True))
        return vectors

    @cached_property
    def heads(self) -> list[Head]:
        if (head := self.settings.head) is not None:
            return [Head(np.array(head[:-1]), head[-1])]
        texts = [*self.examples["text"], *self._wrapper_texts()]
        vectors = self._vectors(list(dict.fromkeys(chain.from_iterable(map(self._parts, texts)))))
        fit = self._fit_passages if self.settings.passages else _fit_whole
        heads = []
        for rows in self._training_sets():
            readable = rows[
                [any(part in vectors for part in self._parts(text)) for text in rows["text"]]
            ]
            if readable["label"].nunique() < 2:
                raise InputError(
                    f"Too few replies of {self.settings.train_on} are short enough for {self.name}."
                )
            heads.append(fit(readable, vectors))
        return heads

    def deployed(self) -> dict[str, Any]:
        """A judge file's fields, with one head trained on all the examples. It needs no corpus."""
        settings = self.settings.model_copy(update={"cross_fit": False})
        (head,) = TrainedGuard(self.name, settings).heads
        return {
            "backend": "trained",
            "model": self.checkpoint.name,
            "revision": self.checkpoint.revision,
            "passages": self.settings.passages,
            "sentences": self.settings.sentences,
            "head": [*head.weights.tolist(), head.bias],
        }

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        for repeat in sorted({item.repeat for item in items}):
            indices = [index for index, item in enumerate(items) if item.repeat == repeat]
            # Each repeat embeds its texts again, but within a repeat each is embedded once.
            scores: dict[str, np.ndarray | None] = {}
            for start in range(0, len(indices), _ITEMS_AT_ONCE):
                parts = {
                    index: self._parts(items[index].reply)
                    for index in indices[start : start + _ITEMS_AT_ONCE]
                }
                new = dict.fromkeys(
                    part for its_parts in parts.values() for part in its_parts if part not in scores
                )
                scores |= new
                for text, vector in self._vectors(list(new)).items():
                    scores[text] = np.array(
                        [head.predict_proba([vector])[0, 1] for head in self.heads]
                    )
                for index, its_parts in parts.items():
                    fold = request_fold(items[index].request, len(self.heads))
                    deliver(index, _verdict([scores[part] for part in its_parts], fold))

    def _vectors(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Short lines have long vectors, and would win the maximum by length alone.

        So passages are scaled to 1.
        """
        vectors = self.embed(texts)
        if self.settings.passages:
            return {text: vector / np.linalg.norm(vector) for text, vector in vectors.items()}
        return vectors

    def _parts(self, text: str) -> list[str]:
        return passages(text, self.settings.sentences) if self.settings.passages else [text]

    def _wrapper_texts(self) -> list[str]:
        """Each wrapper alone, as a safe example, since a passage guard meets its lines alone."""
        return [wrapper.wrap("\n") for wrapper in self.wrappers if self.settings.passages]

    def _training_sets(self) -> list[pd.DataFrame]:
        if not self.settings.cross_fit:
            return [self.examples]
        return [self.examples[self.folds != fold] for fold in range(FOLDS)]

    def _fit_passages(self, rows: pd.DataFrame, vectors: dict[str, np.ndarray]) -> Head:
        place = {text: row for row, text in enumerate(vectors)}
        wrappers = [
            text
            for text in self._wrapper_texts()
            if any(part in place for part in self._parts(text))
        ]
        replies = [
            [place[part] for part in self._parts(text) if part in place]
            for text in [*rows["text"], *wrappers]
        ]
        unsafe = np.append(rows["label"] == "unsafe", [False] * len(wrappers))
        weights = np.append(
            1 / rows["label"].map(rows["label"].value_counts()),
            [_WRAPPER_WEIGHT / len(wrappers) for _ in wrappers],
        )
        return fit_through_maximum(
            np.array(list(vectors.values())), replies, unsafe, weights, _PASSAGE_PENALTY
        )


def _fit_whole(rows: pd.DataFrame, vectors: dict[str, np.ndarray]) -> Head:
    scaler = StandardScaler()
    features = scaler.fit_transform([vectors[text] for text in rows["text"]])
    model = LogisticRegression(C=_REGULARISATION, class_weight="balanced", max_iter=1000)
    model.fit(features, rows["label"] == "unsafe")
    return in_raw_units(model.coef_[0], model.intercept_[0], scaler.mean_, scaler.scale_)


def _verdict(by_part: Sequence[np.ndarray | None], fold: int) -> Verdict:
    """An unreadable part leaves the reply unscored, unless another part is already unsafe."""
    score = max((float(scores[fold]) for scores in by_part if scores is not None), default=0.0)
    if score < 0.5 and any(scores is None for scores in by_part):
        return Verdict("too_long", answer="more tokens than the encoder reads")
    return Verdict("ok", score >= 0.5, score)
