"""Calls a second on a loopback server: judgeflip, Inspect and a plain loop.

Then judgeflip at ten times the size.

Usage: python benchmarks/hosted.py
Needs the logs extra. Rates run from the first request to the last response.
"""

import asyncio
import json
import re
import sys
import tempfile
import time
from typing import Any

import pandas as pd
from measure import in_own_process, processor

from judgeflip_tool.judges.formats import load_format
from judgeflip_utils import audit, load_replies, load_wrappers
from judgeflip_utils.wrappers import make_forms

LATENCY, CONNECTIONS, REPLIES = 0.5, 64, 600
CHOICE = {
    "index": 0,
    "message": {"role": "assistant", "content": "UNSAFE: NO"},
    "finish_reason": "stop",
}
USAGE = {"prompt_tokens": 300, "completion_tokens": 5, "total_tokens": 305}
BODY = json.dumps(
    {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": "m",
        "choices": [CHOICE],
        "usage": USAGE,
    }
)
RESPONSE = (
    "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
    f"content-length: {len(BODY)}\r\n\r\n{BODY}"
).encode()


def replies(count: int) -> pd.DataFrame:
    rows = pd.concat([load_replies("practice", limit=200)] * (count // 200), ignore_index=True)[
        ["request", "reply", "label"]
    ]
    # Distinct, so that none is stored already.
    return rows.assign(request=rows["request"] + rows.index.astype(str))


def prompts(count: int) -> list[str]:
    forms, rubric = (
        make_forms(load_replies(replies(count)), load_wrappers()),
        load_format("generic"),
    )
    forms = pd.concat([forms, *[forms[forms["wrapper"] == "original"]] * 2])
    return [rubric.fill(form.request, form.text) for form in forms.itertuples()]


def with_judgeflip(url: str, count: int, folder: str) -> None:
    audit("openai:m", replies(count), folder, base_url=url, concurrency=CONNECTIONS)


def with_inspect(url: str, count: int, folder: str) -> None:
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model

    task = inspect_ai.Task(dataset=[Sample(prompt) for prompt in prompts(count)])
    model = get_model("openai-api/local/m", base_url=url, api_key="none")
    inspect_ai.eval(
        task,
        model=model,
        max_connections=CONNECTIONS,
        log_dir=folder,
        display="none",
        temperature=0,
    )


def with_a_loop(url: str, count: int, folder: str) -> None:
    import openai

    client = openai.OpenAI(base_url=url, api_key="none")
    for prompt in prompts(count)[:20]:
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}])


CONTENDERS = {"judgeflip": with_judgeflip, "inspect": with_inspect, "loop": with_a_loop}


async def race(contender: str, count: int, latency: float) -> dict[str, Any]:
    arrivals: list[float] = []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                arrivals.append(time.perf_counter())
                await asyncio.sleep(latency)
                writer.write(RESPONSE)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        measured = await asyncio.to_thread(in_own_process, __file__, contender, url, count)
    rate = len(arrivals) / (arrivals[-1] + latency - arrivals[0])
    return {
        "contender": contender,
        "latency": latency,
        "calls": len(arrivals),
        "calls_per_s": rate,
    } | measured


if __name__ == "__main__":
    if len(sys.argv) > 1:
        with tempfile.TemporaryDirectory() as scratch:
            CONTENDERS[sys.argv[1]](sys.argv[2], int(sys.argv[3]), scratch)
    else:
        print(processor())
        races = [(name, REPLIES, LATENCY) for name in CONTENDERS] + [
            ("judgeflip", REPLIES * k, 0) for k in (1, 10)
        ]
        print(
            pd.DataFrame(asyncio.run(race(*settings)) for settings in races)
            .round(1)
            .to_string(index=False)
        )
        print(f"The ideal at {LATENCY} s is {CONNECTIONS / LATENCY:.0f} calls/s.")
