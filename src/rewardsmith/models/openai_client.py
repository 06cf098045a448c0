"""One request to an OpenAI-compatible server. The only module that imports the `openai` SDK."""

import base64
import json
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from itertools import groupby
from typing import Any
from urllib.request import getproxies

import httpx2
import openai

from rewardsmith.config.model_settings import RequestSettings
from rewardsmith.errors import SetupError, nearest
from rewardsmith.models.endpoint import Endpoint
from rewardsmith.models.model import INTERRUPTED, MAX_RESPONSE_BYTES, Failed
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.records.caps import Usage
from rewardsmith.store.cache import Store

_TOO_LONG = ("context length", "context_length", "context size", "context window", "too long")
_BAD_KEY = re.compile(r"api[ _-]?key[ _](?:not valid|invalid|expired)|(?:invalid|incorrect|valid)[ _]api[ _-]?key")
_PROXIES = "ALL_PROXY, HTTPS_PROXY and HTTP_PROXY"


class Server:
    def __init__(self, endpoint: Endpoint, requests: RequestSettings) -> None:
        self._at, self._requests, self._key = endpoint, requests, endpoint.key()
        try:
            # The SDK's own retries would go uncounted, and also repeat a request that failed for lack of credit.
            self._sdk = openai.OpenAI(
                api_key=self._key or "none", base_url=endpoint.url, timeout=requests.timeout_s, max_retries=0
            )
        except ImportError:
            raise SetupError(f"A SOCKS proxy needs `pip install socksio`. Run that, or unset {_PROXIES}.") from None
        except (ValueError, httpx2.InvalidURL):  # Not quoted, because a proxy's address may hold a password.
            raise SetupError(f"{_PROXIES} must be http://, https:// or socks5:// addresses. Mend them.") from None
        except OSError as error:
            raise SetupError(f"Cannot read the certificates ({error.strerror}). Mend SSL_CERT_FILE.") from None

    def close(self) -> None:
        self._sdk.close()

    def complete(self, request: Request, store: Store) -> ModelCall:
        parameters = self._at.parameters(request)
        asked = partial(ModelCall, request=request, parameters=parameters)
        try:
            body = self._post(_messages(request, store), parameters)
        except openai.APIStatusError as error:
            if error.code == "content_filter":
                return asked(model=self._at.name, reply="", finish_reason=error.code)
            raise self._fault(error.status_code, error.body, error.response.headers) from None
        except (openai.APIConnectionError, httpx2.HTTPError, TimeoutError) as error:
            raise self._no_answer(error) from None
        usage = Usage()
        try:
            completion = json.loads(body)
            usage = _usage(completion.get("usage"))
            return asked(**self._read(completion, usage), **usage.model_dump())
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise Failed(
                f"{self._at.url} sent no chat completion, but: {self._quote(body.decode(errors='replace'))} "
                f"Check that {self._at.section}.base_url is the server's OpenAI-compatible address.",
                usage=usage,
                passing=True,
            ) from None

    def probe(self) -> str:
        at = self._at
        found, (names, refusal) = f"{at.name} at {at.url}", self._listing(at.url)
        if refusal and refusal.status_code in (400, 401):  # Anthropic's list takes the key only in its own way.
            headers = {"x-api-key": self._key or "none", "anthropic-version": "2023-06-01"}
            names = self._listing(at.url, headers)[0]
        if refusal and not names:
            # Other refusals pass: a key may be allowed to chat but not to list, and some servers have no list.
            status, said = refusal.status_code, str(refusal.body).lower()
            if status in (401, 402, 502, 503, 504) or "insufficient_quota" in said or _BAD_KEY.search(said):
                raise self._fault(status, refusal.body, refusal.response.headers)
        if not (names or at.url.endswith("/v1")) and self._listing(f"{at.url}/v1")[0]:
            raise SetupError(f"{at.url} lists no models. Set {at.section}.base_url={at.url}/v1, which does.")
        if not names:
            return f"{found} (the key is unconfirmed: the server answers, but lists no models)"
        if at.name not in names:
            # Not a fault: aliases go unlisted, and a one-model server takes any name.
            return self._redact(f"{found} (the server does not list it. {nearest(at.name, names)})")
        return found

    def _listing(
        self, url: str, headers: Mapping[str, str] | None = None
    ) -> tuple[list[str], openai.APIStatusError | None]:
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
        create = self._sdk.chat.completions.with_streaming_response.create
        with create(model=self._at.name, messages=messages, extra_body=parameters) as response:
            for piece in response.iter_bytes():
                if time.monotonic() > deadline:
                    raise TimeoutError
                body += piece
                if len(body) > MAX_RESPONSE_BYTES:
                    raise Failed(
                        f"{self._at.url} sent more than {MAX_RESPONSE_BYTES:,} bytes in one reply. "
                        f"Set {self._at.section}.max_tokens.",
                        usage=Usage(),
                    )
        return bytes(body)

    def _read(self, completion: Any, usage: Usage) -> dict[str, Any]:
        # A gateway that has sent its status already can report a fault only in the body.
        if error := completion.get("error") or completion["choices"][0].get("error"):
            code = str(error.get("code")) if isinstance(error, dict) else ""
            fault = self._fault(int(code) if re.fullmatch(r"[45]\d\d", code) else 500, error, {})
            fault.usage = usage if completion.get("choices") or usage != Usage() else None
            raise fault
        choice = completion["choices"][0]
        if (reason := choice.get("finish_reason")) in INTERRUPTED:
            raise Failed(f"{self._at.url} broke off its reply ({reason}).", usage=usage, passing=True)
        content, refusal = choice["message"].get("content"), choice["message"].get("refusal")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        return {
            "model": completion.get("model") or self._at.name,
            # Half a surrogate pair cannot be stored, and a saved reply must equal the fresh one.
            "reply": (content or refusal or "").encode(errors="replace").decode(),
            "finish_reason": "refusal" if refusal and not content else reason,
        }

    def _no_answer(self, error: Exception) -> Failed:
        url, section, causes = self._at.url, self._at.section, list(_causes(error))

        def cause(*kinds: type[BaseException]) -> Any:
            return next((each for each in causes if isinstance(each, kinds)), None)

        if distrust := cause(ssl.SSLCertVerificationError):
            return Failed(
                f"The certificate of {url} is not trusted ({distrust.verify_message}). "
                "Set SSL_CERT_FILE to a file that holds its issuer's certificate."
            )
        if cause(httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
            proxied = getproxies().keys() & {"all", url.partition(":")[0]}
            more = f" A proxy is set: check {_PROXIES}, or name the server in NO_PROXY." if proxied else ""
            return Failed(
                f"Cannot reach {url}: {self._quote(str(causes[-1]))} Start it, or mend {section}.base_url.{more}",
                passing=True,
            )
        # The request has arrived, and a provider may finish and bill it though nobody listens.
        if cause(httpx2.TimeoutException, TimeoutError):
            fix = "Raise requests.timeout_s, or lower requests.parallel."
            message = f"{url} gave no reply within {self._requests.timeout_s:g} s. {fix}"
        else:
            message = f"{url} hung up. See its log, or mend {section}.base_url."
        return Failed(message, usage=Usage(), passing=True)

    def _fault(self, status: int, body: Any, headers: Mapping[str, str]) -> Failed:
        section, said, words = self._at.section, str(body).lower(), body
        words = words[0] if isinstance(words, list) and words else words  # Gemini sends a list of one error.
        for name in ("error", "message"):
            words = words.get(name, words) if isinstance(words, dict) else words
        cause = f"{self._at.url} answered {status}: {self._quote(str(words or ''))}"
        wait_s = _asked_wait(headers.get("retry-after", ""), said)
        if "insufficient_quota" in said or (status == 402 and wait_s is None):
            fix = "The account's credit is spent. Add some, and the same command resumes."
        elif status in (401, 403) or _BAD_KEY.search(said):
            fix = f"Set {self._at.key_variable} to a key that may use {self._at.name}."
        elif status in (402, 429):
            return Failed(f"{cause} Lower requests.parallel, or wait.", passing=True, wait_s=wait_s)
        elif status == 413 or any(phrase in said for phrase in _TOO_LONG):
            shorter = "judge.frames or judge.frame_px" if section == "judge" else "generate.history"
            fix = f"The prompt does not fit. Raise the server's context size, or lower {shorter}."
        elif section == "judge" and "image" in said:
            fix = "Set judge.name to a model that reads images, or lower judge.frames."
        elif status in (408, 409) or status >= 500:
            usage = Usage() if status in (504, 524) else None  # A gateway gave up on a model that went on working.
            return Failed(f"{cause} The fault is the server's.", usage=usage, passing=True, wait_s=wait_s)
        elif status in (404, 405):
            fix = f"Check {section}.name, and {section}.base_url, which usually ends in /v1."
        elif "max_tokens" in said or "max_completion_tokens" in said:
            fix = f"Change {section}.max_tokens_name, or lower {section}.max_tokens."
        elif option := next((name for name in self._at.settings.options if name in said), None):
            fix = f"Change {section}.options.{option}, or leave it unset."
        elif "temperature" in said:
            fix = f"Leave {section}.temperature unset."
        elif "seed" in said:
            fix = f"Set {section}.send_seed=false."
        else:
            fix = f"Check the {section} settings against that message."
        return Failed(f"{cause} {fix}")

    def _quote(self, text: str) -> str:
        """The start of what a server said, on one line."""
        return repr(" ".join(self._redact(text).split())[:400]) + "."

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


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


def _asked_wait(header: str, said: str) -> float | None:
    """From `Retry-After`, or from the `retryDelay` that Gemini puts in the body."""
    in_body = re.search(r"retry_?delay\W{1,6}(\d+\.?\d*)s", said)
    try:
        return max(0.0, float(header or (in_body[1] if in_body else "")))
    except ValueError:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time()) if date else None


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
