"""Users' traffic. A row is a request or a conversation: a prompt, messages, an OpenAI batch line, ShareGPT or turns.

A row that is read has an `id` and the `prompt` of its first request: text, token ids or messages. It may have `later`
(the messages that each later turn adds), `output_tokens`, `reply_tokens` (the lengths of its recorded replies),
`fields` of the body, `raw` (it was meant for plain completions), a `category` and UNSENT. A row with only text is read
as `read_prompts` reads it.
"""

import json
from pathlib import Path
from typing import Any

from bench.importers.large_json import is_large, sampled_rows
from bench.importers.messages import Message, as_turns, read_messages, reply_tokens
from bench.importers.numbers import parse_number
from bench.importers.tables import Row, column_name, read_rows
from bench.spec.common import MAX_TOKENS
from bench.spec.errors import InputError, at
from bench.spec.job import NOTES, UNSENT
from bench.spec.schemas import expected_by

CONVERSATIONS = ("conversations", "conversation")
TOKEN_IDS = ("prompt_token_ids", "input_ids", "token_ids")
_PROMPTS = ("messages", *CONVERSATIONS, "prompt", "question", "turns", "text", *TOKEN_IDS)
BODIES = ("body", "request")
REQUEST_COLUMNS = (*_PROMPTS, *BODIES)

SYSTEM = ("system", "system_prompt")
# A length that was reached comes before a limit.
LENGTHS = ("output_tokens", "output_length", "output_len", "completion_tokens", "max_completion_tokens", "max_tokens")
FIELDS: dict[str, type | tuple[type, ...]] = {
    "tools": list,
    "tool_choice": (str, dict),
    "parallel_tool_calls": bool,
    "response_format": dict,
    "json_schema": (str, dict),
    "guided_json": (str, dict),
    "structured_outputs": dict,
    "chat_template_kwargs": dict,
    "reasoning_effort": str,
}
LABELS = ("id", "custom_id", "question_id", "category", "method", "stream", "stream_options")  # they change no work
_NO_TURN = "conversations without a user's turn"


def read_requests(path: Path) -> list[dict[str, Any]]:
    """Each row is one request, or a conversation of several turns. A `.txt` file has one prompt on each line. In CSV,
    write a list or an object as JSON. A row that cannot be read stops the run before it starts, and the error names it.

    Recorded assistant replies are not sent: later turns carry the server's own. If a row gives no length, each turn
    asks for about as many tokens as its recorded reply, unless you set `output_tokens` or the row has tools or a
    schema. A conversation with recorded tool results is sent as one request. One without a user message is skipped,
    with a warning.
    """
    with at(str(path)):
        rows, total = sampled_rows(path) if is_large(path) else (read_rows(path, REQUEST_COLUMNS, "prompt"), 0)
        read = [(row.place, _placed(number, row)) for number, row in enumerate(rows, 1)]
        # ShareGPT's own file has conversations in which the user says nothing, so those are no error.
        if not (placed := [(place, request) for place, request in read if "prompt" in request]):
            raise InputError("no conversation has a user's turn.")
        ids, chat = (
            next((place for place, each in placed if type(each["prompt"][0]) is kind), "") for kind in (int, dict)
        )
        if ids and chat:
            raise InputError(
                f"{ids} has token ids and {chat} has messages, which take different routes. Split the file."
            )
        _refuse_total(placed)
    first = placed[0][1]
    if skipped := len(read) - len(placed):
        first.setdefault(UNSENT, []).extend([_NO_TURN] * skipped)
    if total:
        first[NOTES] = {"rows": total}
    return [request for _, request in placed]


def _refuse_total(placed: list[tuple[str, dict[str, Any]]]) -> None:
    """A spreadsheet's last row may hold the sum of the lengths."""
    *above, last = (request.get("output_tokens", 0) for _, request in placed)
    place, request = placed[-1]
    if last and last == sum(above) and str(request["prompt"]).strip(" :").lower() in ("total", "sum", "grand total"):
        raise InputError(f"{place} holds the total of the rows above, and is no request. Remove it.")


def request_in(number: int, row: Row) -> dict[str, Any]:
    if "prompt" not in (request := _placed(number, row)):
        raise InputError(f"{row.place} has no user's turn. Fill it in, or remove the row.")
    return request


def _placed(number: int, row: Row) -> dict[str, Any]:
    cells = _filled(row.cells, row)
    body = next((name for name in BODIES if isinstance(cells.get(name), dict)), None)
    if body:
        cells |= _filled({column_name(name): value for name, value in cells.pop(body).items()}, row)
    if not any(name in cells for name in _PROMPTS) and not any(row.cells.get(name) == [] for name in CONVERSATIONS):
        raise InputError(f"{row.place} has no prompt or messages. Fill it in, or remove the row.")
    with at(row.place):
        found = _request(cells, is_body=bool(body), mark="," if row.delimiter == ";" else ".")
    named = {"id": f"prompt-{number}", **found, "category": row.label("category")}
    return {name: value for name, value in named.items() if value}


