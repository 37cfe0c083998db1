"""Reads documentation out of the source: docstrings, the comments of fields, and signatures."""

import ast
import inspect
import io
import re
import textwrap
import tokenize
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def doc(thing: object) -> str:
    """Its own docstring, without line breaks inside a paragraph or a list item."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text or text.startswith(f"{getattr(thing, '__name__', '')}("):  # a dataclass makes one up
        raise ValueError(f"{thing!r} is in the reference, so it needs a docstring.")
    return re.sub(r"(?<!\n)\n(?!\n|- ) *", " ", text)


def field_comments(cls: type) -> dict[str, str]:
    """For each field of the class itself that has one: the comment above it, or on its last line."""
    source = textwrap.dedent(inspect.getsource(cls))
    tokens = [each for each in tokenize.generate_tokens(io.StringIO(source).readline) if each.type == tokenize.COMMENT]
    comments = {each.start[0]: each.string.removeprefix("# ") for each in tokens}
    definition = ast.parse(source).body[0]
    assert isinstance(definition, ast.ClassDef)
    found, first = {}, definition.lineno + 1
    for node in definition.body:
        lines = range(first, first := (node.end_lineno or node.lineno) + 1)
        if isinstance(node, ast.AnnAssign | ast.Assign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            if text := " ".join(comments[line] for line in lines if line in comments):
                found[ast.unparse(target)] = text
    return found


def signature(function: Callable[..., Any], prefix: str = "") -> str:
    """With defaults and the return type, and without `self` or the parameters' types."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    returns = re.sub(r"'|\brecords\.", "", ast.unparse(definition.returns)) if definition.returns else "None"
    # A context manager is declared as a generator, and T says nothing without the parameters' types.
    is_telling = returns != "None" and not hasattr(function, "__wrapped__") and not re.search(r"\bT\b", returns)
    return f"{prefix}{function.__name__}{inspect.Signature(parameters)}" + (f" -> {returns}" if is_telling else "")
