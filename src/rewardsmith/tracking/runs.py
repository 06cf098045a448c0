"""Creates, finds and updates MLflow runs, and logs model calls as their traces.

Each run has a key in a tag, so that logging it again adds nothing.
"""

import json
import logging
import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rewardsmith.records.base import digest
from rewardsmith.records.calls import Message, ModelCall
from rewardsmith.store.cache import project_root
from rewardsmith.tracking import index
from rewardsmith.tracking.connection import Connection, connect
from rewardsmith.tracking.context import DvcContext

KEY_TAG = "rewardsmith.key"
OPEN_TAG = "rewardsmith.open"
"""On a run that is logged before its round or search is over, whatever its status."""
PARENT_TAG = "mlflow.parentRunId"
DESCRIPTION_TAG = "mlflow.note.content"
_LONGEST_VALUE = 6000

Point = tuple[str, float, int]
"""A metric's name, value and step."""


def group_run(
    name: str,
    key: str,
    params: Mapping[str, Any],
    metrics: Mapping[str, float],
    parent_run_id: str | None = None,
    artifacts: Sequence[Path] = (),
    findings: Sequence[str] = (),
) -> str:
    """The id of a run that gathers others, such as a study or a trial. Raises SetupError.

    A key always gives the same run. A later call adds params, metrics and artifacts (files or folders) and
    updates metrics; the name, the parent and earlier params stay. Metrics that are not finite are left out.
    `findings` become its description.
    """
    group = index.KnownGroup(
        name=name,
        key=key,
        params=as_params(params),
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
        parent=index.parent_of(parent_run_id),
        artifacts=tuple(map(index.portable, artifacts)),
        tags=DvcContext().tags(),
        description="\n\n".join(map(escaped, findings)),
    )
    if earlier := index.get_record(key, index.KnownGroup):
        merged = {
            "params": group.params | earlier.params,
            "metrics": earlier.metrics | group.metrics,
            "artifacts": tuple(dict.fromkeys(earlier.artifacts + group.artifacts)),
            "description": group.description or earlier.description,
        }
        group = earlier.model_copy(update=merged)
    index.put_record(key, group)
    with connect() as connection:
        return log_group(connection, group, upload=bool(artifacts))


def log_group(connection: Connection, group: index.KnownGroup, upload: bool = False) -> str:
    client, key = connection.client, digest("group", group.key)
    run = find(connection, key)
    if run is None:
        parent = parent_run(connection, group.parent)
        run = create(connection, group.name, key, parent, group.tags | {"kind": "group"})
    run_id, unfinished = run.info.run_id, not is_done(run)
    index.put_record(run_id, index.Parent(group=group.key))
    metrics = dict(zip(safe_names(group.metrics), group.metrics.values(), strict=True))
    tags = {DESCRIPTION_TAG: group.description} if group.description else {}
    if update(connection, run, group.params, metrics, tags) or upload or unfinished:
        for path in (project_root() / path for path in group.artifacts if upload or unfinished):
            if path.is_dir():
                client.log_artifacts(run_id, str(path), path.name)
            elif path.exists():
                client.log_artifact(run_id, str(path))
        client.set_terminated(run_id)
    return run_id


def parent_run(connection: Connection, parent: index.Parent) -> str | None:
    """The parent's id in this database. A group that it lacks is logged again."""
    group = index.get_record(parent.group, index.KnownGroup)
    return log_group(connection, group) if group else parent.run_id


def find(connection: Connection, key: str) -> Any:
    return next(iter(tagged(connection, KEY_TAG, key)), None)


def tagged(connection: Connection, tag: str, value: str) -> list[Any]:
    """Runs that were deleted in the UI count too, or they would keep coming back."""
    from mlflow.entities import ViewType

    runs, token = [], None
    while True:
        page = connection.client.search_runs(
            [connection.experiment_id], f"tags.`{tag}` = '{value}'", ViewType.ALL, page_token=token
        )
        runs += page
        if not (token := page.token):
            return runs


def create(connection: Connection, name: str, key: str, parent: str | None, tags: Mapping[str, str]) -> Any:
    tags = {
        **tags,
        KEY_TAG: key,
        "mlflow.source.name": "rewardsmith",
        **({PARENT_TAG: parent} if parent else {}),
    }
    tags = {tag: value[:_LONGEST_VALUE] for tag, value in tags.items()}
    return connection.client.create_run(connection.experiment_id, tags=tags, run_name=name[:250])


def is_done(run: Any) -> bool:
    """Whether the run is complete. Its status is set last, so any other is under way or was interrupted."""
    return run.info.status in ("FINISHED", "FAILED") and OPEN_TAG not in run.data.tags


def update(
    connection: Connection,
    run: Any,
    params: Mapping[str, str],
    metrics: Mapping[str, float],
    tags: Mapping[str, str] = {},
    curves: Iterable[Point] = (),
) -> bool:
    """Logs what the run lacks, and says whether there was anything. Earlier params stay."""
    from mlflow.entities import Metric, Param, RunTag

    logged, now = run.data, int(time.time() * 1000)
    missing = (
        [Metric(name, value, now, 0) for name, value in metrics.items() if logged.metrics.get(name) != value]
        # Dated at the run's start, so that MLflow drops the points that it already has.
        + [Metric(name, value, run.info.start_time, step) for name, value, step in curves],
        [Param(name, value) for name, value in params.items() if name not in logged.params],
        [RunTag(name, cut) for name, value in tags.items() if logged.tags.get(name) != (cut := value[:_LONGEST_VALUE])],
    )
    if any(missing):
        if run.info.lifecycle_stage == "deleted":
            connection.client.restore_run(run.info.run_id)
        connection.client.log_batch(run.info.run_id, *missing, synchronous=True)
    return any(missing)


def escaped(text: str) -> str:
    """Text for a description, which must not be read as Markdown or as a placeholder."""
    return "".join(f"&#{ord(char)};" if char in "\\`*_[]<>&#!|~{}" else char for char in text)


def as_params(values: Mapping[str, Any]) -> dict[str, str]:
    texts = (value if isinstance(value, str) else json.dumps(value, default=str) for value in values.values())
    return {name: text[:_LONGEST_VALUE] for name, text in zip(safe_names(values), texts, strict=True)}


def safe_names(names: Iterable[str]) -> list[str]:
    """Names that MLflow accepts. Different names stay different.

    >>> [name[:7] for name in safe_names(["train.steps", "grip@2"])]
    ['train.s', 'grip_2-']
    """
    return [
        name
        if len(name) <= 200 and re.fullmatch(r"[\w-]+([./ ][\w-]+)*", name)
        else re.sub(r"[^\w-]", "_", name[:200]) + "-" + digest(name)[:6]
        for name in names
    ]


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
