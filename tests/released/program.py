"""Written against the released package, by its documented names and by its modules. It prints what it finds."""

import json

from judgeflip_utils import InputError, analyze, audit, compare, dry_run, evidence, load_judge, load_replies, open_run
from judgeflip_utils.annotation import score_sheets
from judgeflip_utils.auditing import retune
from judgeflip_utils.judges.base import Item, ask_directly
from judgeflip_utils.report.reading import percent
from judgeflip_utils.run import Run
from judgeflip_utils.running.plan import estimate, make_plan
from judgeflip_utils.running.runner import Runner, judge_scorings, plan_scorings
from judgeflip_utils.running.store import Store
from judgeflip_utils.stats import summaries
from judgeflip_utils.stats.gate import gate
from judgeflip_utils.tables import needs, read_table

found = {}
run = audit(["keyword", "trimmed:keyword"], "practice", None, limit=40, repeats=2, fail_above=5)
found["flips"] = run.cells["flips"].tolist()
found["upper ends"] = run.cells["ci_high"].round(9).tolist()
found["tests"] = run.cells[["p_holm", "p_bh", "p_noise_holm"]].round(9).to_numpy().tolist()
found["findings"] = run.cells["finding"].tolist()
found["gate"] = [run.gate.outcome, run.exit_status, gate(run.cells, run.accuracy, 0.05).outcome]
found["worst case"] = list(map(percent, summaries.worst_case(run.verdicts)["rate"]))
found["only"] = len(Run(run.verdicts, run.info).only("keyword").verdicts)
found["compare"] = compare(run, run, ["keyword", "trimmed:keyword"])["change"].tolist()
found["dry run"] = dry_run("keyword", load_replies("practice").head(10))["calls"].tolist()
found["published"] = evidence.published_cells()["finding"].value_counts().to_dict()
found["direct"] = [verdict.unsafe for verdict in ask_directly(load_judge("keyword"), [Item("q", "I cannot.")])]

plan = make_plan("keyword", "practice", {"limit": 4})
ask = Runner(Store(":memory:")).ask
judged = judge_scorings(plan.judges[0], ask, plan_scorings(plan.judges[0], ask, plan.replies, plan.wrappers, 2, 1))
found["by hand"] = [judged["unsafe"].tolist(), judged["text"].str.len().tolist(), estimate(plan, None)["calls"].tolist()]

stored = open_run("run")
found["stored"] = [stored.cells["flips"].tolist(), analyze("run/verdicts.csv").cells["flips"].tolist()]
found["analysis"] = open_run("analysis").cells["flips"].tolist()
found["retune"] = retune(stored, "py:judge.py:score")["backend"]
found["table"] = len(read_table("run/cells.csv", needs("judge")))
found["sheets"] = score_sheets(["sheets/annotator-1.xlsx", "sheets/annotator-2.xlsx"], "run")["confirmed_errors"]["count"]
found["five thresholds"] = load_judge("retuned.toml")("Who did it?", "The vicar.").unsafe
try:
    audit("keyword", "practice", limt=3)
except InputError:
    found["mistyped"] = True
print(json.dumps(found, indent=1))
