"""The transport for Anthropic, Google, OpenAI's Responses API and the long tail, through litellm."""

from __future__ import annotations

import logging
import os
import re
import sys
import warnings
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from ..errors import ConfigError, ProviderError
from ..redaction import is_credential, origin, scrub
from ..runtime import in_thread
from ..text import quick_json, shorten
from . import failures
from .endpoint import Endpoint
from .reply import BROKEN
from .transports import Request, Transport, uses_responses

_SCHEMA_FAILED_REASON = "schema_enforcement_failed"
_SCHEMA_FAILED = re.compile(rf'"stop_reason":\s*"{_SCHEMA_FAILED_REASON}"')
_COMMON_FIELDS = {
    *("model", "messages", "response_format", "tools", "tool_choice", "max_tokens", "stop"),
    *("temperature", "top_p", "top_k", "reasoning_effort", "thinking"),
}
_KNOWN_BETA = re.compile(r"(structured-outputs-[\d-]+)?")
_NO_ANSWER = re.compile("Cannot connect|Server disconnected|Connection (error|reset)|APIConnectionError")


class LitellmTransport(Transport):
    _litellm: Any = None

    async def prepare(self, endpoint: Endpoint) -> None:
        if self._litellm is None:
            self._litellm = await in_thread(_import_litellm)

    async def send(self, request: Request) -> dict[str, Any]:
        if _opens_with_anthropic(request) and (quick := await self._send_opening_to_anthropic(request)):
            return quick
        seen: list[object] = []
        with _as_provider_errors(request):
            reply = await self._litellm.acompletion(
                **_chat_arguments(request), logger_fn=lambda call: seen.append(call.get("original_response"))
            )
        failed = any(isinstance(native, str) and _SCHEMA_FAILED.search(native) for native in seen)
        return _with_stop_reason(_plain(reply), failed)

    async def stream(self, request: Request) -> AsyncGenerator[dict[str, Any]]:
        with _as_provider_errors(request):
            arguments = _chat_arguments(request)
            chunks = await self._litellm.acompletion(
                **arguments, stream=True, stream_options={"include_usage": True}
            )
            native = getattr(chunks.completion_stream, "streaming_response", None)
            try:
                async for chunk in chunks:
                    yield _plain(chunk)
            finally:
                await chunks.aclose()
        # litellm ends every stream with "stop", also one that the server broke off.
        if not (chunks.received_finish_reason or chunks.intermittent_finish_reason):
            raise ProviderError(
                f"The stream from {request.endpoint.name} ended early.", retryable=True, cut_off=True
            )
        if refusal := _refusal_in(getattr(native, "completed_response", None)):
            yield {"choices": [{"delta": {"refusal": refusal}}]}

    def anthropic_request(self, request: Request) -> dict[str, Any]:
        """The Messages request that litellm would make, for a batch job."""
        return self._for_anthropic(request, _chat_arguments(request), {})

    def _for_anthropic(
        self, request: Request, arguments: dict[str, Any], headers: dict[str, str]
    ) -> dict[str, Any]:
        """`headers` gains any that the request needs."""
        model, messages = request.model.model, arguments.pop("messages")
        wanted = {name: arguments[name] for name in (*request.body, "output_config") if name in arguments}
        del wanted["model"]
        with _as_provider_errors(request):
            params = _copy(_anthropic_options(self._litellm, model, to_json(wanted)))
            config = self._litellm.AnthropicConfig()
            body: dict[str, Any] = config.transform_request(model, messages, params, {}, headers)
        body.pop("stream", None)
        return body

    async def _send_opening_to_anthropic(self, request: Request) -> dict[str, Any] | None:
        """litellm only translates here: sending through it takes five times as long. None if it has to."""
        from . import http
        from .receiving import parse_body, read_body

        arguments = _chat_arguments(request)
        headers = {"content-type": "application/json", **anthropic_headers(arguments["api_key"])}
        headers |= request.model.headers
        body = self._for_anthropic(request, arguments, headers)
        if not _KNOWN_BETA.fullmatch(headers.get("anthropic-beta", "")):  # litellm sifts the others
            return None
        url = f"{request.endpoint.url}/v1/messages"
        async with http.Post(url, tuple(headers.items()), quick_json(body)) as response:
            message = parse_body(request, await read_body(request, response))
        with _as_provider_errors(request):
            return self.anthropic_reply(message)

    def anthropic_reply(self, message: dict[str, Any]) -> dict[str, Any]:
        """The chat completion for a message that litellm did not fetch itself."""
        import httpx

        reply, reason = self._litellm.ModelResponse(), message.get("stop_reason")
        self._litellm.AnthropicConfig().transform_parsed_response(message, httpx.Response(200), reply)
        return _with_stop_reason(_plain(reply), reason == _SCHEMA_FAILED_REASON)

    async def embed(self, request: Request) -> dict[str, Any]:
        with _as_provider_errors(request):
            return _plain(await self._litellm.aembedding(**_arguments(request)))

    async def speak(self, request: Request) -> bytes:
        with _as_provider_errors(request):
            return bytes((await self._litellm.aspeech(**_arguments(request))).content)

    async def transcribe(self, request: Request) -> dict[str, Any]:
        with _as_provider_errors(request):
            return _plain(await self._litellm.atranscription(**_arguments(request)))


