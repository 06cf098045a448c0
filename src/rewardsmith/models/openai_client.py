"""Sends requests to an OpenAI-compatible server, and turns its errors into advice.

This is the only module that imports the `openai` SDK.
"""

import base64
import json
import math
import os
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from itertools import groupby
from typing import Any
from urllib.request import getproxies

import httpx2
import openai

from rewardsmith.config.credentials import MASK, MODEL_KEY, mask_keys
from rewardsmith.config.model_settings import RequestSettings
from rewardsmith.errors import SetupError, nearest
from rewardsmith.models.model import INTERRUPTED, MAX_RESPONSE_BYTES, Endpoint, RequestFailed
from rewardsmith.records.calls import ModelCall, Request, Usage
from rewardsmith.store.cache import Store

BAD_KEY = re.compile(r"api[ _-]?key[ _](?:not valid|invalid|expired)|(?:invalid|incorrect|valid)[ _]api[ _-]?key")
_PAST_CONTEXT = re.compile(r"context[ _](?:length|size|window|limit)|too long|max_model_len|max_total_tokens")
_REPLY_LIMIT = re.compile(r"max_(?:completion_|new_|output_)?tokens|maxoutputtokens")
_REPLY_SHARE = re.compile(r"in the (?:completion|output)|(?:output|completion) tokens")
_UNKNOWN_PARAMETER = re.compile(r"unsupported|not supported|unrecogni[sz]ed|unknown|not permitted|instead")
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)?[a-z]*[ ,]*")
_WAIT_PHRASE = re.compile(
    rf"(?:retry[ _-]?(?:delay|after|in)\w*|(?:try again|resets?) (?:in|after)|wait(?: for)?)\W{{1,6}}"
    rf"((?:{_DURATION.pattern})+)"
)


def failure(endpoint: Endpoint, cause: str, status: int, body: str, headers: Mapping[str, str]) -> RequestFailed:
    """The failure to raise for an HTTP error. Its message is `cause`, followed by the fix."""
    body, wait_s = body.lower(), requested_wait_s(headers, body.lower())
    section = endpoint.section
    if status == 402 and _REPLY_LIMIT.search(body):  # OpenRouter reserves credit for the longest possible reply.
        fix = f"The credit does not cover a reply of that length. Set a lower {section}.max_tokens, or add credit."
    elif "insufficient_quota" in body or (status == 402 and wait_s is None):
        fix = "The account's credit is spent. Add some, and the same command resumes."
    elif status in (401, 403) or BAD_KEY.search(body):
        fix = endpoint.key_advice()
    elif status in (402, 429):
        return RequestFailed(f"{cause} Lower requests.parallel, or wait.", retryable=True, busy=True, wait_s=wait_s)
    elif status == 413 or _PAST_CONTEXT.search(body):
        fix = _context_advice(endpoint, body)
    elif section == "judge" and "image" in body:
        fix = "Set judge.name to a model that reads images, or lower judge.frames."
    elif status in (408, 409) or status >= 500:
        return RequestFailed(
            f"{cause} The fault is the server's.",
            usage=Usage() if status in (504, 524) else None,  # A gateway gave up on a model that went on working.
            retryable=True,
            busy=status in (502, 503, 529) or wait_s is not None,
            wait_s=wait_s,
        )
    elif status in (404, 405):
        fix = f"Check {section}.name, and {section}.base_url, which usually ends in /v1."
    elif 300 <= status < 400:
        fix = f"The key follows no redirect. If you trust the new address, set {section}.base_url to it."
    else:
        fix = _parameter_advice(endpoint, body)
    return RequestFailed(f"{cause} {fix}")


def larger_context_advice(endpoint: Endpoint) -> str:
    shorter = "judge.frames or judge.frame_px" if endpoint.section == "judge" else "generate.history"
    return f"Raise the server's context size (Ollama: OLLAMA_CONTEXT_LENGTH), or lower {shorter}."


