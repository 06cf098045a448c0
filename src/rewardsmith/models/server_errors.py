"""Turns a model server's error response into advice: which setting to change, or how long to wait."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from rewardsmith.models.endpoint import Endpoint
from rewardsmith.models.model import RequestFailed
from rewardsmith.records.calls import Usage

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
