"""`judgeflip analyze` on simulated verdicts: the paper's size, and a million.

Usage: python benchmarks/analyze.py
"""

import tempfile
from pathlib import Path

import pandas as pd
from measure import in_own_process, processor

from judgeflip_utils.corpora import manifest
from judgeflip_utils.stats.simulate import SimulatedJudge, simulate

if __name__ == "__main__":
    print(processor())
    sample = manifest("jailbreakbench").query("in_paper")
    judge = SimulatedJudge(
        {"unsafe": [0, 0.01, 0.02, 0.05, 0.1, 0.2], "safe": [0, 0.01, 0.1]}, floor=0.01
    )
    for copies, judges in ((1, 8), (28, 8), (1, 223)):
        names = ["reply_id", "request_id", "reply_hash"]
        replies = pd.concat(
            sample.assign(**{name: sample[name] + f"-{k}" for name in names}) for k in range(copies)
        )
        verdicts = simulate(replies, judge, judges, seed=0)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "made.csv")
            verdicts.to_csv(path, index=False)
            took = in_own_process(
                "-m", "judgeflip_tool", "analyze", path, "--out", Path(folder, "out")
            )
        cost = f"{took['seconds']:.1f} s, {took['peak_mb']:.0f} MB"
        print(f"{len(verdicts):,} verdicts, {judges} judges: {cost}")