def _context_advice(endpoint: Endpoint, body: str) -> str:
    """The context must hold the prompt and `max_tokens` together, so either may be too long."""
    if endpoint.settings.max_tokens and (_REPLY_LIMIT.search(body) or _REPLY_SHARE.search(body)):
        return (
            f"The prompt and the longest reply do not fit together. Lower {endpoint.section}.max_tokens, "
            "or raise the server's context size."
        )
    return f"The prompt does not fit. {larger_context_advice(endpoint)}"


def _parameter_advice(endpoint: Endpoint, body: str) -> str:
    section, settings = endpoint.section, endpoint.settings
    if _REPLY_LIMIT.search(body):
        if "at least 1" in body:  # vLLM's default limit is what the prompt leaves of the context.
            return f"The prompt does not fit. {larger_context_advice(endpoint)}"
        if settings.max_tokens is None:
            return f"Set {section}.max_tokens."
        if _UNKNOWN_PARAMETER.search(body):
            return f"Change {section}.max_tokens_name."
        return f"Change {section}.max_tokens to a value that the server allows."
    if option := next((name for name in settings.options if name in body), None):
        return f"Change {section}.options.{option}, or leave it unset."
    if "temperature" in body:
        return f"Leave {section}.temperature unset."
    if "seed" in body:
        return f"Set {section}.send_seed=false."
    return f"Check the {section} settings against that message."


def requested_wait_s(headers: Mapping[str, str], body: str) -> float | None:
    """The wait in seconds that a response asks for, in a header or in its lower-cased body.

    >>> requested_wait_s({}, "rate limit reached. please try again in 1m30.5s.")
    90.5
    """
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * seconds
        if date := parsedate_tz(value):
            return max(0.0, mktime_tz(date) - time.time())
    if phrase := _WAIT_PHRASE.search(body):
        bare_unit = "ms" if re.match(r"retry[_-]?after[_-]?ms", phrase[0]) else "s"
        return sum(float(number) * _SECONDS_IN[unit or bare_unit] for number, unit in _DURATION.findall(phrase[1]))
    return None


_PROXIES = "ALL_PROXY, HTTPS_PROXY and HTTP_PROXY"
_Headers = dict[str, str | openai.Omit]
_NO_KEY = "none"  # The SDK insists on some key.
_PADDING = " ".join(map(str, range(100, 200))) + "\n"
_PADDING_TOKENS = 50
"""Half of the fewest tokens that any tokeniser makes of the padding's 100 words."""


