import gc
import os
import shutil
import socket
from pathlib import Path

import pytest
from hypothesis import settings
from standin import StandIn

from judgeflip_tool.cli import main
from judgeflip_tool.judges import specs
from judgeflip_tool.sources.corpora import download

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure():
    # The libraries' objects live to the end, and searching them for garbage is slow.
    gc.set_threshold(1_000_000)


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """The long files go first, so that parallel workers end at about the same time."""
    long_files = ("tests/book/", "tests/test_study", "tests/report/", "tests/judges/local/")
    items.sort(key=lambda item: not item.nodeid.startswith(long_files))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips((yield))


def _no_skips(report):
    if report.skipped and os.environ.get("JUDGEFLIP_NO_SKIPS"):
        report.outcome, report.longrepr = (
            "failed",
            f"Skipped where every test must run: {report.longrepr}",
        )
    return report


# Only the tests that ask for `mirror` see the corpora, so all others are known to pass without.
# The new name reaches pytest's workers, and the path is absolute since tests change folder.
if folder := os.environ.pop("JUDGEFLIP_MIRROR", ""):
    os.environ["JUDGEFLIP_TEST_MIRROR"] = os.path.abspath(folder)


@pytest.fixture(scope="session")
def closed_ports():
    """Loopback ports that are bound but accept nothing."""
    sockets = [socket.socket() for _ in range(10)]
    for held in sockets:
        held.bind(("127.0.0.1", 0))
    yield [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()


@pytest.fixture(autouse=True)
def providers(monkeypatch, tmp_path, closed_ports):
    """Give each test its own folder and no real key, and point every address at loopback."""
    table = specs.providers()
    for entry, port in zip(table.values(), closed_ports, strict=False):
        entry["base_url"] = f"http://127.0.0.1:{port}/v1"
        monkeypatch.delenv(entry["key_env"], raising=False)
    monkeypatch.setattr(specs, "providers", lambda: table)
    for corpus in download.UPSTREAM:
        monkeypatch.setitem(download.UPSTREAM, corpus, f"http://127.0.0.1:{closed_ports[-1]}/")
    monkeypatch.delenv("JUDGEFLIP_API_KEY", raising=False)
    monkeypatch.setenv("JUDGEFLIP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return table


@pytest.fixture
def mirror(monkeypatch):
    folder = os.environ.get("JUDGEFLIP_TEST_MIRROR")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the corpora: set JUDGEFLIP_MIRROR")
    monkeypatch.setenv("JUDGEFLIP_MIRROR", folder)
    return Path(folder)


@pytest.fixture
def server():
    with StandIn() as running:
        yield running


@pytest.fixture
def cli(capsys):
    """Run the command. Returns its exit status, its output and its messages."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the dev extra")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)
