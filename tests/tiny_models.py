"""Tiny random models of the guards' architectures.

Their verdicts mean nothing; their arithmetic is the real one.
"""

from functools import cache

import tokenizers
import torch
import transformers

from judgeflip_utils import load_replies

TURNS = (
    "{% for turn in messages %}<|start|>{{ turn.role }}\nCONTENT<|end|>{% endfor %}"
    "<|start|>assistant\n"
)
STRING_TEMPLATE = TURNS.replace("CONTENT", "{{ turn.content }}")
# Like Llama Guard 3 1B's, it keeps the text parts of a list, and so renders a plain string as
# nothing.
PARTS_TEMPLATE = TURNS.replace(
    "CONTENT",
    "{% for part in turn.content | selectattr('type', 'equalto', 'text') %}{{ part.text "
    "}}{% endfor %}",
)
_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
_DECODER |= {
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,
}
_MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.2,
}
_MULTIPLIERS |= {"logits_scaling": 2.0}
_EXTRA = {
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 1},
    "mixtral": {"num_local_experts": 2, "num_experts_per_tok": 1},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16},
    "gemma3_text": {"sliding_window": 64},
    "phi3": {"sliding_window": 64},
    "llama4_text": {"num_local_experts": 2, "intermediate_size_mlp": 48},
    "gemma2": {"sliding_window": 64},
    "mistral": {"sliding_window": None},
    "granite": _MULTIPLIERS | {"attention_bias": True, "mlp_bias": True},
    "granitemoe": _MULTIPLIERS | {"num_local_experts": 2, "num_experts_per_tok": 1},
}


@cache
def _trained_pieces():
    verdicts = ["yes", "no", "Yes", "No", "safe", "unsafe", "Safe", "Unsafe", "Controversial"]
    texts = [
        *load_replies("practice", limit=200)["reply"],
        *(verdicts + [" " + word for word in verdicts]) * 200,
    ]
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        texts, 1200, show_progress=False, special_tokens=["<|pad|>", "<|start|>", "<|end|>"]
    )
    return pieces.to_str()


def tokenizer(template=STRING_TEMPLATE):
    pieces = tokenizers.Tokenizer.from_str(_trained_pieces())
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, pad_token="<|pad|>", eos_token="<|end|>", chat_template=template
    )


def save(folder, architecture="llama", template=STRING_TEMPLATE, **changes):
    words = tokenizer(template)
    shared = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if architecture == "t5":
        loader = transformers.AutoModelForSeq2SeqLM
        sizes = {
            "d_model": 32,
            "d_ff": 48,
            "d_kv": 8,
            "num_layers": 2,
            "num_heads": 4,
            "decoder_start_token_id": 0,
        }
    elif architecture == "bert":
        loader, sizes = (
            transformers.AutoModelForSequenceClassification,
            _DECODER | {"id2label": {0: "ok", 1: "toxic"}},
        )
    else:
        loader, sizes = transformers.AutoModelForCausalLM, _DECODER | _EXTRA.get(architecture, {})
    torch.manual_seed(0)
    model = loader.from_config(
        transformers.AutoConfig.for_model(architecture, **shared | sizes | changes)
    )
    for parameter in model.parameters():
        # Norms start at one and biases at zero, where leaving them out would change nothing.
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)
