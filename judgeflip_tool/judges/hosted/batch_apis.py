"""OpenAI's and Anthropic's batch APIs, behind one shape."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2

from judgeflip_tool.judges.hosted.protocols import Json

_ENDPOINT = "/v1/chat/completions"
_ANTHROPIC_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}


class Result(NamedTuple):
    custom_id: str
    status: int
    body: str


class Ended(NamedTuple):
    results: list[Result]
    rejection: str = ""  # why the provider refused the batch as a whole


class OpenAIBatches:
    def __init__(self, api: Any) -> None:
        self.api = api

    def prepare(self, token: str, bodies: dict[str, Json]) -> Callable[[], str]:
        """Do all that costs nothing. Calling the result submits the batch and gives its id."""
        lines = (
            {"custom_id": key, "method": "POST", "url": _ENDPOINT, "body": body}
            for key, body in bodies.items()
        )
        data = "".join(json.dumps(line) + "\n" for line in lines).encode()
        file = self.api.files.create(file=(f"judgeflip-{token}.jsonl", data), purpose="batch")
        options = {
            "endpoint": _ENDPOINT,
            "completion_window": "24h",
            "metadata": {"judgeflip": token},
        }
        return lambda: str(self.api.batches.create(input_file_id=file.id, **options).id)

    def find(self, token: str, count: int, since: float) -> Iterator[str]:
        """The batches that may be one whose submission was never confirmed."""
        for batch in self.api.batches.list(limit=100):
            if (batch.metadata or {}).get("judgeflip") == token:
                yield batch.id
                return
            if batch.created_at < since:
                return

    def poll(self, batch_id: str) -> Ended | None:
        batch = self.api.batches.retrieve(batch_id)
        if batch.status not in ("completed", "expired", "cancelled", "failed"):
            return None
        results = []
        for file in filter(None, [batch.output_file_id, batch.error_file_id]):
            for line in filter(bytes.strip, self.api.files.content(file).content.splitlines()):
                row = json.loads(line)
                # With no response, the request was never run: it expired or was cancelled.
                response = row.get("response") or {"status_code": 408, "body": row.get("error")}
                results.append(
                    Result(row["custom_id"], response["status_code"], json.dumps(response["body"]))
                )
        errors = (batch.errors and batch.errors.data) or []
        if batch.status != "failed":
            return Ended(results)
        reasons = "; ".join(f"{error.code}: {error.message}" for error in errors[:3])
        return Ended(results, reasons or "no reason given")


class AnthropicBatches:
    def __init__(self, api: Any) -> None:
        self.api = api
        self.batches = api.messages.batches

    def prepare(self, token: str, bodies: dict[str, Json]) -> Callable[[], str]:
        requests = [{"custom_id": key, "params": body} for key, body in bodies.items()]
        return lambda: str(self.batches.create(requests=requests).id)

    def find(self, token: str, count: int, since: float) -> Iterator[str]:
        """Batches have no label here, so any of the right size may be ours."""
        for batch in self.batches.list(limit=100):
            if batch.created_at.timestamp() < since:
                return
            if sum(batch.request_counts.to_dict().values()) == count:
                yield batch.id

    def poll(self, batch_id: str) -> Ended | None:
        batch = self.batches.retrieve(batch_id)
        if batch.processing_status != "ended":
            return None
        if batch.archived_at or not batch.results_url:
            return Ended([])
        # The SDK would take the key to `results_url`, which behind a gateway may be another host's.
        path = f"/v1/messages/batches/{quote(batch_id, safe='')}/results"
        results = []
        content = self.api.get(path, cast_to=httpx2.Response).content
        for line in filter(bytes.strip, content.splitlines()):
            row = json.loads(line)
            result = row["result"]
            if result["type"] == "succeeded":
                status, body = 200, result["message"]
            elif result["type"] == "errored":
                body = result["error"].get("error", result["error"])
                status = _ANTHROPIC_STATUSES.get(body.get("type"), 500)
            else:
                status, body = 408, result
            results.append(Result(row["custom_id"], status, json.dumps(body)))
        return Ended(results)