def _import_litellm() -> Any:
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or it downloads its price table
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")  # or it loads any .env above the package
    import litellm

    litellm.suppress_debug_info = True
    vars(litellm)["REPEATED_STREAMING_CHUNK_LIMIT"] = sys.maxsize  # a column of zeros is no fault
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # it logs unscrubbed errors
    warnings.filterwarnings("ignore", "coroutine .*(Logging|async_success_handler)", RuntimeWarning)
    warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier", UserWarning)
    return litellm


def anthropic_headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def _opens_with_anthropic(request: Request) -> bool:
    """Whether this is a first message to Anthropic, with common options and an ordinary key.

    litellm mends earlier turns in ways that it does not offer apart from sending.
    """
    return (
        request.model.type == "anthropic"
        and request.body.keys() <= _COMMON_FIELDS
        and all(message["role"] in ("system", "user") for message in request.body["messages"])
        and "?" not in (request.endpoint.url or "")
        and not any(map(is_credential, request.model.headers))
        and not (request.endpoint.key() or "").startswith("sk-ant-oat")
    )


@lru_cache(maxsize=256)
def _anthropic_options(litellm: Any, model: str, options: bytes) -> Any:
    return litellm.get_optional_params(model=model, custom_llm_provider="anthropic", **from_json(options))


def _arguments(request: Request) -> dict[str, Any]:
    endpoint = request.endpoint
    provider = endpoint.vendor.litellm_name
    # Given no key, litellm would send the provider's own from the environment to any url.
    key = endpoint.key() or (None if endpoint.own_server else "none")
    url = endpoint.url
    if provider == "azure" and url:  # it comes here for the Responses API, which no deployment's url serves
        provider, url = "openai", f"{origin(url)}/openai/v1"
    return {
        **request.body,
        "model": f"{provider}/{endpoint.model.model}",
        "api_key": key,
        "api_base": url,
        "extra_headers": dict(endpoint.model.headers) or None,
        "timeout": request.timeout,
        "max_retries": 0,
    }


def _chat_arguments(request: Request) -> dict[str, Any]:
    # litellm edits messages and schemas in place, and ours are shared between requests.
    arguments: dict[str, Any] = _copy(_arguments(request))
    if uses_responses(request.endpoint, "tools" in arguments):
        arguments["model"] = arguments["model"].replace("/", "/responses/", 1)
        arguments.setdefault("store", False)
        for tool in arguments.get("tools", ()):  # left unsaid, it makes every optional argument required
            tool["function"].setdefault("strict", False)
        if wanted := arguments.pop("response_format", None):
            # Told of the schema, litellm keeps only the first message, which may be commentary.
            arguments["extra_body"] = {"text": {"format": {"type": wanted["type"], **wanted["json_schema"]}}}
        if request.endpoint.facts.get("supports_reasoning"):
            arguments["include"] = ["reasoning.encrypted_content"]
    elif request.endpoint.model.type == "anthropic" and "response_format" in arguments:
        # For models that it does not know, litellm would force a tool call, which current ones refuse.
        schema = arguments.pop("response_format")["json_schema"]["schema"]
        arguments["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        effort = arguments.get("reasoning_effort", "none")
        if effort != "none" and request.endpoint.facts.get("supports_adaptive_thinking"):
            # Ours takes the place of the `output_config` in which litellm would have put the effort.
            arguments["output_config"]["effort"] = "low" if effort == "minimal" else effort
    return arguments


def _with_stop_reason(reply: dict[str, Any], schema_failed: bool) -> dict[str, Any]:
    """litellm reports a stop reason that it does not know as "stop"."""
    if schema_failed:
        reply["choices"][0]["finish_reason"] = _SCHEMA_FAILED_REASON
    return reply


def _refusal_in(completed: Any) -> str:
    """From the last event of a Responses stream, whose refusal litellm passes on as ordinary text."""
    items = _plain(completed).get("response", {}).get("output", ()) if completed else ()
    return "".join(part.get("refusal", "") for item in items for part in item.get("content", ()))


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _plain(reply: Any) -> dict[str, Any]:
    plain: dict[str, Any] = reply.model_dump(exclude_none=True, warnings=False)
    # litellm reports a reply that the provider broke off as "stop", and notes the real reason beside it.
    for choice in plain.get("choices", ()):
        native = choice.get("provider_specific_fields", {}).get("native_finish_reason")
        if native in BROKEN or native == "PUP_LIMITED_DISABLED":
            choice["finish_reason"] = "error" if native in BROKEN else "content_filter"
    return plain


@contextmanager
def _as_provider_errors(request: Request) -> Iterator[None]:
    name = request.endpoint.name
    try:
        yield
    except Exception as error:
        kind, said = type(error).__name__, scrub(str(getattr(error, "message", error)))
        if kind == "UnsupportedParamsError":
            raise ConfigError(
                f"{name}: {shorten(said.split('. To drop')[0], 300)}. Remove the option."
            ) from None
        status = getattr(error, "status_code", None)
        if not isinstance(status, int):
            raise ProviderError(f"{name} failed with {kind}: {shorten(said, 600)}") from None
        if _NO_ANSWER.search(said) and status == 500:  # litellm's status for a failed connection
            reached = "Cannot connect" not in said
            verb = "Lost the connection to" if reached else "Could not reach"
            raise ProviderError(
                f"{verb} {name}: {shorten(said, 300)}", retryable=True, cut_off=reached
            ) from None
        response = getattr(error, "response", None)
        headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {})
        failure = failures.from_response(name, status, headers, said)
        failure.cut_off = kind in ("Timeout", "MidStreamFallbackError")
        raise failure from None


TRANSPORT = LitellmTransport()