class Server:
    """The `Client` for an HTTP server."""

    def __init__(self, endpoint: Endpoint, requests: RequestSettings) -> None:
        self._endpoint, self._requests, self._key = endpoint, requests, endpoint.key()
        self._headers = _headers(endpoint, self._key)
        try:
            self._sdk = openai.OpenAI(
                api_key=self._key or _NO_KEY,
                base_url=endpoint.url,
                timeout=requests.timeout_s,
                # The SDK's retries would escape the spending caps, and repeat a request that failed for lack of credit.
                max_retries=0,
                http_client=openai.DefaultHttpxClient(follow_redirects=False),
            )
        except ImportError:
            raise SetupError(f"A SOCKS proxy needs `pip install socksio`. Run that, or unset {_PROXIES}.") from None
        except (ValueError, httpx2.InvalidURL):  # Not quoted, because a proxy's address may hold a password.
            raise SetupError(f"{_PROXIES} must be http://, https:// or socks5:// addresses. Fix them.") from None
        except OSError as error:
            raise SetupError(f"Cannot read the certificates ({error.strerror}). Fix SSL_CERT_FILE.") from None

    def close(self) -> None:
        self._sdk.close()

    def complete(self, request: Request, store: Store) -> ModelCall:
        parameters = self._endpoint.parameters(request)
        call = self._complete(request, parameters, store)
        return self._refuse_cut_prompt(call, store) if _may_be_cut(call) else call

    def _refuse_cut_prompt(self, call: ModelCall, store: Store) -> ModelCall:
        """Sends the prompt again with padding. If the server counts no more tokens, it is cutting the prompt.

        Returns the call with both requests' tokens. They fit in what the caps reserved for one, a token per byte.
        """
        messages = list(call.request.messages)
        first = next(i for i, message in enumerate(messages) if message.role != "system")
        messages[first] = messages[first].model_copy(update={"text": _PADDING + messages[first].text})
        brief = replace(self._endpoint, settings=self._endpoint.settings.model_copy(update={"max_tokens": 16}))
        padded_request = call.request.model_copy(update={"messages": tuple(messages)})
        try:
            padded = self._complete(padded_request, brief.parameters(padded_request), store)
        except RequestFailed:  # The reply is paid for, and nothing shows that it is bad.
            return call
        counted, padded_count = call.prompt_tokens or 0, padded.prompt_tokens or 0
        usage = Usage(
            prompt_tokens=counted + padded_count,
            completion_tokens=call.completion_tokens and call.completion_tokens + (padded.completion_tokens or 0),
        )
        if padded_count and padded_count < counted + _PADDING_TOKENS:
            raise RequestFailed(
                f"{self._endpoint.url} cut the prompt to {counted:,} tokens, so the model did not see all of it. "
                f"{larger_context_advice(self._endpoint)} Then the same command resumes.",
                usage=usage,
            )
        return call.model_copy(update=usage.model_dump())

    def _complete(self, request: Request, parameters: dict[str, Any], store: Store) -> ModelCall:
        asked = partial(ModelCall, request=request, parameters=parameters)
        try:
            body = self._post(_messages(request, store), parameters)
        except openai.APIStatusError as error:
            if error.code == "content_filter":
                return asked(model=self._endpoint.name, reply="", finish_reason=error.code)
            raise self._fault(error.status_code, error.body, error.response.headers) from None
        except (openai.APIConnectionError, httpx2.HTTPError, TimeoutError) as error:
            raise self._no_answer(error) from None
        usage = Usage()
        try:
            completion = json.loads(body)
            usage = _usage(completion.get("usage"))
            return asked(**self._read(completion, usage), **usage.model_dump())
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise RequestFailed(
                f"{self._endpoint.url} sent no chat completion, but: {self._quote(body.decode(errors='replace'))} "
                f"Check that {self._endpoint.section}.base_url is the server's OpenAI-compatible address.",
                usage=usage,
                retryable=True,
            ) from None

    def probe(self) -> str:
        at = self._endpoint
        names, refusal = self._list_models(at.url, self._headers)
        if refusal and refusal.status_code in (400, 401):  # Anthropic's list takes the key only in its own way.
            headers = {"x-api-key": self._key or _NO_KEY, "anthropic-version": "2023-06-01"}
            names = self._list_models(at.url, self._headers | headers)[0]
        if refusal and not names:
            # Other refusals pass: a key may be allowed to chat but not to list, and some servers have no list.
            status, said = refusal.status_code, str(refusal.body).lower()
            is_fault = status in (301, 307, 308, 401, 402, 502, 503, 504)
            if is_fault or "insufficient_quota" in said or BAD_KEY.search(said):
                raise self._fault(status, refusal.body, refusal.response.headers)
        if not (names or at.url.endswith("/v1")) and self._list_models(f"{at.url}/v1", self._headers)[0]:
            raise SetupError(f"{at.url} lists no models. Set {at.section}.base_url={at.url}/v1, which does.")

        notes = []
        if not names:
            notes.append("the key is unconfirmed: the server answers, but lists no models")
        elif not self._key:
            notes.append("access is unconfirmed: no key is sent, and only a paid call would show if one is needed")
        elif self._list_models(at.url, _headers(at, "", use_environment=False))[0]:
            notes.append("the key is unconfirmed: the server lists its models without it too")
        if names and at.name not in names:  # Not a fault: aliases go unlisted, and a one-model server takes any name.
            notes.append(f"the server does not list it. {nearest(at.name, names)}")
        found = f"{at.name} at {at.url}"
        return self._mask(f"{found} ({'; '.join(notes)})") if notes else found

    def _list_models(self, url: str, headers: _Headers) -> tuple[list[str], openai.APIStatusError | None]:
        """The names that the server lists, and its refusal if it gave one."""
        sdk = self._sdk.with_options(base_url=url, timeout=min(self._requests.timeout_s, 20))
        try:
            listing = sdk.models.with_raw_response.list(extra_headers=headers).content
            return [str(entry["id"]) for entry in json.loads(listing)["data"]], None
        except openai.APIConnectionError as error:
            raise self._no_answer(error) from None
        except openai.APIStatusError as error:
            return [], error
        except (ValueError, LookupError, TypeError):
            return [], None

    def _post(self, messages: list[Any], parameters: dict[str, Any]) -> bytes:
        # Read in pieces, since the SDK's timeout starts anew with every byte that a stalled server trickles.
        deadline, body = time.monotonic() + self._requests.timeout_s, bytearray()
        create = partial(self._sdk.chat.completions.with_streaming_response.create, extra_headers=self._headers)
        with create(model=self._endpoint.name, messages=messages, extra_body=parameters) as response:
            for piece in response.iter_bytes():
                if time.monotonic() > deadline:
                    raise TimeoutError
                body += piece
                if len(body) > MAX_RESPONSE_BYTES:
                    raise RequestFailed(
                        f"{self._endpoint.url} sent more than {MAX_RESPONSE_BYTES:,} bytes in one reply. "
                        f"Set {self._endpoint.section}.max_tokens.",
                        usage=Usage(),
                    )
        return bytes(body)

    def _read(self, completion: Any, usage: Usage) -> dict[str, Any]:
        """The `model`, `reply` and `finish_reason` of a response with status 200."""
        choices = completion.get("choices")
        choice = (choices[0] if choices else None) or {}
        # A gateway that has sent its status already can report a fault only in the body.
        if error := completion.get("error") or choice.get("error"):
            code = str(error.get("code")) if isinstance(error, dict) else ""
            fault = self._fault(int(code) if re.fullmatch(r"[45]\d\d", code) else 500, error, {})
            fault.usage = usage if choices or usage != Usage() else None
            raise fault
        # Gemini leaves out the message, or all choices, when it filters. That is an empty reply, and it is billed.
        if not (choices or completion.get("usage") or completion.get("object") == "chat.completion"):
            raise ValueError("no chat completion")
        if (reason := choice.get("finish_reason")) in INTERRUPTED:
            raise RequestFailed(f"{self._endpoint.url} broke off its reply ({reason}).", usage=usage, retryable=True)
        message = choice.get("message") or {}
        content, refusal = message.get("content"), message.get("refusal")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        if refusal and not content:
            content, reason = refusal, "refusal"
        return {
            "model": mask_keys(str(completion.get("model") or self._endpoint.name)),
            # Half a surrogate pair cannot be stored, and a saved reply must equal the fresh one.
            "reply": mask_keys((content or "").encode(errors="replace").decode()),
            "finish_reason": None if reason is None else mask_keys(str(reason)),
        }

    def _no_answer(self, error: Exception) -> RequestFailed:
        url, section, causes = self._endpoint.url, self._endpoint.section, list(_causes(error))

        def cause(*kinds: type[BaseException]) -> Any:
            return next((each for each in causes if isinstance(each, kinds)), None)

        if distrust := cause(ssl.SSLCertVerificationError):
            return RequestFailed(
                f"The certificate of {url} is not trusted ({distrust.verify_message}). "
                "Set SSL_CERT_FILE to a file that holds its issuer's certificate."
            )
        if cause(httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
            proxied = getproxies().keys() & {"all", url.partition(":")[0]}
            more = f" A proxy is set: check {_PROXIES}, or name the server in NO_PROXY." if proxied else ""
            return RequestFailed(
                f"Cannot reach {url}: {self._quote(str(causes[-1]))} Start it, or fix {section}.base_url.{more}",
                retryable=True,
            )
        # The request has arrived, and a provider may finish and bill it though nobody listens.
        if cause(httpx2.TimeoutException, TimeoutError):
            fix = "Raise requests.timeout_s, or lower requests.parallel."
            message = f"{url} gave no reply within {self._requests.timeout_s:g} s. {fix}"
        else:
            message = f"{url} hung up. See its log, or fix {section}.base_url."
        return RequestFailed(message, usage=Usage(), retryable=True)

    def _fault(self, status: int, body: Any, headers: Mapping[str, str]) -> RequestFailed:
        words = body[0] if isinstance(body, list) and body else body  # Gemini sends a list of one error.
        for name in ("error", "message"):
            words = words.get(name, words) if isinstance(words, dict) else words
        cause = f"{self._endpoint.url} answered {status}: {self._quote(str(headers.get('location') or words or ''))}"
        return failure(self._endpoint, cause, status, str(body), headers)

    def _quote(self, text: str) -> str:
        """The start of what a server said, on one line."""
        return repr(" ".join(self._mask(text).split())[:400]) + "."

    def _mask(self, text: str) -> str:
        """For messages, in which even a short key is worth hiding. In a reply it might be a word of the code."""
        return mask_keys(text.replace(self._key, MASK) if self._key else text)


def _headers(endpoint: Endpoint, key: str, use_environment: bool = True) -> _Headers:
    """Headers that override the SDK's, which would send the environment's OpenAI account to any server."""
    if use_environment and endpoint.key_variable == MODEL_KEY and endpoint.is_default_server:
        return {}
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    omitted = [name for name in ("OpenAI-Organization", "OpenAI-Project", *custom) if name.lower() != "authorization"]
    return {**dict.fromkeys(filter(None, omitted), openai.omit), "Authorization": f"Bearer {key or _NO_KEY}"}


def _may_be_cut(call: ModelCall) -> bool:
    """Whether the server counted suspiciously few prompt tokens. Text has three to five characters per token.

    A cut prompt usually fills a context whose size is a power of two, give or take a few special tokens.
    """
    tokens = call.prompt_tokens or 0
    length = call.request.characters + sum(1000 * len(message.images) for message in call.request.messages)
    fills_context = tokens > 500 and abs(tokens - 2 ** round(math.log2(tokens))) <= 8
    return (fills_context and length > 3 * tokens) or (tokens > 1024 and call.request.characters > 6 * tokens)


def _usage(usage: Any) -> Usage:
    """Some providers leave thinking out of `completion_tokens`, and bill it all the same."""
    prompt, completion, total = (_count(usage, f"{name}_tokens") for name in ("prompt", "completion", "total"))
    thinking = _count(usage, "completion_tokens_details", "reasoning_tokens")
    if total and total > (prompt or 0):
        completion = max(completion or 0, total - (prompt or 0))
    if thinking and thinking > (completion or 0):
        completion = (completion or 0) + thinking
    return Usage(prompt_tokens=prompt, completion_tokens=completion)


def _count(found: Any, *path: str) -> int | None:
    """A reply is paid for, so it is kept whatever its usage looks like."""
    for name in path:
        found = found.get(name) if isinstance(found, dict) else None
    return int(found) if isinstance(found, int | float) and 0 <= found < 1e12 else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _messages(request: Request, store: Store) -> list[Any]:
    """Neighbours of one role become one message, because many chat templates need the roles to alternate."""
    messages = []
    for role, run in groupby(request.messages, key=lambda message: message.role):
        parts: list[dict[str, Any]] = []
        for message in run:
            parts.append({"type": "text", "text": message.text})
            for blob in message.images:
                url = "data:image/jpeg;base64," + base64.b64encode(store.get(blob)).decode()
                parts.append({"type": "image_url", "image_url": {"url": url}})
        plain = all("text" in part for part in parts)
        messages.append({"role": role, "content": "\n\n".join(p["text"] for p in parts) if plain else parts})
    return messages
