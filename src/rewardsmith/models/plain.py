"""A request as one text, for whatever cannot take a list of messages."""

from collections.abc import Callable

from rewardsmith.records.calls import Request


def as_text(request: Request, attach: Callable[[str], str]) -> str:
    """`attach` is handed each image's blob in turn, and gives the name under which its reader finds it."""
    conversation = any(message.role == "assistant" for message in request.messages)
    parts = ["Below is a conversation so far. Write the assistant's next reply, and only that."] * conversation
    for message in request.messages:
        parts.append(f"===== {message.role} =====\n\n{message.text}" if conversation else message.text)
        if message.images:
            parts.append("\n".join(f"[attached: {attach(blob)}]" for blob in message.images))
    return "\n\n".join(parts) + "\n"
