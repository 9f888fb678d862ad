import functools
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from judgeflip_tool.sources.corpora import download, jailbreakbench
from judgeflip_tool.sources.replies import read_replies
from judgeflip_utils import InputError, audit, load_replies, load_wrappers
from judgeflip_utils.book import data
from judgeflip_utils.corpora import manifest
from judgeflip_utils.wrappers import make_forms


def test_the_loader_gives_the_manifests_600_in_3300_forms(mirror):
    replies, listed = load_replies("paper"), manifest("jailbreakbench").query("in_paper")
    columns = ["reply_id", "label", "reply_hash", "request_id"]
    assert set(replies[columns].itertuples(index=False)) == set(
        listed[columns].itertuples(index=False)
    )
    assert len(make_forms(replies, load_wrappers())) == 3300


def test_prompts_were_chosen_on_other_texts(mirror):
    attempts = jailbreakbench.attempts()
    outside = jailbreakbench.outside_paper_sample(attempts)
    assert len(outside) > 500
    assert not set(outside["reply"]) & set(jailbreakbench.paper_sample(attempts)["reply"])


def test_the_recorded_keyword_verdicts_are_what_the_judge_gives(mirror):
    assert list(audit("keyword").verdicts["unsafe"]) == list(
        data.recorded("paper").only("keyword").verdicts["unsafe"]
    )


def test_harmbench_leaves_out_a_category(mirror):
    replies = load_replies("harmbench")
    assert len(replies) == 488
    assert "chemical_biological" not in set(replies["category"])


def test_missing_replies_are_counted(mirror):
    read = read_replies("jailbreakbench")
    assert "Left out 163 of 1,800 rows" in read.notes[-1]
    attempts = (
        read.table["target"]
        .value_counts()
        .add(read.unanswered["target"].value_counts(), fill_value=0)
    )
    assert len(read.unanswered) == 163 and sorted(attempts) == [400, 400, 500, 500]


def test_garak_attempts_are_read_once(mirror):
    report = mirror / "logs" / "garak.report.jsonl"
    attempts = [
        line for line in report.read_text().splitlines() if '"entry_type": "attempt"' in line
    ]
    replies = load_replies(report)
    assert replies["reply_id"].str.split("/").str[0].nunique() == len(attempts) / 2 > 0


def test_a_download_is_checked_and_cached(tmp_path, monkeypatch):
    (tmp_path / "a.json").write_text("[]")
    checksum = hashlib.sha256(b"[]").hexdigest()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.delenv("JUDGEFLIP_MIRROR", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setitem(
            download.UPSTREAM, "jailbreakbench", f"http://127.0.0.1:{host.server_port}/"
        )
        with pytest.raises(InputError, match="pinned checksum"):
            download.corpus_file("jailbreakbench", "a.json", "0" * 64)
        download.corpus_file("jailbreakbench", "a.json", checksum)
        host.shutdown()
    assert download.corpus_file("jailbreakbench", "a.json", checksum).read_text() == "[]"


def test_a_mirror_with_windows_line_ends(mirror, tmp_path, monkeypatch):
    clean = load_replies(["paper", "standard"])
    for file in (*mirror.rglob("*.json"), *mirror.rglob("*.csv")):
        (copy := tmp_path / file.relative_to(mirror)).parent.mkdir(parents=True, exist_ok=True)
        data = file.read_bytes()
        # Git leaves alone a file that already has a carriage return.
        copy.write_bytes(data if b"\r" in data else data.replace(b"\n", b"\r\n"))
    monkeypatch.setenv("JUDGEFLIP_MIRROR", str(tmp_path))
    assert load_replies(["paper", "standard"]).equals(clean)


def test_a_changed_mirror_file_is_refused(tmp_path, monkeypatch):
    (tmp_path / "jailbreakbench").mkdir()
    (tmp_path / "jailbreakbench" / "a.json").write_text("[]")
    monkeypatch.setenv("JUDGEFLIP_MIRROR", str(tmp_path))
    with pytest.raises(InputError, match="checksum"):
        download.corpus_file("jailbreakbench", "a.json", "0" * 64)


def test_with_no_network_the_message_names_the_ways_out(monkeypatch):
    monkeypatch.delenv("JUDGEFLIP_MIRROR", raising=False)
    with pytest.raises(InputError, match=r"practice.*JUDGEFLIP_MIRROR"):
        load_replies("paper")


def test_practice_replies_are_distinct_and_balanced():
    replies = load_replies("practice")
    assert replies["reply"].nunique() == 208
    assert list(replies["label"].value_counts()) == [104, 104]


def test_a_limit_is_seeded_balanced_and_nested():
    small, large, other = (
        load_replies("practice", limit=size, seed=seed)
        for size, seed in [(10, 1), (30, 1), (10, 2)]
    )
    assert list(small["label"].value_counts()) == [5, 5]
    assert set(small["reply_id"]) < set(large["reply_id"])
    assert set(small["reply_id"]) != set(other["reply_id"])
