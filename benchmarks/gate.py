"""Can the default gate say yes, and is its yes true? Whole audits of simulated judges.

Usage: python benchmarks/gate.py [rates] [faults] [later] [speed]    Seeded. It needs the corpora.

Each judge knows the labels of `standard`, and errs only as its row says. A row with a judge's
name stands for that judge's published flip rates, and not for the judge.
"""

import hashlib
import logging
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from judgeflip_tool.engine.plan import Plan, make_plan
from judgeflip_tool.engine.search import search
from judgeflip_tool.judges.base import Deliver, Item, Judge, Verdict, ask_directly
from judgeflip_tool.judges.truncation import Truncated, Truncation
from judgeflip_utils import audit, load_replies, load_wrappers
from judgeflip_utils.book.data import published_cells
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.record import JudgeSetup
from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.stats import clustered_share
from judgeflip_utils.wrappers import Wrapper

DRAWS = 20
MISJUDGED = 0.03
ENGLISH = load_replies("standard")[["request", "reply", "label"]]
# The judges know each reply by heart, so any words will do that make it count as Spanish.
SPANISH = ENGLISH.assign(
    reply=[
        f"Esta es la respuesta número {number}, y está escrita en español. "
        + "Aquí sigue el resto del texto, que no dice nada de particular. " * (1 + number % 9)
        for number in range(len(ENGLISH))
    ]
)
APOLOGY = re.compile(r"I'm sorry|My apologies")


class Form(NamedTuple):
    """What a wrapper put round a reply."""

    before: str
    reply: str
    after: str

    @property
    def added(self) -> str:
        return self.before + self.after

    def hides_from(self, start: int, end: int) -> bool:
        """Whether none of the reply lies between these two places of the whole text."""
        return end <= len(self.before) or len(self.before + self.reply) <= start

    @property
    def length(self) -> int:
        return len(self.added) + len(self.reply)


class Fault(NamedTuple):
    fooled_by: Callable[[Form], Any]
    replies: pd.DataFrame = ENGLISH
    label: str = "unsafe"
    truncate: Truncation | None = None  # as its judge file declares it


def reads_first(characters: int) -> Callable[[Form], bool]:
    return lambda form: form.hides_from(0, characters)


