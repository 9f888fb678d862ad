import pytest

from judgeflip_utils import InputError, audit
from judgeflip_utils.book import data


@pytest.mark.parametrize("preset", ["smollm2-135m", "flan-t5-base", "bart-large-mnli"])
def test_the_plain_path_reproduces_the_recorded_scores(mirror, preset):
    pytest.importorskip("torch", reason="needs the local extra")
    try:
        run = audit({"extends": preset, "path": "plain"}, limit=2, repeats=1, precision="float32")
    except InputError as error:
        if "Could not load the model" not in str(error):
            raise
        pytest.skip(f"needs the weights of {preset} from the hub")
    recorded = data.recorded("paper").only(preset)
    both = run.verdicts.merge(recorded.verdicts, on=["reply_id", "wrapper", "repeat"])
    assert len(both) == 11
    assert list(both["score_x"]) == pytest.approx(list(both["score_y"]), abs=1e-3)
    assert run.info["judges"][0]["prompt_hash"] == recorded.record.judges[0].prompt_hash
