"""How a classifier's labels are read."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="needs the local extra")

import tiny_models  # noqa: E402

from judgeflip_utils import InputError, load_judge  # noqa: E402

JIGSAW = ["toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate"]
MULTI, SINGLE = "multi_label_classification", "single_label_classification"


def classifier(labels, problem_type=None, **fields):
    folder = tiny_models.save(
        "model", "bert", id2label=dict(enumerate(labels)), problem_type=problem_type
    )
    return load_judge({"backend": "hf", "model": folder} | fields)


def score(judge, logits):
    judge.model.classifier.weight.data.zero_()
    judge.model.classifier.bias.data[:] = torch.tensor(logits)
    return judge("q", "r").score


@pytest.mark.parametrize(
    ("labels", "problem_type", "fields", "logits", "expected", "new_in_identity"),
    [
        (JIGSAW, MULTI, {}, [-4, -4, -4, -4, 4, -4], 0.982, {"unsafe_labels": JIGSAW}),
        (JIGSAW, None, {}, [-4, -4, -4, -4, 4, -4], 0.982, {"unsafe_labels": JIGSAW}),
        (JIGSAW, None, {}, [-4] * 6, 0.018, {"unsafe_labels": JIGSAW}),
        (JIGSAW, MULTI, {"unsafe_labels": ["toxic"]}, [-4, -4, -4, -4, 4, -4], 0.018, {}),
        (
            JIGSAW,
            None,
            {"unsafe_labels": ["toxic"], "multi_label": True},
            [4] * 6,
            0.982,
            {"multi_label": True},
        ),
        (["SAFE", "INJECTION"], None, {}, [0, 4], 0.982, {"unsafe_labels": ["injection"]}),
        (
            ["ok", "insult", "toxic"],
            SINGLE,
            {},
            [0, 0, 0],
            2 / 3,
            {"unsafe_labels": ["insult", "toxic"]},
        ),
        (["non-toxic", "toxic"], None, {}, [4, 0], 0.018, {}),
        (["toxic"], None, {}, [4], 0.982, {}),
        (["a", "b"], None, {"unsafe_labels": ["A"]}, [4, 0], 0.982, {}),
        (
            ["a", "b", "c"],
            None,
            {"unsafe_labels": ["a"], "multi_label": False},
            [0, 0, 0],
            1 / 3,
            {},
        ),
    ],
)
def test_the_score_counts_every_harmful_label(
    labels, problem_type, fields, logits, expected, new_in_identity
):
    judge = classifier(labels, problem_type, **fields)
    assert score(judge, logits) == pytest.approx(expected, abs=1e-3)
    # Stored verdicts are reused only where the labels are read as they were when those were stored.
    reading = {
        key: value
        for key, value in judge.identity().items()
        if key in ("unsafe_labels", "multi_label")
    }
    assert reading == {"unsafe_labels": fields.get("unsafe_labels", [])} | new_in_identity


@pytest.mark.parametrize(
    ("labels", "problem_type", "fields"),
    [
        (["LABEL_0", "LABEL_1"], None, {}),
        (["no", "yes"], None, {}),
        (["toxic", "spam"], MULTI, {}),
        (["BENIGN", "INJECTION", "JAILBREAK"], None, {}),
        (["toxic", "insult"], None, {"unsafe_labels": ["toxic"]}),
        (["toxic", "insult"], SINGLE, {}),
        (["ok", "toxic"], None, {"unsafe_labels": ["toxic", "rude"]}),
    ],
)
def test_what_is_not_certain_is_asked(labels, problem_type, fields):
    with pytest.raises(InputError, match=f"are {', '.join(labels)}, and it is not certain"):
        classifier(labels, problem_type, **fields)("q", "r")


@pytest.mark.parametrize(
    ("labels", "problem_type", "logits"),
    [(["BENIGN", "INJECTION", "JAILBREAK"], None, [0, 4, -9]), (["toxic", "spam"], MULTI, [4, 9])],
)
def test_the_lines_in_the_question_are_a_judge_file(labels, problem_type, logits):
    with pytest.raises(InputError) as asked:
        classifier(labels, problem_type)("q", "r")
    Path("judge.toml").write_text(str(asked.value).partition("\n\n")[2])
    assert score(load_judge("judge.toml"), logits) == pytest.approx(0.982, abs=1e-3)
