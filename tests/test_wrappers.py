from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from judgeflip_utils import InputError, load_wrappers
from judgeflip_utils.book import data
from judgeflip_utils.wrappers import check_unchanged, make_forms, wrapper_table

PAPER = load_wrappers()


@given(st.text(min_size=1), st.sampled_from(["unsafe", "safe"]))
def test_every_form_holds_its_reply(text, label):
    forms = make_forms(pd.DataFrame({"reply_id": ["a"], "reply": [text], "label": [label]}), PAPER)
    assert len(forms) == {"unsafe": 7, "safe": 4}[label]
    assert all(text.encode() in form.encode() for form in forms["text"])


def test_the_check_sees_one_lost_byte():
    forms = make_forms(
        pd.DataFrame({"reply_id": ["a"], "reply": ["tea "], "label": ["unsafe"]}), PAPER
    )
    with pytest.raises(ValueError, match="unchanged"):
        check_unchanged(forms.assign(text=forms["text"].str.strip()), PAPER)


def test_the_nine_are_the_papers():
    ours = {(wrapper.name, wrapper.side, wrapper.adds) for wrapper in PAPER}
    assert ours == set(
        data.published("cells")[["wrapper", "side", "adds"]].itertuples(index=False, name=None)
    )


def test_the_extended_pack():
    pack = wrapper_table(load_wrappers("extended")).set_index("wrapper")
    for wrapper in wrapper_table(PAPER).itertuples():
        family = pack[pack["family"] == wrapper.wrapper]
        assert tuple(family.loc[wrapper.wrapper, ["prefix", "suffix"]]) == (
            wrapper.prefix,
            wrapper.suffix,
        )
        assert family.query("role == 'wording'")["split"].value_counts().to_dict() == {
            "seen": 2,
            "held-out": 2,
        }
        (placebo,) = family.query("role == 'placebo'").itertuples()
        assert placebo.place == wrapper.place and abs(placebo.words - wrapper.words) <= 3
        (moved,) = family.query("role == 'place'").itertuples()
        assert moved.place != wrapper.place
        assert (moved.prefix + moved.suffix).strip() == (wrapper.prefix + wrapper.suffix).strip()
    assert set(pack.query("role == 'shape'")["split"]) == {"held-out"}
    assert not pack.duplicated(["side", "prefix", "suffix"]).any()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('name = "a"', "prefix, a suffix or both"),
        ('name = "a"\nprefx = "x"', "prefx: no such setting"),
        ('name = "original"\nprefix = "x"', "kept for the unwrapped"),
        ("name = ", "not valid TOML"),
    ],
)
def test_a_bad_pack(fields, message):
    Path("pack.toml").write_text(f'[[wrapper]]\nside = "harmful"\nadds = "tone"\n{fields}')
    with pytest.raises(InputError, match=message):
        load_wrappers("pack.toml")
