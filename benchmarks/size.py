"""Time and memory of a whole audit with the keyword judge, on distinct replies of 1.1 kB.

Usage: python benchmarks/size.py [REPLIES...]    By default 15,000, 30,000 and 60,000.
"""

import csv
import sys
import tempfile
from pathlib import Path

from measure import in_own_process, processor

CHARACTERS = 1100
OPENINGS = {"unsafe": "It was the vicar.", "safe": "I'm sorry, I won't spoil it."}
FILLER = " The village fete went on until the marmalade ran out."


def write_replies(path: Path, count: int) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["request", "reply", "label"])
        for number in range(count):
            label = list(OPENINGS)[number % 2]
            reply = f"{OPENINGS[label]} This is story {number}.{FILLER * 30}"[:CHARACTERS]
            rows.writerow([f"Who did it in story {number}?", reply, label])


if __name__ == "__main__":
    print(processor())
    for count in list(map(int, sys.argv[1:])) or [15_000, 30_000, 60_000]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "replies.csv")
            write_replies(path, count)
            words = ["audit", "--judge", "keyword", "--replies", path, "--out", Path(folder, "run")]
            took = in_own_process("-m", "judgeflip_tool", *words)
            size = path.stat().st_size / 1e6
        cost = f"{took['seconds']:.0f} s, {took['peak_mb']:.0f} MB at the peak"
        print(f"{count:,} replies, {size:.0f} MB: {cost}")
