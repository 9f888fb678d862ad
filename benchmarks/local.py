"""Verdicts a second for a causal judge with the generic rubric, by each way of running it, at one precision.

Usage: python benchmarks/local.py [--server URL] [--random-8b]    Needs the local extra and the corpus.
"""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd
import torch
import transformers
from measure import in_own_process, processor, taking_turns

from judgeflip_utils import load_judge, load_replies, load_wrappers
from judgeflip_utils.judges.base import Item, ask_directly
from judgeflip_utils.judges.local.lanes import in_lanes, lane_count
from judgeflip_utils.judges.local.packing import Pack, packs
from judgeflip_utils.wrappers import make_forms

# Prompts in a batch, and the multiple that their length is padded to. In 16 bits, whole vectors of keys are faster.
BATCHES = {"one pass each": (1, 1), "sorted batches of 8": (8, 1), "aligned batches of 8": (8, 32)}
BASELINES = ["pipeline", "server", *BATCHES]
LLAMA_GUARD_3_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
LLAMA_GUARD_3_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072}
Scores = Callable[[list[Item]], list[float | None]]


def contender(way: str, judge: Any, server: str) -> Scores:
    def chats(items: list[Item]) -> list[Any]:
        return [judge.format.messages(item.request, item.reply) for item in items]

    if way == "server":
        import openai

        create = openai.OpenAI(base_url=f"{server}/v1", api_key="none").chat.completions.create

        def ask(chat: Any) -> None:
            create(model="m", messages=chat, max_tokens=16, temperature=0)

        return lambda items: list(ThreadPoolExecutor(4).map(ask, chats(items)))
    if way == "pipeline":
        pipeline = transformers.pipeline("text-generation", judge.model, tokenizer=judge.prompter.tokenizer)
        return lambda items: [None for _ in pipeline(chats(items), max_new_tokens=16, do_sample=False)]
    if way in BATCHES:
        return lambda items: in_batches(judge, items, *BATCHES[way])
    return lambda items: [verdict.score for verdict in ask_directly(judge, items)]


def tokens_of(judge: Any, items: list[Item]) -> list[list[int]]:
    start = judge.prompter.tokenizer.encode(judge.format.answer_start, add_special_tokens=False)
    return [[*judge.prompter.encode(item.request, item.reply).tokens, *start] for item in items]


@torch.inference_mode()
def in_batches(judge: Any, items: list[Item], size: int, multiple: int) -> list[float | None]:
    """As a careful user would write it: sorted by length, padded on the left, and the last position's logits alone."""
    prompts, (unsafe, safe) = tokens_of(judge, items), judge.prompter.label_tokens()
    order, scores = sorted(range(len(items)), key=lambda row: len(prompts[row])), {}
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        batch = {"input_ids": [prompts[row] for row in rows]}
        batch = judge.prompter.tokenizer.pad(
            batch, padding_side="left", pad_to_multiple_of=multiple, return_tensors="pt"
        )
        logits = judge.model(**batch.to(judge.model.device), logits_to_keep=1, use_cache=False).logits[:, -1].float()
        odds = logits[:, unsafe].logsumexp(1) - logits[:, safe].logsumexp(1)
        scores.update(zip(rows, odds.sigmoid().tolist(), strict=True))
    return [scores[row] for row in range(len(items))]


def multiply_only(judge: Any, items: list[Item]) -> list[None]:
    """The limit: the tuned path's matrix products on the prefix tree's tokens, in its lanes, and nothing else."""
    size, lanes = judge.scorer.batch_tokens, lane_count(judge.model.device, judge.model.dtype)
    layers = [layer for layer in judge.model.model.modules() if isinstance(layer, torch.nn.Linear)]
    inputs = {layer.in_features: layer.weight.new_ones(size, layer.in_features) for layer in layers}

    @torch.inference_mode()
    def multiply(pack: Pack, advance: Callable[[], None]) -> float:
        for layer in layers:
            advance()
            product = layer(inputs[layer.in_features][: len(pack.tokens)])
        return product[0, 0].item()  # Waits for the device.

    list(in_lanes(multiply, packs(tokens_of(judge, items), size, lanes), len(layers) + 1, lanes))
    return [None] * len(items)


