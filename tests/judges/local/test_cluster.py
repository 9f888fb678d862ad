import os
import signal

import pytest

ray = pytest.importorskip("ray", reason="needs the ray extra")

import psutil  # noqa: E402
import tiny_models  # noqa: E402

from judgeflip_tool.engine.store import Store  # noqa: E402
from judgeflip_tool.judges.local import cluster  # noqa: E402
from judgeflip_utils import InputError, audit  # noqa: E402


def test_two_workers_give_the_same_verdicts_though_one_is_killed(monkeypatch):
    judge = f"hf:{os.path.abspath(tiny_models.save('model'))}"
    options = {"limit": 100, "repeats": 2}
    alone = audit(judge, "practice", **options)
    put, killed = Store.put, []

    def kill_a_worker_at_the_first_verdict(*arguments):
        if not killed:
            children = psutil.Process().children(recursive=True)
            killed.append(
                next(process for process in children if "MapWorker" in " ".join(process.cmdline()))
            )
            killed[0].send_signal(signal.SIGKILL)
        put(*arguments)

    monkeypatch.setattr(Store, "put", kill_a_worker_at_the_first_verdict)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    try:
        cluster.connect()
        started = [
            " ".join(process.cmdline()) for process in psutil.Process().children(recursive=True)
        ]
        assert any("raylet" in command for command in started)
        # The API server would ask the clouds' metadata addresses.
        assert not any("dashboard/dashboard.py" in command for command in started)
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        spread = audit(judge, "practice", "run", workers=2, **options)
    finally:
        ray.shutdown()
    assert killed
    assert list(spread.verdicts["unsafe"]) == list(alone.verdicts["unsafe"])
    assert list(spread.verdicts["score"]) == pytest.approx(list(alone.verdicts["score"]), abs=1e-4)
    assert audit(judge, "practice", "run", **options).info["judges"][0]["calls"] == 0


@pytest.mark.parametrize(
    ("nodes", "workers", "resources"),
    [
        ([{"CPU": 8}, {"CPU": 8}], 1, {"num_cpus": 8}),
        ([{"CPU": 8}, {"CPU": 8}], 3, {"num_cpus": 4}),
        ([{"CPU": 2}, {"CPU": 16}], 2, {"num_cpus": 8}),
        ([{"CPU": 8}, {"CPU": 8, "GPU": 2}], 2, {"num_gpus": 1}),
    ],
)
def test_a_worker_fits_one_node(nodes, workers, resources):
    assert cluster.worker_resources(nodes, workers, "auto") == resources
    with pytest.raises(InputError, match="99 workers need"):
        cluster.worker_resources(nodes, 99, "auto")


@pytest.mark.parametrize(("named", "joined"), [("", "local"), ("127.0.0.1:1", "127.0.0.1:1")])
def test_a_cluster_is_joined_only_when_it_is_named(monkeypatch, named, joined):
    addresses = []
    monkeypatch.setenv("RAY_ADDRESS", named)
    monkeypatch.setattr(ray, "init", lambda address, **_: addresses.append(address))
    cluster.connect()
    assert addresses == [joined]
