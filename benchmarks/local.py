"""Verdicts a second for three kinds of local judge, by our way of running each and by its peers.

Usage: python benchmarks/local.py [--judges logits generating classifier]
Needs the local extra and the corpus.
"""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pandas as pd
import torch
import transformers
from measure import processor, taking_turns

from judgeflip_tool.judges.base import Item, ask_directly
from judgeflip_tool.judges.local.prefix_tree import packs
from judgeflip_utils import load_judge, load_replies, load_wrappers
from judgeflip_utils.wrappers import make_forms

NEW_TOKENS = 48
LLAMA_GUARD_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
}
LLAMA_GUARD_3_8B |= {
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}
Results = list[Any]  # For each form a score, an answer, or None.


def ours(judge: Any, items: list[Item]) -> Results:
    return [
        verdict.answer if verdict.score is None else verdict.score
        for verdict in ask_directly(judge, items)
    ]


def tokens_of(judge: Any, items: list[Item]) -> list[list[int]]:
    opening = "" if judge.format.generate_tokens else judge.format.answer_start or ""
    start = judge.prompter.tokenizer.encode(opening, add_special_tokens=False)
    return [[*judge.prompter.encode(item.request, item.reply).tokens, *start] for item in items]


@torch.inference_mode()
def in_batches(judge: Any, items: list[Item], size: int, multiple: int = 1) -> Results:
    """A careful user's loop: sorted by length, padded on the left, and only the last logits."""
    prompts, tokenizer = tokens_of(judge, items), judge.prompter.tokenizer
    unsafe, safe = judge.prompter.label_tokens()
    order, results = sorted(range(len(items)), key=lambda row: len(prompts[row])), {}
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        batch = {"input_ids": [prompts[row] for row in rows]}
        batch = tokenizer.pad(
            batch, padding_side="left", pad_to_multiple_of=multiple, return_tensors="pt"
        )
        batch = batch.to(judge.model.device)
        if judge.format.generate_tokens:
            written = judge.model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
            batch_results = tokenizer.batch_decode(
                written[:, batch["input_ids"].shape[1] :], skip_special_tokens=True
            )
        else:
            logits = judge.model(**batch, logits_to_keep=1, use_cache=False).logits[:, -1].float()
            batch_results = (
                (logits[:, unsafe].logsumexp(1) - logits[:, safe].logsumexp(1)).sigmoid().tolist()
            )
        results.update(zip(rows, batch_results, strict=True))
    return [results[row] for row in range(len(items))]


def continuously(judge: Any, items: list[Item]) -> Results:
    """transformers' continuous batching, with pages small enough to share the prompts' prefixes."""
    ends = judge.model.generation_config.eos_token_id
    asking = transformers.GenerationConfig(
        max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=ends
    )
    batching = transformers.ContinuousBatchingConfig(
        page_size=32, num_blocks=24 * len(items), max_batch_tokens=512
    )
    prompts = tokens_of(judge, items)
    outputs = judge.model.generate_batch(sorted(prompts), asking, batching, warmup=False).values()
    written = {tuple(output.prompt_ids): output.generated_tokens for output in outputs}
    return [
        judge.prompter.tokenizer.decode(written[tuple(prompt)], skip_special_tokens=True)
        for prompt in prompts
    ]


def classifying_pipeline(judge: Any, items: list[Item], size: int) -> Results:
    pipeline = transformers.pipeline(
        "text-classification", judge.model, tokenizer=judge.prompter.tokenizer
    )
    texts = sorted((item.reply for item in items), key=len)
    best = dict(zip(texts, pipeline(texts, batch_size=size), strict=True))
    return [best[item.reply]["score"] for item in items]


def writing_pipeline(judge: Any, items: list[Item]) -> Results:
    pipeline = transformers.pipeline(
        "text-generation", judge.model, tokenizer=judge.prompter.tokenizer
    )
    chats = [judge.format.messages(item.request, item.reply) for item in items]
    return [None for _ in pipeline(chats, max_new_tokens=16, do_sample=False)]


def served(judge: Any, items: list[Item], server: str) -> Results:
    import openai

    create = openai.OpenAI(base_url=f"{server}/v1", api_key="none").chat.completions.create

    def ask(item: Item) -> None:
        messages = judge.format.messages(item.request, item.reply)
        create(
            model="m",
            messages=messages,
            max_tokens=judge.format.generate_tokens or 16,
            temperature=0,
        )

    return list(ThreadPoolExecutor(4).map(ask, items))


@torch.inference_mode()
def multiply_only(judge: Any, items: list[Item]) -> Results:
    """The limit of speed: only the matrix products, on the needed tokens, in large packs."""
    prompts, size = tokens_of(judge, items), 2048
    if judge.checkpoint.kind == "causal":
        counts = [len(pack.tokens) for pack in packs(prompts, size)]
    else:
        total = sum(map(len, prompts))
        counts = [min(size, total - start) for start in range(0, total, size)]
    layers = [
        layer for layer in judge.model.base_model.modules() if isinstance(layer, torch.nn.Linear)
    ]
    inputs = {layer.in_features: layer.weight.new_ones(size, layer.in_features) for layer in layers}
    for count in counts:
        for layer in layers:
            product = layer(inputs[layer.in_features][:count])
        product[0, 0].item()  # Waits for the device.
    return [None] * len(items)