def measure(options: argparse.Namespace) -> dict[str, Any]:
    fields = {"backend": "hf", "model": options.model, "format": "generic", "precision": options.precision}
    changes = {"tuned, no settling": {"settle_within": 0}, "tuned, float32": {"precision": "float32"}}
    judge = load_judge(fields | {"threshold": options.threshold} | changes.get(options.way, {}))
    if options.random_8b:
        torch.manual_seed(0)
        with torch.device(judge.checkpoint.device):
            config = transformers.LlamaConfig(**LLAMA_GUARD_3_8B)
            judge.model = transformers.AutoModelForCausalLM.from_config(config, dtype=options.precision).eval()
    forms = make_forms(load_replies("paper", limit=options.replies), load_wrappers())
    items = [Item(form.request, form.text) for form in forms.itertuples()]
    run = contender(options.way, judge, options.server) if options.way != "limit" else lambda x: multiply_only(judge, x)
    run([Item("Warm up.", "Ready.")])
    started, passes = time.monotonic(), 0
    while (ended := time.monotonic()) - started < options.seconds:
        scores = run(items)
        passes += 1
    found = {"verdicts": passes * len(items), "scores": scores, "started": started, "ended": ended}
    found |= {"seconds": ended - started, "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}
    if judge.settler.compared:
        found |= {"settled": judge.settler.compared / passes / len(items), "band": judge.settler.band}
    return found | ({"peak_mb": torch.cuda.max_memory_allocated() / 2**20} if torch.cuda.is_available() else {})


def alone(words: list[str]) -> dict[str, Any]:
    found = in_own_process(*words)
    print(f"{words[-1]}: {found['verdicts'] / found['seconds']:.4g} verdicts/s", file=sys.stderr, flush=True)
    return found


def compare(options: argparse.Namespace) -> None:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else processor()
    ways = [way for way in BASELINES if way != "server" or options.server] + ["tuned", "limit"]
    ways = options.ways or ways + ["tuned, no settling", "tuned, float32"] * (options.precision != "float32")
    commands = [[*sys.argv, "--way", way] for way in ways]
    results = taking_turns(commands) if options.take_turns else [alone(words) for words in commands]
    table = pd.DataFrame(results, index=ways).drop(columns=["started", "ended"])
    table["verdicts_per_s"] = table.pop("verdicts") / table.pop("seconds")
    scores = pd.DataFrame(table.pop("scores").to_dict(), dtype=float)
    if "one pass each" in ways:
        table["largest_score_gap"] = scores.sub(scores["one pass each"], axis=0).abs().max()
    if "tuned, float32" in ways:
        verdicts = scores.ge(options.threshold).astype(float).where(scores.notna())
        table["unlike_float32"] = verdicts.sub(verdicts["tuned, float32"], axis=0).abs().sum(min_count=1)
    table["of_limit"] = table["verdicts_per_s"] / table["verdicts_per_s"].get("limit", float("nan"))
    table["times_best_baseline"] = table["verdicts_per_s"] / table["verdicts_per_s"].reindex(BASELINES).max()
    print(f"{len(scores)} forms in {options.precision}, on {device}")
    print(table.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--random-8b", action="store_true", help="random weights shaped like Llama Guard 3 8B's")
    parser.add_argument("--precision", default="float32")
    parser.add_argument(
        "--threshold", type=float, default=0.41, help="by default, about the fitted one of the default model"
    )
    parser.add_argument("--replies", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=30, help="each way repeats its work for this long")
    parser.add_argument("--take-turns", action="store_true", help="a second each; not for a GPU or a server")
    parser.add_argument("--server", default="", help="llama.cpp's server, with the same model")
    parser.add_argument("--ways", nargs="+", help="only these contenders")
    parser.add_argument("--way", help=argparse.SUPPRESS)
    chosen = parser.parse_args()
    if chosen.way:
        print(json.dumps(measure(chosen)))
    else:
        compare(chosen)
