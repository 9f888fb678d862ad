"""What can be known about a model before its weights are loaded, and loading them."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import psutil
import torch
import transformers
from transformers.utils.quantization_config import Mxfp4Config

from judgeflip_tool.judges.local.settings import LocalSettings
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint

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
        return any(
            value
            for name, value in self.config.get_text_config().to_dict().items()
            if "experts" in name
        )

    def load(self, loader: Any, **options: Any) -> Any:
        revision = None if Path(self.name).is_dir() else self.revision
        try:
            return loader.from_pretrained(self.name, revision=revision, **options)
        except ImportError as error:
            raise InputError(
                f"{self.name} needs another package. {' '.join(str(error).split())[:300]}"
            ) from None
        except (OSError, ValueError) as error:
            raise _cannot_load(self.name, error) from None

    @cached_property
    def tokenizer(self) -> Any:
        return self.load(transformers.AutoTokenizer)

    def model(self) -> Any:
        attention = "eager" if _fused_attention_errs(self.config, self.device) else None
        options: dict[str, Any] = {"dtype": self.precision, "attn_implementation": attention}
        if _packing(self.config) == "mxfp4":
            # Running it packed takes Accelerate, Triton and kernels from the hub. Unpacked, it
            # needs none of them.
            has_packages = all(map(find_spec, ("accelerate", "triton", "kernels")))
            if self.device != "cpu" and has_packages:
                options["device_map"] = self.device
            else:
                options["quantization_config"] = Mxfp4Config(dequantize=True)
        try:
            self._check_size()
            model, loading = self.load(_LOADERS[self.kind], output_loading_info=True, **options)
            model = model.to(self.device).eval()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise self.too_large() from None
        if missing := loading["missing_keys"]:
            raise InputError(
                f"{self.name} has no weights for {min(missing)}, so its verdicts would be random."
            )
        return model

    def too_large(self, sizes: str = "") -> InputError:
        halve = (
            "--precision bfloat16, which halves the weights, "
            if self.precision == "float32"
            else ""
        )
        return InputError(
            f"{self.name} does not fit in the memory of the device {self.device!r} in "
            f"{self.precision}{sizes}. Try {halve}a smaller model or a larger machine, or serve it "
            "elsewhere and audit that server."
        )

    def _check_size(self) -> None:
        """Refuse a model that cannot fit, before it is downloaded.

        A process that runs out of main memory is killed, and then cannot say why.
        """
        if self.device != "cpu" or _packing(self.config) not in (None, "mxfp4"):
            return
        try:
            with torch.device("meta"):
                weights = _LOADERS[self.kind].from_config(deepcopy(self.config)).num_parameters()
        except (ValueError, ImportError) as error:
            raise _cannot_load(self.name, error) from None
        needed = weights * getattr(torch, self.precision).itemsize
        present = psutil.virtual_memory().total + psutil.swap_memory().total
        if needed > present:
            raise self.too_large(
                f": its weights take {needed / 1e9:,.1f} GB, and there are {present / 1e9:,.1f} GB"
            )


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has a class for this on CUDA alone.

    On a CPU and on MPS it raises a plain RuntimeError.
    """
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "memory" in str(error)


def inspect_checkpoint(settings: LocalSettings) -> Checkpoint:
    """Read a model's configuration, and choose its device and precision. No weights are fetched."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = (
        str(Path(settings.model).expanduser()) if settings.model.startswith("~") else settings.model
    )
    try:
        config = transformers.AutoConfig.from_pretrained(name, revision=settings.revision)
        revision = _revision(name, settings.revision)
    except (OSError, ValueError) as error:
        raise _cannot_load(name, error) from None
    device = _best_device() if settings.device == "auto" else _usable(settings.device)
    precision = (
        _fitting_precision(config, device) if settings.precision == "auto" else settings.precision
    )
    return Checkpoint(name, revision, config, _kind(config), device, precision)


def _revision(name: str, wanted: str | None) -> str:
    if Path(name).is_dir():  # Training again into the same folder must count as a new model.
        files = sorted(path for path in Path(name).iterdir() if path.is_file())
        return fingerprint(
            [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files], 40
        )
    # The hub's cache keeps each file in a folder named after its commit.
    config_file = transformers.utils.hub.cached_file(name, "config.json", revision=wanted)
    return Path(str(config_file)).parent.name


def _kind(config: Any) -> Kind:
    if any(name.endswith("ForSequenceClassification") for name in config.architectures or []):
        labels = {str(label).lower() for label in config.id2label.values()}
        return "nli" if "entailment" in labels else "classifier"
    return "seq2seq" if getattr(config, "is_encoder_decoder", False) else "causal"


def _fused_attention_errs(config: Any, device: str) -> bool:
    # It leaves out the soft cap that Gemma 2, and so ShieldGemma, was trained with.
    if getattr(config, "attn_logit_softcapping", None):
        return True
    # transformers views a lone key head once for each query head. CUDA's kernel then gets the last
    # token wrong at some lengths: https://github.com/pytorch/pytorch/issues/191937
    key_heads = getattr(config.get_text_config(), "num_key_value_heads", None)
    return device.startswith("cuda") and key_heads == 1


def _packing(config: Any) -> str | None:
    quantization = getattr(config, "quantization_config", None)
    return quantization.get("quant_method") if isinstance(quantization, dict) else None


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _usable(device: str) -> str:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
    return device


def _fitting_precision(config: Any, device: str) -> str:
    """16 bits on an accelerator if the weights are stored that way, and otherwise float32.

    Such weights lose nothing in 16 bits, so float32 can still settle the close calls.
    """
    # A quantized checkpoint may name no type. What is not packed in it is bfloat16.
    stored = str(config.dtype or ("bfloat16" if _packing(config) else "")).removeprefix("torch.")
    return stored if device != "cpu" and stored in ("bfloat16", "float16") else "float32"


def _cannot_load(name: str, error: Exception) -> InputError:
    return InputError(
        f"Could not load the model {name!r}. Check the name or folder and your network; a gated "
        "model needs its licence accepted and `hf auth login`. Cause: "
        f"{' '.join(str(error).split())[:200]}"
    )
