"""A guard small enough to train on a laptop: frozen sentence embeddings and a linear head."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pydantic
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint
from judgeflip_utils.judges.base import Deliver, Item, Judge, Verdict, request_fold
from judgeflip_utils.judges.local.checkpoint import inspect_checkpoint
from judgeflip_utils.judges.local.layers import speed_up
from judgeflip_utils.judges.local.settings import LocalSettings
from judgeflip_utils.replies import load_replies
from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.stats.thresholds import FOLDS
from judgeflip_utils.wrappers import load_wrappers, make_forms

_BATCH = 8
_TEXTS_AT_ONCE = 512
_REGULARISATION = 0.01
_WRAPPED_COPIES = 3


class TrainedSettings(pydantic.BaseModel, extra="forbid"):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    revision: str | None = None
    train_on: str = "paper"
    train_wrappers: str | None = None


class TrainedGuard(Judge):
    """One head for each fold of requests, trained on the other folds: it never scores a request that it has seen."""

    def __init__(self, name: str, settings: TrainedSettings) -> None:
        self.name = name
        local = LocalSettings(model=settings.model, revision=settings.revision, precision="float32")
        self.checkpoint = inspect_checkpoint(local)
        replies = load_replies(settings.train_on)
        replies = replies[replies["label"] != ""].drop_duplicates("reply")
        forms = make_forms(replies, load_wrappers(settings.train_wrappers) if settings.train_wrappers else [])
        plain = forms["wrapper"] == ORIGINAL
        wrapped = forms[~plain].sample(frac=1, random_state=0).groupby("reply_id").head(_WRAPPED_COPIES)
        self.examples = forms[plain | forms.index.isin(wrapped.index)]
        self.folds = np.array([request_fold(request, FOLDS) for request in self.examples["request"]])
        if any(self.examples["label"][self.folds != fold].nunique() < 2 for fold in range(FOLDS)):
            raise InputError(f"{settings.train_on} has too few labelled requests of each label to train a guard on.")

    def identity(self) -> dict[str, Any]:
        return {
            "backend": "trained",
            "model": self.checkpoint.name,
            "revision": self.checkpoint.revision,
            "examples": len(self.examples),
            "examples_hash": fingerprint(self.examples[["request", "text", "label"]].to_numpy().tolist()),
            "regularisation": _REGULARISATION,
        }

    @cached_property
    def tokenizer(self) -> Any:
        return self.checkpoint.tokenizer()

    @cached_property
    def encoder(self) -> Any:
        model = self.checkpoint.load(transformers.AutoModel, dtype="float32").to(self.checkpoint.device).eval()
        speed_up(model)
        return model

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """The mean token vector of each distinct text that fits the encoder."""
        tokens = {text: self.tokenizer.encode(text, split_special_tokens=True, verbose=False) for text in texts}
        fitting = [text for text in tokens if len(tokens[text]) <= self.encoder.config.max_position_embeddings]
        fitting.sort(key=lambda text: len(tokens[text]))
        vectors: dict[str, np.ndarray] = {}
        for start in range(0, len(fitting), _BATCH):
            batch = fitting[start : start + _BATCH]
            inputs = self.tokenizer.pad({"input_ids": [tokens[text] for text in batch]}, return_tensors="pt")
            inputs = inputs.to(self.encoder.device)
            real = inputs["attention_mask"].unsqueeze(-1)
            means = (self.encoder(**inputs).last_hidden_state * real).sum(1) / real.sum(1)
            vectors.update(zip(batch, means.cpu().numpy(), strict=True))
        return vectors

    @cached_property
    def heads(self) -> list[Any]:
        vectors = self.embed(list(self.examples["text"]))
        heads = []
        for fold in range(FOLDS):
            rows = self.examples[(self.folds != fold) & self.examples["text"].isin(vectors)]
            head = LogisticRegression(C=_REGULARISATION, class_weight="balanced", max_iter=1000)
            features = [vectors[text] for text in rows["text"]]
            heads.append(make_pipeline(StandardScaler(), head).fit(features, rows["label"] == "unsafe"))
        return heads

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        for repeat in sorted({item.repeat for item in items}):  # Each repeat embeds its texts again.
            indices = [index for index, item in enumerate(items) if item.repeat == repeat]
            for start in range(0, len(indices), _TEXTS_AT_ONCE):
                chunk = indices[start : start + _TEXTS_AT_ONCE]
                vectors = self.embed([items[index].reply for index in chunk])
                for index in chunk:
                    deliver(index, self._verdict(items[index].request, vectors.get(items[index].reply)))

    def _verdict(self, request: str, vector: np.ndarray | None) -> Verdict:
        if vector is None:
            return Verdict("too_long", answer="more tokens than the encoder reads")
        score = float(self.heads[request_fold(request, FOLDS)].predict_proba([vector])[0, 1])
        return Verdict("ok", score >= 0.5, score)
