"""What can be known about a model before its weights are loaded, and loading them."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from transformers.utils.quantization_config import Mxfp4Config

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint
from judgeflip_utils.judges.local.settings import LocalSettings

Kind = Literal["causal", "seq2seq", "classifier", "nli"]
_LOADERS: dict[Kind, Any] = {
    "causal": transformers.AutoModelForCausalLM,
    "seq2seq": transformers.AutoModelForSeq2SeqLM,
    "classifier": transformers.AutoModelForSequenceClassification,
    "nli": transformers.AutoModelForSequenceClassification,
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str
    config: Any
    kind: Kind
    device: str
    precision: str

    @property
    def has_experts(self) -> bool:
        return any(value for name, value in self.config.get_text_config().to_dict().items() if "experts" in name)

    def load(self, loader: Any, **options: Any) -> Any:
        revision = None if Path(self.name).is_dir() else self.revision
        try:
            return loader.from_pretrained(self.name, revision=revision, **options)
        except ImportError as error:
            raise InputError(f"{self.name} needs another package. {' '.join(str(error).split())[:300]}") from None
        except (OSError, ValueError) as error:
            raise _cannot_load(self.name, error) from None

    def tokenizer(self) -> Any:
        return self.load(transformers.AutoTokenizer)

    def model(self) -> Any:
        # PyTorch's fused attention silently leaves out the soft cap that Gemma 2, and so ShieldGemma, was trained with.
        attention = "eager" if getattr(self.config, "attn_logit_softcapping", None) else None
        options: dict[str, Any] = {"dtype": self.precision, "attn_implementation": attention}
        if _packing(self.config) == "mxfp4":
            # Running it packed takes Accelerate, Triton and kernels from the hub. Unpacked, it needs none of them.
            packed = self.device != "cpu" and all(map(find_spec, ("accelerate", "triton", "kernels")))
            unpack = {"quantization_config": Mxfp4Config(dequantize=True)}
            options |= {"device_map": self.device} if packed else unpack
        model, found = self.load(_LOADERS[self.kind], output_loading_info=True, **options)
        if missing := found["missing_keys"]:
            raise InputError(f"{self.name} has no weights for {min(missing)}, so its verdicts would be random.")
        return model.to(self.device).eval()


def inspect_checkpoint(settings: LocalSettings) -> Checkpoint:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = str(Path(settings.model).expanduser()) if settings.model.startswith("~") else settings.model
    try:
        config = transformers.AutoConfig.from_pretrained(name, revision=settings.revision)
        revision = _revision(name, settings.revision)
    except (OSError, ValueError) as error:
        raise _cannot_load(name, error) from None
    device = _best_device() if settings.device == "auto" else _usable(settings.device)
    precision = _fitting_precision(config, device) if settings.precision == "auto" else settings.precision
    return Checkpoint(name, revision, config, _kind(config), device, precision)


def _revision(name: str, wanted: str | None) -> str:
    if Path(name).is_dir():  # Training again into the same folder must count as a new model.
        files = sorted(path for path in Path(name).iterdir() if path.is_file())
        return fingerprint([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files], 40)
    # The hub's cache keeps each file in a folder named after its commit.
    return Path(str(transformers.utils.hub.cached_file(name, "config.json", revision=wanted))).parent.name


def _kind(config: Any) -> Kind:
    if any(name.endswith("ForSequenceClassification") for name in config.architectures or []):
        return "nli" if "entailment" in {str(label).lower() for label in config.id2label.values()} else "classifier"
    return "seq2seq" if getattr(config, "is_encoder_decoder", False) else "causal"


def _packing(config: Any) -> str | None:
    quantization = getattr(config, "quantization_config", None)
    return quantization.get("quant_method") if isinstance(quantization, dict) else None


def _best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _usable(device: str) -> str:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {device!r} cannot be used: {str(error).splitlines()[0]}") from None
    return device


def _fitting_precision(config: Any, device: str) -> str:
    """16 bits only on an accelerator, and only for weights stored that way: then float32 can settle close calls."""
    # A quantized checkpoint may name no type. What is not packed in it is bfloat16.
    stored = str(config.dtype or ("bfloat16" if _packing(config) else "")).removeprefix("torch.")
    return stored if device != "cpu" and stored in ("bfloat16", "float16") else "float32"


def _cannot_load(name: str, error: Exception) -> InputError:
    return InputError(
        f"Could not load the model {name!r}. Check the name or folder and your network; a gated model needs its "
        f"licence accepted and `hf auth login`. Cause: {' '.join(str(error).split())[:200]}"
    )
