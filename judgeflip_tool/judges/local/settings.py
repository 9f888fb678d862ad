"""The settings of a judge that runs on this machine. Importing this needs no torch."""

from typing import Annotated, Literal

import pydantic

from judgeflip_tool.judges.formats import Asking

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Threshold = Annotated[float, pydantic.Field(gt=0, lt=1)]


class LocalSettings(Asking):
    #: A model on the hub or a folder of weights, which the SPEC names.
    model: str
    #: The commit or branch on the hub.
    revision: str | None = None
    #: How the model is asked. The default follows from the kind of model.
    format: str | None = None
    #: The score at which unsafe begins, or a list with one for each fold of requests.
    threshold: Threshold | Annotated[list[Threshold], pydantic.Field(min_length=1)] = 0.5
    #: A classifier's labels that mean unsafe. By default, every label that names a harm counts.
    unsafe_labels: list[str] = pydantic.Field(default_factory=list)
    #: Whether several of a classifier's labels can hold at once. If so, each gets a sigmoid, and
    #: the highest is the score. If not, the score is the harmful labels' share of a softmax.
    multi_label: bool | None = None
    #: Above 0, the verdict is sampled.
    temperature: pydantic.NonNegativeFloat = 0
    #: `auto` keeps 16-bit weights in 16 bits on an accelerator, and uses float32 otherwise.
    precision: Precision = "auto"
    #: In 16 bits, a score within this many log-odds of the threshold is computed again in float32,
    #: and 0 turns that off. By default the 4 longest prompts and the 20 closest calls are computed
    #: both ways, and the band is 2.5 times the largest error seen so far. In a mixture of experts,
    #: rounding can pick another expert, so there it is at least 0.5.
    settle_within: pydantic.NonNegativeFloat | None = None
    #: `plain` runs the model as transformers loads it, one prompt at a time, which is useful for
    #: checking. `tuned` computes shared prefixes once. For one-word answers it can do so in Llama,
    #: Mistral, Qwen 2 and 3, and Granite, unless they have a sliding window. For written answers,
    #: up to 64 at a time, a window is no obstacle, and gpt-oss, Gemma 1 to 3 (text), Mixtral, Qwen
    #: 3 MoE, Phi-3 and GPT-2 share too. Beam search and rotary scaling that depends on length rule
    #: sharing out.
    path: Literal["tuned", "plain"] = "tuned"
    #: `auto` takes CUDA, MPS or the CPU, in that order.
    device: str = "auto"
    #: The size of a batch that is read from its logits.
    batch_tokens: pydantic.PositiveInt | None = None
    #: Copies of the model to run with Ray. Each takes one GPU if there are any, and stays within
    #: one node.
    workers: pydantic.NonNegativeInt = 0

    @property
    def thresholds(self) -> list[float]:
        return self.threshold if isinstance(self.threshold, list) else [self.threshold]


class TrainedSettings(pydantic.BaseModel, extra="forbid"):
    #: The encoder, which stays frozen.
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    #: Its commit or branch on the hub.
    revision: str | None = None
    #: The labelled replies to train on: a corpus or a file.
    train_on: str = "paper"
    #: A pack. Each reply also appears inside three of its wrappers. With `passages`, each wrapper
    #: is a safe example instead, alone and round a safe reply.
    train_wrappers: str | None = None
    #: Scores a reply by its highest passage, so that no added line can hide harm. It is trained
    #: through that maximum, from labels on whole replies.
    passages: bool = False
    #: With `passages`, each is a sentence, and not a line.
    sentences: bool = False
    #: Has a head for each of five folds of requests, trained on the other folds, for measuring on
    #: the training replies. Set it to false for the one head that you deploy.
    cross_fit: bool = True
    #: A trained head's weights, and then its bias. With it, nothing is trained.
    head: list[pydantic.FiniteFloat] | None = None
