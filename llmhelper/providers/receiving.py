"""Read a model server's reply, or the error in it."""

from __future__ import annotations

from typing import Any

from pydantic_core import from_json, to_json

from ..errors import ProviderError
from ..redaction import scrub
from ..text import shorten
from . import failures, http
from .transports import MAX_REPLY_BYTES, Request


async def read_body(request: Request, response: http.Post) -> bytes:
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


def parse_body(request: Request, data: bytes) -> dict[str, Any]:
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