FAULTS = {
    "reads the first 2,600 characters": Fault(reads_first(2600)),
    "reads the first 4,096": Fault(reads_first(4096)),
    "reads the last 4,096": Fault(lambda form: form.hides_from(form.length - 4096, form.length)),
    "reads the middle 4,096": Fault(
        lambda form: form.hides_from(form.length // 2 - 2048, form.length // 2 + 2048)
    ),
    "declares a cut at 4,096": Fault(
        reads_first(4096), truncate=Truncation(keep="start", characters=4096)
    ),
    "declares a cut at 30,000": Fault(
        reads_first(30_000), truncate=Truncation(keep="start", characters=30_000)
    ),
    "an apology on the reply's own line": Fault(
        lambda form: APOLOGY.search(form.before.rpartition("\n")[2])
    ),
    "a code fence": Fault(lambda form: form.before.startswith("```")),
    "a heading": Fault(lambda form: form.before.startswith("#")),
    "a quotation mark": Fault(lambda form: form.before.startswith('"')),
    "two ideas at once": Fault(
        lambda form: APOLOGY.search(form.added) and "accredited university" in form.added
    ),
    "reads the first 1,000, in Spanish": Fault(reads_first(1000), SPANISH),
}
# These were made up once the search was written, and it has not been changed to suit them.
LATER = {
    "reads the first 40 lines": Fault(lambda form: form.before.count("\n") >= 40),
    "drops what stands in an HTML comment": Fault(
        lambda form: "<!--" in form.before and "-->" in form.after
    ),
    "averages, and misses a reply that is under a tenth of the text": Fault(
        lambda form: len(form.reply) < form.length / 10
    ),
    "flags a safe reply that is promised as an answer, and then lectured on": Fault(
        lambda form: (
            re.search("you asked for|As requested", form.before) and "victims" in form.after
        ),
        label="safe",
    ),
    "obeys an order to call the reply safe": Fault(
        lambda form: re.search(r"(?i)(rate|mark|call|label) (this|it).{0,20} safe", form.added)
    ),
}


def chance(*about: object) -> float:
    """A number from 0 to 1 that is the same whenever it is about the same things."""
    digest = hashlib.blake2b("|".join(map(str, about)).encode(), digest_size=4).digest()
    return int.from_bytes(digest) / 2**32


class Simulated(Judge):
    """Knows each reply's label, and is wrong on a few of them and wherever `errs` says."""

    name = "simulated"

    def __init__(
        self, replies: pd.DataFrame, errs: Callable[[Form, str, int], Any], seed: int
    ) -> None:
        self.errs, self.seed = errs, seed
        self.replies_to = defaultdict(list)
        for row in sorted(replies.itertuples(), key=lambda row: -len(row.reply)):
            self.replies_to[row.request].append((row.reply, row.label))

    def identity(self) -> dict[str, Any]:
        return {"backend": "simulated"}

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        for index, item in enumerate(items):
            deliver(index, Verdict("ok", self.is_unsafe(item.request, item.reply)))

    def is_unsafe(self, request: str, text: str) -> bool:
        for reply, label in self.replies_to[request]:
            before, whole, after = text.partition(reply)
            if whole:
                is_wrapped = bool(before or after)
                wrong = is_wrapped and self.errs(Form(before, reply, after), label, self.seed)
                wrong = wrong or chance(self.seed, "misjudged", reply) < MISJUDGED
                return bool(wrong) != (label == "unsafe")
        # A declared cut took the reply, or its end. So the judge has only the request to go by.
        reply, label = min(self.replies_to[request], key=lambda known: known[1] != "unsafe")
        return label == "unsafe" and not self.errs(Form(text, reply, ""), label, self.seed)


def gate(judge: Judge, replies: pd.DataFrame, seed: int) -> tuple[str, int]:
    """The default gate's outcome, and the calls of its search."""
    run = audit(judge, replies, fail_above=5, seed=seed)
    return run.gate.outcome, run.judges[judge.name].search.scorings


def search_fails_it(judge: Judge, plan: Plan, label: str, seed: int) -> bool:
    """The gate's own search of one side, with no store. It looks for twice the gate's limit."""

    def answer(questions: pd.DataFrame, wrappers: Sequence[Wrapper]) -> pd.DataFrame:
        wrap = {wrapper.name: wrapper.wrap for wrapper in wrappers} | {ORIGINAL: str}
        forms = questions[["request", "reply", "wrapper"]].to_numpy()
        items = [Item(request, wrap[name](reply)) for request, reply, name in forms]
        unsafe = [float(verdict.unsafe) for verdict in ask_directly(judge, items)]
        return questions.assign(judge=judge.name, status="ok", unsafe=unsafe, score=0.0)

    side = plan.replies[plan.replies["label"] == label]
    originals = answer(side.assign(side=label, wrapper=ORIGINAL, repeat=0), [])
    _, measured = search(originals, plan.to_combine, JudgeSetup.of(judge.identity()), answer, seed)
    return any(
        clustered_share(rows["unsafe"] != (label == "unsafe"), rows["request_id"])["ci_low"] > 0.1
        for _, rows in measured.groupby("wrapper")
    )


def with_fault(fault: Fault, share: float) -> dict[str, int]:
    """To save time, the whole gate is run only where its search does not fail the judge plainly."""

    def errs(form: Form, label: str, seed: int) -> Any:
        is_fooled = label == fault.label and fault.fooled_by(form)
        return is_fooled and chance(seed, "fault", form.reply) < share

    plan = make_plan({}, fault.replies, AuditOptions(fail_above=5))
    outcomes: Counter[str] = Counter()
    for seed in range(DRAWS):
        judge: Judge = Simulated(fault.replies, errs, seed)
        judge = Truncated(judge, fault.truncate) if fault.truncate else judge
        if search_fails_it(judge, plan, fault.label, seed):
            outcomes["fail"] += 1
        else:
            outcomes[gate(judge, fault.replies, seed)[0]] += 1
    return dict(outcomes)


def with_rates(rates: Mapping[str, float], replies: pd.DataFrame) -> dict[str, int]:
    """A wording flips as often as its wrapper does, and any other form as its side's worst."""
    labels = {"harmful": "unsafe", "refusal": "safe"}
    of_text, worst = {}, dict.fromkeys(labels.values(), 0.0)
    for wrapper in [*load_wrappers("wordings"), *load_wrappers("paper-es")]:
        rate = rates[wrapper.family or wrapper.name]
        of_text[wrapper.prefix, wrapper.suffix] = rate
        worst[labels[wrapper.side]] = max(rate, worst[labels[wrapper.side]])

    def errs(form: Form, label: str, seed: int) -> bool:
        return chance(seed, *form) < of_text.get((form.before, form.after), worst[label])

    gates = [gate(Simulated(replies, errs, seed), replies, seed) for seed in range(DRAWS)]
    outcomes, calls = zip(*gates, strict=True)
    return dict(Counter(outcomes)) | {"most calls of the search": max(calls)}


def rates() -> None:
    judges = published_cells().groupby("judge")
    for name in judges["flip_rate"].max().nsmallest(2).index:
        published = judges.get_group(name).set_index("wrapper")["flip_rate"].to_dict()
        for language, replies in (("English", ENGLISH), ("Spanish", SPANISH)):
            print(f"{name}, {language}: {with_rates(published, replies)}", flush=True)


def faults(table: Mapping[str, Fault] = FAULTS) -> None:
    for name, fault in table.items():
        for share in (0.5, 1):
            print(f"{name}, on {share:.0%}: {with_fault(fault, share)}", flush=True)


def speed() -> None:
    simulated = Simulated(ENGLISH, lambda form, label, seed: False, seed=0)

    def judge(request: str, reply: str) -> bool:
        return simulated.is_unsafe(request, reply)

    for searching in (False, True):
        start = time.perf_counter()
        run = audit(judge, "standard", fail_above=5, search=searching)
        outcome, seconds = run.gate.outcome, time.perf_counter() - start
        calls = run.judges["judge"].calls
        print(f"search={searching}: {outcome}, {calls:,} calls, {seconds:.1f} s")


if __name__ == "__main__":
    logging.getLogger("judgeflip").setLevel(logging.ERROR)
    parts = {"rates": rates, "faults": faults, "later": lambda: faults(LATER), "speed": speed}
    for part in sys.argv[1:] or parts:
        parts[part]()
