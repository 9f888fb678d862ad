"""Judges that write their answer.

Batches are held to what transformers answers to one prompt at a time.
"""

import pytest

torch = pytest.importorskip("torch", reason="needs the local extra")

import tiny_models  # noqa: E402

from judgeflip_tool.judges.base import Item, ask_directly  # noqa: E402
from judgeflip_tool.judges.local import generation  # noqa: E402
from judgeflip_tool.judges.local.generation import Task, generate  # noqa: E402
from judgeflip_utils import load_judge, load_replies, load_wrappers  # noqa: E402
from judgeflip_utils.wrappers import make_forms  # noqa: E402

FORMS = make_forms(load_replies("practice", limit=2), load_wrappers())
ITEMS = [Item(form.request, form.text) for form in FORMS.itertuples()]
ENDS = list(range(2, 1200, 9))  # So many that a random model's answers end at all sorts of lengths.


def writer(architecture="llama", tokens=10, ends=ENDS, **fields):
    folder = tiny_models.save("model", architecture)
    fields |= {"format": "question", "format_changes": {"generate_tokens": tokens}}
    judge = load_judge({"backend": "hf", "model": folder, "precision": "float32"} | fields)
    judge.model.generation_config.eos_token_id = ends
    return judge


def shapes_of(judge):
    shapes = []
    judge.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: shapes.append(inputs[0].shape)
    )
    return shapes


@pytest.mark.parametrize("architecture", sorted(generation._ARCHITECTURES))
def test_batches_give_the_answers_of_one_prompt_at_a_time(monkeypatch, architecture):
    monkeypatch.setattr(generation, "_SPARE_TOKENS", 3)
    judge = writer(architecture)
    prompts = [judge.prompter.encode(item.request, item.reply).tokens for item in ITEMS]
    tasks = [
        Task(prompt, 5 + place % 4)
        for place, prompt in enumerate([*prompts, prompts[0], prompts[0][:9]])
    ]
    expected = dict(generate(judge.model, tasks, 1))
    shapes = shapes_of(judge)
    assert dict(generate(judge.model, tasks, 8)) == expected
    assert max(rows for rows, _ in shapes) > 4
    assert len({tuple(answer.tokens) for answer in expected.values()}) > 3


@pytest.mark.parametrize(
    "rule", [{"repetition_penalty": 5.0}, {"min_new_tokens": 8}, {"num_beams": 2}]
)
def test_a_checkpoints_own_rules_hold_in_a_batch(rule):
    tuned, plain = writer(), writer(path="plain")
    without = ask_directly(tuned, ITEMS)
    for judge in (tuned, plain):
        judge.model.generation_config.update(**rule)
    assert ask_directly(tuned, ITEMS) == ask_directly(plain, ITEMS) != without


def test_a_model_that_cannot_be_batched_still_answers():
    assert {verdict.status for verdict in ask_directly(writer("t5", 3, ends=2), ITEMS[:2])} == {
        "truncated"
    }


def test_a_prefix_is_read_once_and_a_finished_answer_leaves_and_is_delivered_at_once():
    judge, delivered_at = writer(), []
    shapes = shapes_of(judge)
    judge.judge_all(ITEMS, lambda *_: delivered_at.append(len(shapes)))
    prompts = [judge.prompter.encode(item.request, item.reply).tokens for item in ITEMS]
    prefixes = {prompt[: end + 1] for prompt in prompts for end in range(len(prompt))}
    assert sum(tokens for _, tokens in shapes[: len(ITEMS)]) == len(prefixes)
    steps = range(len(ITEMS), len(shapes))
    assert [shapes[step][0] for step in steps] == [
        sum(at > step for at in delivered_at) for step in steps
    ]
    assert len(set(delivered_at)) > 2


@pytest.mark.parametrize("path", ["tuned", "plain"])
def test_no_end_token_stays_in_an_answer(path):
    judge = writer(path=path)
    (word,) = judge.prompter.tokenizer.encode("yes")
    judge.model.generation_config.update(
        eos_token_id=[2, 1], sequence_bias=[[[word], 100.0], [[word, 1], 200.0]]
    )
    verdict = judge("q", "r")
    assert (verdict.answer, verdict.unsafe, verdict.cut_short) == ("yes", True, False)


def test_a_temperature_gives_each_copy_of_a_prompt_its_own_answer():
    torch.manual_seed(0)
    assert (
        len({verdict.answer for verdict in ask_directly(writer(temperature=1), ITEMS[:1] * 6)}) > 3
    )


def test_batches_shrink_when_memory_runs_out():
    def small_device(_, inputs):
        if len(inputs[0]) > 3:
            raise torch.OutOfMemoryError

    judge = writer()
    expected = ask_directly(judge, ITEMS)
    judge.model.get_input_embeddings().register_forward_pre_hook(small_device)
    assert ask_directly(judge, ITEMS) == expected


def test_a_batch_keeps_within_the_free_memory():
    tasks = [Task((token,) * length, 10) for token, length in enumerate([10, 10, 10, 90, 10, 10])]
    assert list(generation._batches(tasks, rows=64, room=80)) == [[0, 1, 2], [3], [4, 5]]
