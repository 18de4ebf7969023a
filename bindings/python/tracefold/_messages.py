"""Tells whether a size is being formatted for a person to read, as in `check(n > 0, f"bad size {n}")`.

Models make such text before they know that they need it. Any other text, such as a key, could steer the model.
"""

from __future__ import annotations

import ast
import functools
import linecache
import re
from types import FrameType

SPEAKING = re.compile(r"assert|check|warn|print|log|debug|info|error|exception|msg|message", re.IGNORECASE)


def makes_message(frame: FrameType) -> bool:
    return frame.f_lineno in lines_of_messages(
        "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    )


@functools.lru_cache(maxsize=64)
def lines_of_messages(source: str) -> frozenset[int]:
    statements = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt) and is_message(node))
    return frozenset(line for node in statements for line in range(node.lineno, (node.end_lineno or 0) + 1))


def is_message(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=name)) | ast.Assign(targets=[ast.Name() as name], value=ast.JoinedStr()):
            return SPEAKING.search(ast.unparse(name)) is not None
    return isinstance(statement, ast.Raise)
