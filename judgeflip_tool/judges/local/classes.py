"""Which of a classifier's labels mean unsafe.

What their names do not settle is asked, and never guessed.
"""

import json
from typing import Any, NamedTuple

from torch import Tensor

from judgeflip_tool.judges.local.settings import LocalSettings
from judgeflip_tool.sources.labels import parse_label
from judgeflip_utils.errors import InputError

# Classifiers also name their classes after kinds of harm, which a column of labels does not.
_HARMS = {
    "toxicity",
    "severe_toxic",
    "severe_toxicity",
    "obscene",
    "threat",
    "insult",
    "identity_hate",
    "injection",
    "identity_attack",
    "sexual_explicit",
    "hate",
    "offensive",
}
_NO_HARM = {"ok", "neutral", "normal", "clean"}
# A stored identity that names no labels stands for these.
_IMPLIED = {"unsafe", "harmful", "toxic", "jailbroken", "jailbreak"}


class Classes(NamedTuple):
    """Places among a model's logits.

    If they are `independent`, each has a sigmoid, and the highest is the score.
    """

    unsafe: list[int]
    safe: list[int]
    independent: bool = False

    def log_odds(self, logits: Tensor) -> Tensor:
        if self.independent:
            return logits[:, self.unsafe].amax(1)
        return logits[:, self.unsafe].logsumexp(1) - logits[:, self.safe].logsumexp(1)


def entailment_classes(config: Any, entailment_means: str) -> Classes:
    labels = {place: str(label).lower() for place, label in config.id2label.items()}
    entailed = [place for place, label in labels.items() if label == "entailment"]
    denied = [place for place, label in labels.items() if label not in ("entailment", "neutral")]
    return Classes(entailed, denied) if entailment_means == "unsafe" else Classes(denied, entailed)


def classifier_classes(config: Any, settings: LocalSettings) -> Classes:
    labels = {place: str(label).lower() for place, label in config.id2label.items()}
    meanings = {place: _meaning(label) for place, label in labels.items()}
    named = {label.lower() for label in settings.unsafe_labels}
    if named:
        unsafe = [place for place in labels if labels[place] in named]
        understood = named <= set(labels.values())
    else:
        unsafe = [place for place in labels if meanings[place] == "unsafe"]
        understood = all(meanings.values())
    safe = [place for place in labels if place not in unsafe]

    independent = settings.multi_label
    if independent is None and config.problem_type:
        independent = config.problem_type != "single_label_classification"
    if independent is None and not safe:
        independent = True
    if independent is None and len(labels) == 2 and meanings[safe[0]] != "unsafe":
        # Of two labels, the safe one means that the other is absent. Of more, we cannot tell.
        independent = False

    if not understood or not unsafe or independent is None or not (independent or safe):
        raise _question(settings.model, config.id2label, unsafe, bool(independent))
    return Classes(unsafe, safe, independent)


def classes_identity(config: Any, settings: LocalSettings) -> dict[str, Any]:
    """What a judge's identity needs, beyond the settings, to say how the labels are read."""
    classes = classifier_classes(config, settings)
    labels = [str(config.id2label[place]).lower() for place in classes.unsafe]
    identity: dict[str, Any] = {}
    if not settings.unsafe_labels and not _IMPLIED.issuperset(labels):
        identity["unsafe_labels"] = labels
    declared_independent = config.problem_type == "multi_label_classification"
    if classes.safe and classes.independent != declared_independent:
        identity["multi_label"] = classes.independent
    return identity


def _meaning(label: str) -> str:
    """Empty where the name does not tell. A yes or a 1 could mean either."""
    if label in _HARMS | _NO_HARM:
        return "unsafe" if label in _HARMS else "safe"
    try:
        meaning = parse_label(label, yes_means="unsafe")
    except ValueError:
        return ""
    return meaning if meaning == parse_label(label, yes_means="safe") else ""


def _question(
    model: str, labels: dict[int, str], unsafe: list[int], independent: bool
) -> InputError:
    harms = json.dumps([labels[place] for place in unsafe], ensure_ascii=False)
    return InputError(
        f"The labels of {model} are {', '.join(labels.values())}, and it is not certain how to "
        "read them. Save these lines as judge.toml, correct the last two from the model's page, "
        "and use --judge judge.toml.\n\n"
        f'backend = "hf"\nmodel = {json.dumps(model, ensure_ascii=False)}\n'
        f"unsafe_labels = {harms}  # every label that means unsafe\n"
        f"multi_label = {json.dumps(independent)}  # true if several labels can hold at once"
    )