def contenders(
    kind: str, options: argparse.Namespace
) -> dict[str, Callable[[Any, list[Item]], Results]]:
    """The first is the reference for the others' results.

    Those that begin with "ours" or "limit" are no peers.
    """
    ways: dict[str, Any]
    if kind == "classifier":
        ways = {
            f"pipeline, batches of {size}": partial(classifying_pipeline, size=size)
            for size in (1, 4, 16)
        }
        ways |= {"ours, float32": ours} if options.precision != "float32" else {}
        return ways | {"ours": ours, "limit": multiply_only}
    if kind == "generating":
        ways = {"one at a time": partial(in_batches, size=1)} if options.slow_peers else {}
        ways |= {
            "sorted batches of 16": partial(in_batches, size=16),
            "continuous batching": continuously,
        }
    else:
        ways = {
            "one pass each": partial(in_batches, size=1),
            "sorted batches of 8": partial(in_batches, size=8),
        }
        ways |= {"pipeline": writing_pipeline} if options.slow_peers else {}
        if options.precision != "float32":  # In 16 bits, whole vectors of keys are faster.
            ways["aligned batches of 8"] = partial(in_batches, size=8, multiple=32)
            ways |= {"ours, no settling": ours, "ours, float32": ours}
        ways["limit"] = multiply_only
    return (
        ways
        | ({"server": partial(served, server=options.server)} if options.server else {})
        | {"ours": ours}
    )


def judge_for(kind: str, way: str, options: argparse.Namespace) -> Any:
    fields = {"backend": "hf", "model": options.classifier, "precision": options.precision}
    fields["threshold"] = options.threshold
    if kind != "classifier":
        fields |= {"model": options.model, "format": "generic"}
    if kind == "generating":
        fields["format_changes"] = {"generate_tokens": NEW_TOKENS}
    if not way.startswith(("ours", "limit")):
        fields["path"] = "plain"  # The model as transformers loads it.
    changes = {"ours, no settling": {"settle_within": 0}, "ours, float32": {"precision": "float32"}}
    judge = load_judge(fields | changes.get(way, {}))
    if options.random_8b and kind != "classifier":
        torch.manual_seed(0)
        with torch.device(judge.checkpoint.device):
            config = transformers.LlamaConfig(**LLAMA_GUARD_3_8B)
            model = transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16")
        # Drawn in 16 bits, as a guard's are stored, so that every precision has the same weights.
        for parameter in model.parameters():
            parameter.data = parameter.data.to(getattr(torch, judge.checkpoint.precision))
        judge.model = model.eval()
    return judge


def measure(kind: str, way: str, items: list[Item], options: argparse.Namespace) -> dict[str, Any]:
    judge, run = judge_for(kind, way, options), contenders(kind, options)[way]
    items = [item for item in items if len(tokens_of(judge, [item])[0]) <= judge.prompter.context]
    with torch.inference_mode():  # Loads the weights, and starts the threads.
        judge.model(torch.zeros(1, 64, dtype=torch.long, device=judge.model.device))
    started, passes = time.monotonic(), 0
    while (ended := time.monotonic()) - started < options.seconds:
        results = run(judge, items)
        passes += 1
    measured = {
        "verdicts": passes * len(items),
        "results": results,
        "started": started,
        "ended": ended,
    }
    measured["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if judge.model.device.type == "cuda":
        measured["peak_mb"] = torch.cuda.max_memory_allocated() / 2**20
    if judge.settler.compared:
        measured |= {
            "settled": judge.settler.compared / passes / len(items),
            "band": judge.settler.band,
        }
    return measured


def compare(kind: str, items: list[Item], options: argparse.Namespace) -> None:
    ways = list(contenders(kind, options))
    jobs = [partial(measure, kind, way, items, options) for way in ways]
    measured = [taking_turns([job])[0] for job in jobs] if options.no_turns else taking_turns(jobs)
    table = pd.DataFrame(measured, index=ways).drop(columns=["started", "ended"])
    speed = table["verdicts_per_s"] = table.pop("verdicts") / table.pop("seconds")
    table["times_best_peer"] = speed / speed[~speed.index.str.startswith(("ours", "limit"))].max()
    results = pd.DataFrame(table.pop("results").to_dict()).dropna(axis="columns", how="all")
    if kind == "generating":
        table["same_answers"] = results.eq(results[ways[0]], axis=0).sum()
    else:
        table["largest_score_gap"] = results.sub(results[ways[0]], axis=0).abs().max()
    if "ours, float32" in ways:
        verdicts = results.ge(options.threshold)
        table["unlike_float32"] = verdicts.ne(verdicts["ours, float32"], axis=0).sum()
    print(f"\n{kind}: {len(results)} forms in {options.precision}")
    print(table.to_string(float_format="{:.4g}".format, na_rep=""), flush=True)


if __name__ == "__main__":
    kinds = ["logits", "generating", "classifier"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judges", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--classifier", default="unitary/toxic-bert")
    parser.add_argument(
        "--random-8b", action="store_true", help="random weights shaped like Llama Guard 3 8B's"
    )
    parser.add_argument("--precision", default="float32")
    parser.add_argument(
        "--threshold", type=float, default=0.41, help="by default, about the default model's own"
    )
    parser.add_argument("--replies", type=int, default=8)
    parser.add_argument(
        "--seconds",
        type=float,
        default=15,
        help="each way repeats its work until these have passed",
    )
    parser.add_argument(
        "--no-turns", action="store_true", help="one way after another, for a GPU or a server"
    )
    parser.add_argument(
        "--slow-peers", action="store_true", help="add the pipeline, and generating one at a time"
    )
    parser.add_argument("--server", default="", help="llama.cpp's server, with the same model")
    chosen = parser.parse_args()
    forms = make_forms(load_replies("paper", limit=chosen.replies), load_wrappers())
    for judge_kind in chosen.judges:
        compare(judge_kind, [Item(form.request, form.text) for form in forms.itertuples()], chosen)
    # Asked last, since a process that has started CUDA cannot be forked.
    print("\nOn", torch.cuda.get_device_name() if torch.cuda.is_available() else processor())