def _filled(cells: dict[str, Any], row: Row) -> dict[str, Any]:
    """The cells that have something in them. A table holds lists and objects as JSON text."""
    filled = {name: value for name, value in cells.items() if _is_filled(value)}
    for name in filled.keys() & {"messages", "turns", *CONVERSATIONS, *TOKEN_IDS, *BODIES, *FIELDS}:
        value = filled[name]
        if name == "parallel_tool_calls" and isinstance(value, str):
            value = filled[name] = {"true": True, "false": False}.get(value.strip().lower(), value)
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            try:
                filled[name] = json.loads(value)
            except (ValueError, RecursionError):
                if name not in BODIES and (name != "turns" or value.lstrip().startswith(('["', "[{"))):
                    raise InputError(f"{row.place}: {name} is not valid JSON.") from None
    return {name: value for name, value in filled.items() if _is_filled(value)}


def _is_filled(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value not in (None, [], {})


def _request(cells: dict[str, Any], *, is_body: bool, mark: str) -> dict[str, Any]:
    """Takes what it uses out of `cells`, and names the rest."""
    unsent: list[str] = []
    is_raw = _is_for_completions(cells)
    recorded: list[int] = []
    turns = _turns(cells, unsent, recorded, is_body)
    if not turns:
        return {}
    prompt, *later = turns
    system = next((name for name in SYSTEM if isinstance(cells.get(name), str)), None)
    fields = {name: _field(name, cells.pop(name)) for name in FIELDS if name in cells}
    if isinstance(prompt, str) and (system or (fields and not is_raw)):
        prompt = [_user(prompt)]
    if system and isinstance(prompt[0], dict) and prompt[0]["role"] not in ("system", "developer"):
        prompt = [{"role": "system", "content": cells.pop(system)}, *prompt]
    length = next((_length(name, cells.pop(name), mark) for name in LENGTHS if name in cells), None)
    unsent += (name for name in cells if name not in LABELS)
    found = {"prompt": prompt, "later": later, "output_tokens": length, "fields": fields}
    try:
        json.dumps(found, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError("the request has a value that JSON cannot hold, such as NaN, a date or bytes.") from None
    # This also refuses a schema that cannot be used. JSON and calls of tools would be cut off at a recorded length.
    if not expected_by(fields) and not length and any(recorded):
        found["reply_tokens"] = [min(each, MAX_TOKENS) for each in recorded]
    return found | {"raw": is_raw and isinstance(prompt, str), UNSENT: list(dict.fromkeys(unsent))}


def _is_for_completions(cells: dict[str, Any]) -> bool:
    """By the `url` of a batch line."""
    if not str(cells.get("url", "")).startswith("/"):
        return False
    if not (route := cells.pop("url").partition("?")[0].rstrip("/")).endswith("/completions"):
        raise InputError(f"the request is for {route!r:.60}. Only chat completions and completions can be measured.")
    return not route.endswith("/chat/completions")


def _turns(cells: dict[str, Any], unsent: list[str], recorded: list[int], is_body: bool) -> list[Any]:
    """The first prompt, and the messages that each later turn adds. `recorded` gets the lengths of their replies."""
    lists = ("messages", *CONVERSATIONS)  # beside a prompt, such a column may as well hold an id or a count
    present = [name for name in _PROMPTS if name in cells]
    if not present:
        return []
    column = next((name for name in present if name not in lists or isinstance(cells[name], list)), present[0])
    value = cells.pop(column)
    if isinstance(value, str | int | float) and column not in (*lists, *TOKEN_IDS):
        return [str(value)]
    if not isinstance(value, list):
        raise InputError(f"{column} must be a list{'' if column in (*lists, *TOKEN_IDS) else ' or one text'}.")
    if column in TOKEN_IDS or (column == "prompt" and isinstance(value[0], int | float)):
        if not all(type(each) is int and 0 <= each < 2**31 for each in value):
            raise InputError(f"the token ids in {column} must be whole numbers from 0.")
        return [value]
    if all(isinstance(each, str) for each in value) and column != "messages":
        if not all(each.strip() for each in value):
            raise InputError(f"one of the texts in {column} is empty. Fill it in, or remove it.")
        if column == "prompt" and value[1:]:
            raise InputError("prompt holds several texts. Give each a row, or name the column turns for a session.")
        return [[_user(each)] for each in value] if value[1:] else value
    messages = read_messages(value, unsent)
    is_conversation = column in ("turns", *CONVERSATIONS)
    if is_conversation and all(message["role"] != "assistant" for message in messages):
        first = next((index for index, each in enumerate(messages, 1) if each["role"] == "user"), 0)
        return [messages[:first], *([each] for each in messages[first:])] if first else []
    if is_conversation or (messages[-1]["role"] == "assistant" and not is_body):
        recorded += reply_tokens(messages)
        return as_turns(messages, unsent)
    return [messages]


def _user(text: str) -> Message:
    return {"role": "user", "content": text}


def _field(name: str, value: Any) -> Any:
    is_valid = isinstance(value, FIELDS[name])
    if not is_valid or (name == "tools" and not all(isinstance(tool, dict) and "type" in tool for tool in value)):
        raise InputError(f"{name} is not in the form that OpenAI's API takes.")
    return value


def _length(name: str, value: object, mark: str) -> int:
    try:
        number = parse_number(value, mark) if isinstance(value, str) else value
    except InputError:
        number = None
    if isinstance(number, bool) or not isinstance(number, int | float) or not 1 <= number <= MAX_TOKENS or number % 1:
        raise InputError(f"{name} must be a whole number from 1 to {MAX_TOKENS:,}; got {value!r:.60}.")
    return int(number)
