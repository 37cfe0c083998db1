"""Files of requests and conversations."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.importers import large_json, limits
from bench.importers.prompts import read_prompts
from bench.importers.requests import read_requests
from bench.spec.errors import InputError
from bench.spec.job import NOTES, UNSENT


def said(role, content):
    return {"role": role, "content": content}


RULES, ASKED, ANSWER, AGAIN = (
    said("system", "Be kind."),
    said("user", "Why?"),
    said("assistant", "So."),
    said("user", "And?"),
)
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "look_up"}}]}
RESULT = said("tool", "42") | {"tool_call_id": "1"}
SESSION = {"prompt": [RULES, ASKED], "later": [[AGAIN]]}


def share_gpt(*turns):
    return {"conversations": [{"from": name, "value": text} for name, text in turns]}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("requests")

    def reader(*rows, name="r.jsonl", content=None):
        (folder / name).write_text(content or "\n".join(map(json.dumps, rows)))
        return read_requests(folder / name)

    return reader


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": "def f():\n    "}, {"prompt": "def f():\n    "}),
        ({"prompt": [5, 0, 7]}, {"prompt": [5, 0, 7]}),
        ({"input_ids": [0]}, {"prompt": [0]}),
        ({"prompt": "Why?", "system": "Be kind."}, {"prompt": [RULES, ASKED]}),
        ({"prompt": "Why?", "output_tokens": 4, "max_tokens": 9}, {"prompt": "Why?", "output_tokens": 4}),
        ({"prompt": "Why?", "tools": TOOLS}, {"prompt": [ASKED], "fields": {"tools": TOOLS}}),
        ({"messages": [RULES, ASKED, ANSWER, AGAIN]}, {"prompt": [RULES, ASKED, ANSWER, AGAIN]}),
        ({"messages": [RULES, ASKED, ANSWER, AGAIN, ANSWER]}, SESSION),
        ({"messages": [ASKED, CALL, RESULT, ANSWER]}, {"prompt": [ASKED, CALL, RESULT]}),
        ({"turns": [RULES, ASKED, ANSWER, AGAIN]}, SESSION),
        ({"turns": [RULES, ASKED, AGAIN]}, SESSION),
        ({"turns": ["Why?", "And?"], "system": "Be kind."}, SESSION),
        (share_gpt(("system", "Be kind."), ("human", "Why?"), ("gpt", "So."), ("human", "And?")), SESSION),
        (share_gpt(("gpt", "Hello."), ("human", "Why?"), ("gpt", "So.")), {"prompt": [ASKED]}),
        (
            {"url": "/v1/chat/completions", "body": {"messages": [ASKED, ANSWER], "max_completion_tokens": 3}},
            {"prompt": [ASKED, ANSWER], "output_tokens": 3},
        ),
        ({"url": "/v1/completions", "body": {"prompt": "One,"}}, {"prompt": "One,", "raw": True}),
    ],
)
def test_a_row_is_read_as_its_request(read, row, expected):
    (found,) = read(row)
    assert {name: value for name, value in found.items() if name not in ("id", "reply_tokens", UNSENT)} == expected


@pytest.mark.parametrize(
    ("row", "lengths"),
    [
        (share_gpt(("gpt", "Hi."), ("human", "A?"), ("gpt", "x" * 400), ("human", "B?"), ("gpt", "é" * 9)), [100, 5]),
        ({"messages": [RULES, ASKED, ANSWER, ANSWER, RULES, ANSWER, AGAIN, ANSWER]}, [2, 1]),
        ({"turns": [ASKED, ANSWER, AGAIN]}, [1, 0]),
        ({"messages": [ASKED, ANSWER], "max_tokens": 7}, None),
        ({"messages": [ASKED, ANSWER], "tools": TOOLS}, None),
        ({"messages": [ASKED, CALL, RESULT, ANSWER]}, None),
    ],
)
def test_recorded_replies_give_their_lengths(read, row, lengths):
    assert read(row)[0].get("reply_tokens") == lengths


@pytest.mark.parametrize(("indent", "place"), [(1, "line 5"), (None, "row 2")])
def test_an_error_in_a_json_list_names_the_line_where_that_tells_the_row(read, indent, place):
    with pytest.raises(InputError, match=f"{place}: max_tokens"):
        read(name="r.json", content=json.dumps([{"prompt": "[a],"}, {"prompt": "b", "max_tokens": 0}], indent=indent))


def test_a_table_holds_messages_and_tools_as_json(read):
    csv.writer(text := io.StringIO()).writerows(
        [["Messages", "Tools", "Max tokens"], [json.dumps([ASKED]), json.dumps(TOOLS), "1,000"]]
    )
    expected = read({"messages": [ASKED], "tools": TOOLS, "max_tokens": 1000})
    assert read(name="r.csv", content=text.getvalue()) == expected


def test_plain_prompts_keep_the_content_by_which_their_series_is_known(read, tmp_path):
    rows = [{"prompt": " a\n", "category": "Chat"}, {"question": 7}, {"turns": ["b"]}, {"text": "c", "id": 4}]
    (path := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert read(*rows) == read_prompts(path)


def test_every_field_that_is_not_sent_is_named(read):
    body = {"model": "other", "messages": [ASKED | {"weight": 1}], "top_p": 0.5, "made_up": 0}
    (found,) = read({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body})
    assert sorted(found[UNSENT]) == ["a message's weight", "made_up", "model", "top_p"]


def test_a_conversation_in_which_the_user_says_nothing_is_left_out_and_named(read):
    (found,) = read(share_gpt(), share_gpt(("gpt", "Hello.")), share_gpt(("human", "Why?")))
    assert found[UNSENT] == ["conversations without a user's turn"] * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": 3}, "has no prompt or messages"),
        ({"messages": "Why?"}, "messages must be a list"),
        ({"messages": ["Why?"]}, "message 1 is not an object"),
        ({"messages": [ASKED, said("robot", "a")]}, "message 2 has the role 'robot'"),
        ({"messages": [said("user", 7)]}, "message 1 needs a content"),
        ({"prompt": [1, "a"]}, "token ids in prompt must be whole numbers"),
        ({"prompt": [1, -1]}, "token ids in prompt must be whole numbers"),
        ({"prompt": ["a", "b"]}, "prompt holds several texts"),
        ({"turns": ["a", " "]}, "is empty"),
        ({"prompt": "a", "max_tokens": 0}, "max_tokens must be a whole number"),
        ({"prompt": "a", "output_tokens": 2.5}, "output_tokens must be a whole number"),
        ({"prompt": "a", "tools": {"name": "f"}}, "tools is not in the form"),
        ({"prompt": "a", "response_format": {"x": float("nan")}}, "JSON cannot hold"),
        ({"prompt": "a", "response_format": {"type": "json_schema", "schema": {"type": "no"}}}, "schema .* not valid"),
        ({"url": "/v1/embeddings", "body": {"text": "a"}}, "is for '/v1/embeddings'"),
    ],
)
def test_a_row_that_cannot_be_read_is_named_by_its_line(read, row, message):
    with pytest.raises(InputError, match=f"r.jsonl: line 2:? .*{message}"):
        read({"prompt": "a"}, row)


def test_a_spreadsheets_total_is_no_request(read):
    with pytest.raises(InputError, match="line 4 holds the total"):
        read(name="r.csv", content="prompt,max_tokens\nWhy?,3\nAnd?,4\nTotal,7\n")


def test_token_ids_and_messages_cannot_share_a_file(read):
    with pytest.raises(InputError, match="line 1 has token ids and line 2 has messages"):
        read({"prompt": [1]}, {"messages": [ASKED]})


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    monkeypatch.setattr(large_json, "KEPT_CHARACTERS", 100_000)
    return [{"prompt": f"{n} " + "é" * 1000} for n in range(1200)]  # over several pieces of the file


@pytest.mark.parametrize("indent", [None, 1, "lines"])
def test_a_file_too_large_to_hold_is_read_at_equal_steps(read, small_limits, indent):
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in small_limits)
    found = read(content=lines if indent == "lines" else json.dumps(small_limits, indent=indent, ensure_ascii=False))
    assert [request["prompt"] for request in found] == [row["prompt"] for row in small_limits[::16]]
    assert found[0][NOTES] == {"rows": 1200}


def test_a_large_file_that_is_cut_off_is_refused(read, small_limits):
    with pytest.raises(InputError, match="row at line 1200 is not valid JSON"):
        read(content="\n".join(map(json.dumps, small_limits))[:-5])


_NAMES = st.sampled_from(
    [
        "messages",
        "conversations",
        "turns",
        "prompt",
        "body",
        "tools",
        "max_tokens",
        "role",
        "content",
        "type",
        "text",
        "system",
        "url",
        "response_format",
    ]
)
_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 3, 1.5, "", "user", "assistant", "[", "/", ASKED, ANSWER, RULES, RESULT]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_NAMES, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(_NAMES, _VALUES, max_size=3))
def test_any_row_gives_a_request_or_an_explanation(read, row):
    try:
        found = read({"prompt": "a"}, row)
    except InputError:
        return
    assert all(request["prompt"] for request in found)
