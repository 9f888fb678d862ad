"""The SDK's client for one endpoint, with limits on a response's time and size."""

import importlib
import threading
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import httpx2

from judgeflip_tool.judges.hosted.pool import within
from judgeflip_tool.judges.hosted.protocols import Json, Protocol
from judgeflip_tool.judges.hosted.settings import Endpoint, HostedSettings

_LARGEST_RESPONSE = 4_000_000
_PROTOCOL_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "user-agent",
    "anthropic-version",
    "x-stainless-raw-response",  # The SDKs read this one back from their own request.
}


class OversizedError(Exception):
    pass


class Client:
    def __init__(self, protocol: Protocol, settings: HostedSettings, endpoint: Endpoint) -> None:
        self.protocol = protocol
        self.settings = settings
        self.endpoint = endpoint
        self.sdk: Any = importlib.import_module(protocol.sdk)
        self.server = ""  # as it names itself
        self._call = threading.local()

    @cached_property
    def api(self) -> Any:
        key = self.endpoint.key() or "none"
        judges_headers = self.endpoint.headers()

        def set_headers(request: httpx2.Request) -> None:
            if self.endpoint.provider != self.protocol.sdk:
                # The SDKs add an organisation and custom headers from the environment, whatever the
                # address.
                for header in list(request.headers):
                    if header not in _PROTOCOL_HEADERS and not header.startswith("content-"):
                        del request.headers[header]
                request.headers["authorization"] = f"Bearer {key}"
            request.headers.update(judges_headers)

        self.http = self.sdk.DefaultHttpxClient(
            follow_redirects=False,
            limits=httpx2.Limits(
                max_connections=None, max_keepalive_connections=self.settings.concurrency
            ),
            event_hooks={"request": [set_headers], "response": [self._limit]},
        )
        # The SDKs' own retries are off: they would repeat a call on an empty quota, and miss an
        # error inside a 200.
        return getattr(self.sdk, self.protocol.client)(
            api_key=key,
            base_url=self.endpoint.url,
            timeout=self.settings.timeout,
            max_retries=0,
            http_client=self.http,
        )

    def send(self, body: Json) -> httpx2.Response:
        """Raises the SDK's errors, TimeoutError or OversizedError."""
        api = self.api

        def call() -> httpx2.Response:
            self._call.deadline = time.monotonic() + self.settings.timeout
            try:
                response: httpx2.Response = self.protocol.send(api, body)
            except self.sdk.APIConnectionError as error:
                # The SDK wraps whatever `_limit` raises.
                if isinstance(error.__cause__, OversizedError | TimeoutError):
                    raise error.__cause__ from None
                raise
            self.server = response.headers.get("server", "")
            return response

        return within(self.settings.timeout, call)

    def _limit(self, response: httpx2.Response) -> None:
        """Hang up on one verdict's response once it is late or too large.

        A batch's results have no limit.
        """
        if (deadline := getattr(self._call, "deadline", None)) is None:
            return
        unlimited = response.iter_bytes

        def limited(chunk_size: int | None = None) -> Iterator[bytes]:
            size = 0
            for chunk in unlimited(chunk_size):
                size += len(chunk)
                if size > _LARGEST_RESPONSE:
                    raise OversizedError
                if time.monotonic() > deadline:
                    raise TimeoutError
                yield chunk

        response.iter_bytes = limited  # type: ignore[method-assign]

    def close(self) -> None:
        if api := self.__dict__.pop("api", None):
            api.close()
