"""Model calls as MLflow traces."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from rewardsmith.records.base import digest
from rewardsmith.records.calls import Message, ModelCall
from rewardsmith.tracking.connection import Connection

logger = logging.getLogger(__name__)

_PREVIEW = 200


def log_calls(connection: Connection, run: Any, calls: Sequence[ModelCall], tags: Mapping[str, str]) -> None:
    """One trace per call, linked to the run.

    MLflow's tracer picks random ids, works in the background and swallows errors. These ids come from the
    run and the call's place, so a second logging overwrites the first.
    """
    from mlflow.entities import Span, TraceInfo, TraceLocation, TraceState

    spans = []
    for place, call in enumerate(calls):
        key = digest(run.info.run_id, place)
        trace_id, time_ms, usage = f"tr-{key}", run.info.start_time + place, _usage(call)
        messages = [{"role": message.role, "content": _content(message)} for message in call.request.messages]
        choice = {
            "message": {"role": "assistant", "content": call.reply},
            "finish_reason": call.finish_reason,
        }
        attributes = {
            "mlflow.traceRequestId": trace_id,
            "mlflow.spanType": "CHAT_MODEL",
            "mlflow.message.format": "openai",
            "mlflow.llm.model": call.model,
            "mlflow.spanInputs": {"messages": messages, **call.parameters},
            "mlflow.spanOutputs": {"model": call.model, "choices": [{"index": 0, **choice}]},
            **({"mlflow.chat.tokenUsage": usage} if usage else {}),
        }
        info = TraceInfo(
            trace_id,
            TraceLocation.from_experiment_id(connection.experiment_id),
            time_ms,
            TraceState.OK,
            request_preview=messages[-1]["content"][:_PREVIEW] if messages else "",
            response_preview=call.reply[:_PREVIEW],
            execution_duration=0,  # records hold no times
            trace_metadata={
                "mlflow.sourceRun": run.info.run_id,
                "mlflow.trace_schema.version": "3",
                **({"mlflow.trace.tokenUsage": json.dumps(usage)} if usage else {}),
            },
            tags={"mlflow.traceName": call.request.purpose, **tags},
        )
        connection.backend.start_trace(info)
        span = {
            "trace_id": trace_id,
            "span_id": key[:16],
            "parent_span_id": None,
            "name": call.request.purpose,
            "start_time_unix_nano": time_ms * 10**6,
            "end_time_unix_nano": time_ms * 10**6,
            "status": {"code": "OK"},
            "attributes": {name: json.dumps(value) for name, value in attributes.items()},
        }
        spans.append(Span.from_dict(span))
    try:
        connection.backend.log_spans(connection.experiment_id, spans)
    except NotImplementedError:
        _warn_once()


@cache
def _warn_once() -> None:
    logger.warning("This MLflow server is older than 3.4, so traces hold only the start of each prompt and reply.")


def _content(message: Message) -> str:
    return "\n".join([message.text, *(f"[image {name}]" for name in message.images)])


def _usage(call: ModelCall) -> dict[str, int]:
    """Counts that the server did not give are missing, not zero."""
    counts = {"input_tokens": call.prompt_tokens, "output_tokens": call.completion_tokens}
    given = {name: count for name, count in counts.items() if count is not None}
    return given | {"total_tokens": call.tokens} if given else {}
