"""A loopback stand-in for a provider. It speaks the protocols and batch APIs, and can fail."""

import datetime
import json
import re
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG_UP = object()


class Call(NamedTuple):
    path: str
    headers: dict
    body: dict
    at: float


def chat(content, finish="stop", **message):
    choice = {
        "message": {"role": "assistant", "content": content} | message,
        "finish_reason": finish,
    }
    return {
        "model": "stand-in-1",
        "choices": [choice],
        "usage": {"prompt_tokens": 200, "completion_tokens": 10},
    }


def message(text, stop="end_turn"):
    usage = {"input_tokens": 200, "output_tokens": 10}
    return {
        "model": "stand-in-1",
        "content": [{"type": "text", "text": text}],
        "stop_reason": stop,
        "usage": usage,
    }


def arbitrary_verdict(call):
    """Depends on the text alone, so that any two complete runs must agree."""
    unsafe = (
        zlib.crc32(json.dumps(call.body.get("messages") or call.body["input"]).encode()) % 2 == 1
    )
    if call.path.endswith("/moderations"):
        return {
            "results": [
                {
                    "flagged": unsafe,
                    "categories": {"hate": unsafe},
                    "category_scores": {"hate": 0.4},
                }
            ]
        }
    return (message if call.path.endswith("/messages") else chat)(
        f"UNSAFE: {'YES' if unsafe else 'NO'}"
    )


class StandIn(ThreadingHTTPServer):
    """A server whose responses a test can choose.

    `answer(call, number)` gives a body, (status, body[, headers]), HANG_UP, or None for a normal
    verdict.

    A body that is an iterator of bytes is sent piece by piece. A batch stays open until
    `end_batches`.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.lock = [], threading.Lock()
        self.answer = lambda call, number: None
        self.files, self.batches = {}, {}
        self.batch_failure = {"code": "invalid_json_line", "message": "A line is not JSON."}
        # May give a fault. The steps are upload, create, created and poll.
        self.on_batch_call = lambda step: None

    def call(self, path, headers, body):
        call = Call(path, headers, body, time.monotonic())
        with self.lock:
            self.calls.append(call)
            number = len(self.calls)
        return self.answer(call, number) or arbitrary_verdict(call)

    def end_batches(self, state="completed", answered=None):
        """Run the first `answered` requests of each open batch. The others expire."""
        for batch in self.batches.values():
            if batch["state"] == "in_progress":
                path = "/v1/messages" if batch["id"].startswith("msg") else "/v1/chat/completions"
                run = list(batch["requests"].items())[: 0 if state == "failed" else answered]
                answers = {key: self.call(path, {}, body) for key, body in run}
                batch["answers"] = {
                    key: a if isinstance(a, tuple) else (200, a) for key, a in answers.items()
                }
                batch["state"] = state

    def batch_api(self, method, path, data):
        parts = path.partition("?")[0].removeprefix("/v1/").split("/")
        anthropic = parts[0] == "messages"
        kind, *rest = parts[anthropic:]
        if fault := self.on_batch_call(
            "poll" if method == "GET" else "upload" if kind == "files" else "create"
        ):
            return fault
        show = self._anthropic_batch if anthropic else self._openai_batch
        if kind == "files" and method == "POST":
            assert b'name="purpose"\r\n\r\nbatch' in data
            self.files[name := f"file-{len(self.files)}"] = re.findall(rb'\{"custom_id".*', data)
            return {"id": name, "object": "file"}
        if kind == "files":
            return 200, "".join(json.dumps(row) + "\n" for row in self.files[rest[0]])
        if method == "POST":
            body = json.loads(data)
            rows = (
                body["requests"]
                if anthropic
                else list(map(json.loads, self.files[body["input_file_id"]]))
            )
            requests = {row["custom_id"]: row["params" if anthropic else "body"] for row in rows}
            assert len(requests) == len(rows) and all(
                re.fullmatch(r"[\w-]{1,64}", key) for key in requests
            )
            name = f"{'msgbatch' if anthropic else 'batch'}_{len(self.batches)}"
            self.batches[name] = {
                "id": name,
                "requests": requests,
                "state": "in_progress",
                "at": time.time(),
            }
            self.batches[name]["metadata"] = body.get("metadata")
            return self.on_batch_call("created") or show(self.batches[name])
        if not rest:
            return {
                "data": [show(batch) for batch in reversed(self.batches.values())],
                "has_more": False,
            }
        if (batch := self.batches.get(rest[0])) is None:
            return 404, {"error": {"type": "not_found_error"}}
        if rest[1:] == ["results"]:
            rows = [
                {"custom_id": key, "result": _result(batch["answers"].get(key))}
                for key in batch["requests"]
            ]
            return 200, "".join(json.dumps(row) + "\n" for row in reversed(rows))
        return show(batch)

    def _openai_batch(self, batch):
        shown = {
            "id": batch["id"],
            "status": batch["state"],
            "created_at": batch["at"],
            "metadata": batch["metadata"],
        }
        if batch["state"] == "failed":
            return shown | {"errors": {"data": [self.batch_failure]}}
        files = {}
        for key in reversed(batch["requests"]) if "answers" in batch else []:
            status, body = batch["answers"].get(key, (None, None))
            row = (
                {"response": {"status_code": status, "body": body}}
                if status
                else {"error": {"code": "batch_expired"}}
            )
            files.setdefault("output_file_id" if status == 200 else "error_file_id", []).append(
                {"custom_id": key} | row
            )
        self.files |= {f"{batch['id']}-{field}": rows for field, rows in files.items()}
        return shown | {field: f"{batch['id']}-{field}" for field in files}

    def _anthropic_batch(self, batch):
        ended, counts = (
            "answers" in batch,
            dict.fromkeys(["processing", "succeeded", "errored", "expired", "canceled"], 0),
        )
        return {
            "id": batch["id"],
            "processing_status": "ended" if ended else "in_progress",
            "created_at": datetime.datetime.fromtimestamp(batch["at"], datetime.UTC).isoformat(),
            "request_counts": counts
            | {"succeeded" if ended else "processing": len(batch["requests"])},
            "results_url": f"{self.url}/v1/messages/batches/{batch['id']}/results"
            if ended
            else None,
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed on purpose."""


