"""What the endpoints in OpenAI's style share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tracefold._native import Error

Json = dict[str, Any]


def field(body: Json, name: str, kinds: type | tuple[type, ...], default: Any = None) -> Any:
    if (value := body.get(name)) is None:
        return default
    if not isinstance(value, kinds) or (isinstance(value, bool) and kinds is not bool):
        raise Error(f"{name} cannot be of the type {type(value).__name__}")
    return value


def refuse_unsupported(body: Json, known: set[str], neutral: Mapping[str, Any]) -> None:
    """An ignored parameter would give another answer than was asked for. The `neutral` values change nothing."""
    for name, value in body.items():
        if (
            name not in known | {"model", "user"}
            and value is not None
            and (name not in neutral or value != neutral[name])
        ):
            raise Error(f"this server does not support the parameter {name}")


def require_text(text: Any, name: str) -> str:
    if not isinstance(text, str):
        raise Error(f"{name} must be a string")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"{name} is not valid Unicode: {error.reason}") from None
    return text


def error_body(message: str, status: int) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}
