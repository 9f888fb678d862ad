"""A local judge spread over the workers of a Ray cluster.

Workers only compute: the driver keeps the store.
"""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from judgeflip_tool.judges.base import Deliver, Item, Verdict
from judgeflip_utils.errors import InputError, require

# Large enough that most forms of a request share a task, and small enough that a lost worker costs
# little.
_MOST_ITEMS_PER_TASK = 256
_TASKS_PER_WORKER = 4


def connect() -> Any:
    """Ray, joined to the cluster in RAY_ADDRESS or else to a new one on this machine alone."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    require("ray.data", "ray")
    ray = require("ray", "ray")
    if ray.is_initialized():
        return ray
    if address := os.environ.get("RAY_ADDRESS"):
        ray.init(address, logging_level="error")
        return ray
    with _confined_to_this_machine():
        # With no count of TPUs, Ray would ask a cloud's metadata address for one.
        ray.init("local", include_dashboard=False, resources={"TPU": 0}, logging_level="error")
    return ray


@contextmanager
def _confined_to_this_machine() -> Iterator[None]:
    """While Ray starts, leave out its API server and keep it on loopback.

    This overrides two private names, because Ray has no public setting for either. If one is
    renamed, `patch` raises before Ray starts, so the protection cannot be lost unnoticed.
    """
    with (
        # Even with the dashboard and usage statistics off, this server asks the clouds' metadata
        # addresses where it is, and reports to Ray's makers. Workers do not need it.
        patch("ray._private.node.Node.start_api_server"),
        # Despite its name, this variable means loopback alone on any system. Ray's processes read
        # it as they start, but this process read it into a constant when it first imported Ray.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


def worker_resources(
    nodes: Sequence[dict[str, float]], workers: int, device: str
) -> dict[str, int]:
    """One GPU for each worker, or else the most CPUs with which they all fit.

    A worker cannot span two nodes.
    """
    kind = "GPU" if device != "cpu" and any(node.get("GPU") for node in nodes) else "CPU"
    sizes = [int(node.get(kind, 0)) for node in nodes]
    if workers > sum(sizes):
        raise InputError(
            f"{workers} workers need one {kind} each, and the Ray cluster has {sum(sizes)}."
        )
    if kind == "GPU":
        return {"num_gpus": 1}
    cpus = max(sizes)
    while sum(size // cpus for size in sizes) < workers:
        cpus -= 1
    return {"num_cpus": cpus}


def judge_on_cluster(judge: Any, items: Sequence[Item], deliver: Deliver) -> None:
    """`judge` is a LocalJudge, which each worker builds anew from its settings."""
    ray = connect()
    workers = judge.settings.workers
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    resources = worker_resources(nodes, workers, judge.settings.device)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False

    numbered = sorted(enumerate(items), key=lambda entry: (entry[1].repeat, entry[1].request))
    size = min(_MOST_ITEMS_PER_TASK, len(items) // (workers * _TASKS_PER_WORKER) + 1)
    tasks = [
        {"items": pickle.dumps(numbered[start : start + size])}
        for start in range(0, len(items), size)
    ]
    # The revision and precision that key the store are the driver's, so every worker must use them.
    pinned = {"revision": judge.checkpoint.revision, "precision": judge.checkpoint.precision}
    load = partial(
        judge.__class__, judge.name, judge.settings.model_copy(update=pinned), judge.format
    )
    results = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
        _Worker,
        fn_constructor_args=[load],
        compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
        **resources,
    )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for payload in batch["verdicts"].to_pylist():
            verdicts = pickle.loads(payload)
            if isinstance(verdicts, InputError):
                raise verdicts
            for index, verdict in verdicts.items():
                deliver(index, verdict)


class _Worker:
    """Holds one model.

    If its process dies, Ray starts another and gives it the task that was lost.
    """

    def __init__(self, load: Callable[[], Any]) -> None:
        self.load = load
        self.judge: Any = None

    def __call__(self, task: dict[str, bytes]) -> dict[str, bytes]:
        indices, items = zip(*pickle.loads(task["items"]), strict=True)
        verdicts: dict[int, Verdict] = {}
        try:
            self.judge = self.judge or self.load()
            self.judge.judge_here(
                items, lambda row, verdict: verdicts.__setitem__(indices[row], verdict)
            )
        except InputError as error:
            # Sent back, so that the user gets the message and not Ray's traceback.
            return {"verdicts": pickle.dumps(error)}
        return {"verdicts": pickle.dumps(verdicts)}
