"""The transport for servers that speak chat completions."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import AsyncGenerator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic_core import from_json, to_json

from ..errors import ProviderError
from ..redaction import remember, scrub
from ..text import quick_json, shorten
from . import failures, http
from .endpoint import Endpoint
from .events import EventReader
from .transports import MAX_REPLY_BYTES, Request, Transport


class DirectTransport(Transport):
    async def send(self, request: Request) -> dict[str, Any]:
        async with _post(
            request, "chat/completions", quick_json(request.body), "application/json"
        ) as response:
            return _parse(request, await _read(request, response))

    async def stream(self, request: Request) -> AsyncGenerator[dict[str, Any]]:
        body = quick_json({**request.body, "stream": True, "stream_options": {"include_usage": True}})
        async with _post(request, "chat/completions", body, "application/json") as response:
            if "event-stream" not in response.headers.get("content-type", ""):
                reply = _parse(request, await _read(request, response))
                choices = [{**choice, "delta": choice.get("message")} for choice in reply.get("choices", ())]
                yield {**reply, "choices": choices}
                return
            reader = EventReader()
            async for chunk in response.content:
                for event in reader.feed(bytes(chunk)):
                    if event.strip() not in (b"[DONE]", b""):
                        yield _parse(request, event)

    async def embed(self, request: Request) -> dict[str, Any]:
        return _parse(request, await _fetch(request, "embeddings", quick_json(request.body)))

    async def speak(self, request: Request) -> bytes:
        return await _fetch(request, "audio/speech", quick_json(request.body))

    async def transcribe(self, request: Request) -> dict[str, Any]:
        from urllib3 import encode_multipart_formdata

        fields = {name: value if name == "file" else str(value) for name, value in request.body.items()}
        body, content_type = encode_multipart_formdata(fields)
        return _parse(request, await _fetch(request, "audio/transcriptions", body, content_type))


def _post(request: Request, path: str, body: bytes, kind: str) -> http.Post:
    return http.Post(*_address(request.endpoint, request.endpoint.key(), path, kind), body)


@lru_cache(maxsize=64)
def _address(endpoint: Endpoint, key: str | None, path: str, kind: str) -> tuple[str, http.Headers]:
    base, mark, query = (endpoint.url or "").partition("?")
    headers = {"content-type": kind}
    if key:
        if endpoint.model.type == "azure":
            headers["api-key"] = key
        else:
            headers["authorization"] = f"Bearer {key}"
    elif "@" in base and (parts := urlsplit(base)).username:
        login = b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
        remember(login)
        headers["authorization"] = f"Basic {login}"
    return f"{base}/{path}{mark}{query}", tuple((headers | endpoint.model.headers).items())


async def _fetch(request: Request, path: str, body: bytes, kind: str = "application/json") -> bytes:
    async with _post(request, path, body, kind) as response:
        return await _read(request, response)


async def _read(request: Request, response: http.Post) -> bytes:
    data, headers = bytearray(), response.headers
    length = None if headers.get("content-encoding") else headers.get("content-length")
    async for chunk in response.content:
        data += chunk
        if len(data) > MAX_REPLY_BYTES:
            limit = f"{MAX_REPLY_BYTES >> 20} MB"
            raise ProviderError(f"{request.endpoint.name} sent a reply of over {limit}.", cut_off=True)
        if str(len(data)) == length:
            break  # waiting to be told so costs a trip to another thread
    if response.status >= 300:
        text = data.decode(errors="replace")
        raise failures.from_response(request.endpoint.name, response.status, headers, text)
    return bytes(data)


def _parse(request: Request, data: bytes) -> dict[str, Any]:
    try:
        reply = from_json(data)
    except ValueError:
        reply = None
    if not isinstance(reply, dict):
        start = shorten(scrub(data[:4096].decode(errors="replace")), 120)
        message = (
            f"{request.endpoint.name} sent something that is not a JSON reply: {start!r}. Check the url."
        )
        raise ProviderError(message, retryable=True)
    if error := reply.get("error") or (reply.get("x_groq") or {}).get("error"):
        raise failures.from_response(request.endpoint.name, 200, {}, to_json({"error": error}).decode())
    return reply


TRANSPORT = DirectTransport()
