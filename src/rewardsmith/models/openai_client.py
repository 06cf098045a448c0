"""One request to an OpenAI-compatible server. The only module that imports the `openai` SDK."""

import base64
import json
import logging
import random
import threading
import time
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from itertools import count, groupby
from typing import Any, Self

import httpx2
import openai

from rewardsmith.config.settings import RequestSettings
from rewardsmith.errors import SetupError, nearest
from rewardsmith.models.endpoint import Endpoint
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.store.cache import Store

log = logging.getLogger(__name__)

MAX_RESPONSE_BYTES = 16_000_000
MAX_WAIT_S = 300
FIRST_WAIT_S = 1.0
_TOO_LONG = ("context length", "context_length", "context size", "context window", "too long")


class _Passing(SetupError):
    """A fault that another try may not meet."""

    def __init__(self, message: str, wait_s: float | None = None) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class Client:
    def __init__(self, endpoint: Endpoint, requests: RequestSettings) -> None:
        self._at, self._requests, self._key = endpoint, requests, endpoint.key()
        # The SDK's own retries would also repeat a request that failed for lack of credit.
        self._sdk = openai.OpenAI(
            api_key=self._key or "none", base_url=endpoint.url, timeout=requests.timeout_s, max_retries=0
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sdk.close()

    def complete(self, request: Request, store: Store, stop: threading.Event) -> ModelCall:
        """Raises SetupError once the tries are spent, or sooner if `stop` is set."""
        messages, tries = _messages(request, store), count(1)
        while True:
            tried = next(tries)
            try:
                return self._try(request, messages)
            except _Passing as fault:
                backoff = min(FIRST_WAIT_S * 2 ** (tried - 1), 30) * random.uniform(0.75, 1)
                wait = backoff if fault.wait_s is None else fault.wait_s
                if wait > MAX_WAIT_S:
                    raise SetupError(f"{fault} It asks for a wait of {wait:,.0f} s.") from None
                if tried <= self._requests.retries:
                    log.info("%s Trying again in %.0f s.", fault, wait)
                if tried > self._requests.retries or stop.wait(wait):
                    raise SetupError(
                        f"{fault} Gave up after try {tried}; the same command resumes from the saved replies."
                    ) from None

    def probe(self) -> str:
        found = f"{self._at.name} at {self._at.url}"
        try:
            timeout = min(self._requests.timeout_s, 20)
            listing = self._sdk.models.with_raw_response.list(timeout=timeout).content
            names = [str(entry["id"]) for entry in json.loads(listing)["data"]]
        except openai.APIConnectionError:
            raise self._unreachable() from None
        except openai.APIStatusError as error:
            # A key may be allowed to chat but not to list, and some servers have no list at all.
            fault = self._fault(error)
            if error.status_code in (401, 402, 502, 503, 504) or error.code == "insufficient_quota":
                raise SetupError(str(fault)) from None
            names = []
        except (ValueError, LookupError, TypeError):
            names = []
        if not names:
            return f"{found} (the server answers, but lists no models)"
        if self._at.name not in names:
            # Not a fault: aliases go unlisted, and a one-model server takes any name.
            return self._redact(f"{found} (the server does not list it. {nearest(self._at.name, names)})")
        return found

    def _try(self, request: Request, messages: list[Any]) -> ModelCall:
        parameters: dict[str, Any] = self._at.parameters(request)
        asked = partial(ModelCall, request=request, parameters=parameters)
        try:
            body = self._post(messages, parameters)
        except openai.APIStatusError as error:
            if error.code == "content_filter":
                return asked(model=self._at.name, reply="", finish_reason=error.code)
            raise self._fault(error) from None
        except (openai.APITimeoutError, httpx2.TimeoutException, TimeoutError):
            raise _Passing(
                f"{self._at.url} gave no reply within {self._requests.timeout_s:g} s. "
                "Raise requests.timeout_s, or lower requests.parallel."
            ) from None
        except (openai.APIConnectionError, httpx2.HTTPError):
            raise self._unreachable() from None
        try:
            return asked(**self._read(json.loads(body)))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise _Passing(
                f"{self._at.url} sent no chat completion, but: {self._quote(body.decode(errors='replace'))} "
                f"Check that {self._at.section}.base_url is the server's OpenAI-compatible address."
            ) from None

    def _post(self, messages: list[Any], parameters: dict[str, Any]) -> bytes:
        # Read in pieces, since the SDK's timeout starts anew with every byte that a stalled server trickles.
        deadline, body = time.monotonic() + self._requests.timeout_s, bytearray()
        create = self._sdk.chat.completions.with_streaming_response.create
        with create(model=self._at.name, messages=messages, **parameters) as response:
            for piece in response.iter_bytes():
                if time.monotonic() > deadline:
                    raise TimeoutError
                body += piece
                if len(body) > MAX_RESPONSE_BYTES:
                    raise SetupError(
                        f"{self._at.url} sent more than {MAX_RESPONSE_BYTES:,} bytes in one reply. "
                        f"Set {self._at.section}.max_tokens."
                    )
        return bytes(body)

    def _read(self, completion: Any) -> dict[str, Any]:
        choice, usage = completion["choices"][0], completion.get("usage")
        content, refusal = choice["message"].get("content"), choice["message"].get("refusal")
        if choice.get("finish_reason") == "error":
            raise ValueError("a gateway's own fault, sent with status 200")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        return {
            "model": completion.get("model") or self._at.name,
            # Half a surrogate pair cannot be stored, and a saved reply must equal the fresh one.
            "reply": (content or refusal or "").encode(errors="replace").decode(),
            "finish_reason": "refusal" if refusal and not content else choice.get("finish_reason"),
            "prompt_tokens": _count(usage, "prompt_tokens"),
            "completion_tokens": _count(usage, "completion_tokens"),
        }

    def _unreachable(self) -> SetupError:
        return _Passing(f"Cannot reach {self._at.url}, or it hung up. Start it, or mend {self._at.section}.base_url.")

    def _fault(self, error: openai.APIStatusError) -> SetupError:
        status, section, said = error.status_code, self._at.section, str(error.body).lower()
        words = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        cause = f"{self._at.url} answered {status}: {self._quote(str(words or ''))}"
        if status == 402 or "insufficient_quota" in said:
            fix = "The account's credit is spent. Add some, and the same command resumes."
        elif status in (401, 403):
            fix = f"Set {self._at.key_variable} to a key that may use {self._at.name}."
        elif status == 429:
            return _Passing(f"{cause} Lower requests.parallel, or wait.", _retry_after(error.response))
        elif status == 413 or any(phrase in said for phrase in _TOO_LONG):
            shorter = "judge.frames or judge.frame_px" if section == "judge" else "generate.history"
            fix = f"The prompt does not fit. Raise the server's context size, or lower {shorter}."
        elif section == "judge" and "image" in said:
            fix = "Set judge.name to a model that reads images, or lower judge.frames."
        elif status in (408, 409) or status >= 500:
            return _Passing(f"{cause} The fault is the server's.", _retry_after(error.response))
        elif status in (404, 405):
            fix = f"Check {section}.name, and {section}.base_url, which usually ends in /v1."
        elif "max_tokens" in said or "max_completion_tokens" in said:
            fix = f"Change {section}.max_tokens_name, or lower {section}.max_tokens."
        elif "temperature" in said:
            fix = f"Leave {section}.temperature unset."
        elif "seed" in said:
            fix = f"Set {section}.send_seed=false."
        else:
            fix = f"Check the {section} settings against that message."
        return SetupError(f"{cause} {fix}")

    def _quote(self, text: str) -> str:
        """The start of what a server said, on one line."""
        return repr(" ".join(self._redact(text).split())[:400]) + "."

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _count(usage: Any, name: str) -> int | None:
    """A reply is paid for, so it is kept whatever its usage looks like."""
    count = usage.get(name) if isinstance(usage, dict) else None
    return int(count) if isinstance(count, int | float) and 0 <= count < 1e12 else None


def _retry_after(response: httpx2.Response) -> float | None:
    header = response.headers.get("retry-after", "")
    try:
        return max(0.0, float(header))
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