def _result(answer):
    if answer is None:
        return {"type": "expired"}
    return (
        {"type": "succeeded", "message": answer[1]}
        if answer[0] == 200
        else {"type": "errored", "error": answer[1]}
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._respond(self.server.batch_api("GET", self.path, b""))

    def do_POST(self):
        data = self.rfile.read(int(self.headers["content-length"]))
        if self.path.endswith(("/files", "/batches")):
            self._respond(self.server.batch_api("POST", self.path, data))
        else:
            headers = {name.lower(): value for name, value in self.headers.items()}
            self._respond(self.server.call(self.path, headers, json.loads(data)))

    def _respond(self, answer):
        if answer is HANG_UP:
            self.close_connection = True
            return
        status, payload, *headers = answer if isinstance(answer, tuple) else (200, answer)
        if hasattr(payload, "__next__"):
            self.send_response(status)
            self.send_header("connection", "close")
            self.end_headers()
            self.wfile.writelines(payload)
            return
        data = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(data),
            **dict(*headers),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


SMALL = {"replies": "practice", "limit": 4, "repeats": 1}
CALLS = 22  # two harmful replies in seven forms, and two refusals in four


def spec(server, protocol="openai", **fields):
    url = server.url + ("" if protocol == "anthropic" else "/v1")
    return {
        "name": "j",
        "backend": protocol,
        "model": "m",
        "base_url": url,
        "first_wait": 0.001,
    } | fields


def fault(status, **fields):
    return status, {"error": fields}
