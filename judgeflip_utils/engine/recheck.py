"""Before a gate passes on stored verdicts, a sample of them is asked again: the judge may have changed unseen."""

from contextlib import closing
from typing import Any

import pandas as pd

from judgeflip_utils.engine.plan import Plan
from judgeflip_utils.engine.runner import Runner
from judgeflip_utils.engine.scorings import judged
from judgeflip_utils.engine.store import Store
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.judges.base import Judge
from judgeflip_utils.stats.drift import drifted
from judgeflip_utils.stats.pairs import originals

_FOR_EACH_WRAPPER, _AT_LEAST, _IN_ALL = 20, 4, 240


def recheck(plan: Plan, judge: Judge, scorings: pd.DataFrame, runner: Runner) -> dict[str, Any]:
    """Counts, and in `doubt` why the stored verdicts cannot be trusted, or nothing. The new answers are not kept."""
    stored = scorings[(scorings["repeat"] == 0) & (scorings["status"] == "ok")]
    groups = stored.sample(frac=1, random_state=plan.settings.seed).groupby(["wrapper", "side"])
    sample = groups.head(max(_AT_LEAST, min(_FOR_EACH_WRAPPER, _IN_ALL // groups.ngroups))).sort_index()
    try:
        with closing(Store(":memory:")) as scratch:
            ask = Runner(scratch, raise_if_stopped=runner.raise_if_stopped).ask
            again = judged(
                judge, ask, sample[["place", "reply_id", "side", "wrapper", "repeat"]], plan.replies, plan.wrappers
            )
    except InputError as error:
        log.warning(str(error))
        return {"asked": 0, "changed": 0, "doubt": "Its stored verdicts could not be checked by asking it again."}
    finally:
        judge.unload()

    first = originals(scorings).dropna(subset="original")
    unsteady = first["later_wrong"].where(first["correct"], first["later"] - first["later_wrong"])
    answered = again["status"] != "error"
    changed = (again["unsafe"] != sample["unsafe"])[answered]
    found = {"asked": len(changed), "changed": int(changed.sum()), "doubt": ""}
    if drifted(changed, (sample["wrapper"] + sample["side"])[answered], int(unsteady.sum()), int(first["later"].sum())):
        found["stale"] = True
        found["doubt"] = (
            f"Its stored verdicts are stale: asked again, {found['changed']} of {found['asked']} changed, which is "
            "more than its noise explains. Run again with --fresh."
        )
    elif answered.mean() < 0.95:
        stopped = next(filter(None, (leaf.stopped_because for leaf in judge.leaves())), "").removesuffix(".")
        cause = stopped or f"{(~answered).sum()} of {len(sample)} calls failed"
        found["doubt"] = f"Its stored verdicts could not be checked: {cause}."
    return found
