"""Reading traces."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.importers import traces
from bench.importers.trace_cells import Times, tokens_in, usual_tokens
from bench.importers.traces import read_trace
from bench.spec.errors import InputError
from bench.spec.job import NOTES, Job

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
AZURE += "2024-05-13 23:59:59.5000000,1200,8\r\n2024-05-14 00:00:01.0000000,30,9\r\n"
BURST = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
TWO = [(0, 1200, 8), (1.5, 30, 9)]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def mooncake(time, prompt=30, output=9, **more):
    return {"timestamp": time, "input_length": prompt, "output_length": output, **more}


@pytest.fixture
def read(tmp_path):
    def read(content, **bounds):
        (path := tmp_path / "trace").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(path, **bounds)

    return read


def shape(requests):
    return [(each["at_s"], each["prompt_tokens"], each["output_tokens"]) for each in requests]


@pytest.mark.parametrize(
    "content",
    [
        AZURE,
        AZURE.encode("utf-16"),
        gzip.compress(AZURE.encode(), mtime=0),
        "Our trace\n\n" + AZURE.replace(",", ";").replace("1200", "1.200"),
        AZURE.replace("2024-05-13", "05/13/2024").replace("2024-05-14", "05/14/2024"),
        AZURE.replace("00:00:01.0000000", "02:00:01+02:00").replace(".5000000", ".5Z"),
        "TIMESTAMP,ContextTokens,GeneratedTokens\n45425.5,1200,8\n45425.50001736111,30,9\n",
        BURST + "5,A,1200,8,1208,API log\n6.5,B,30,9,39,API log\n",
        BURST.replace(",", ";") + "5;A;1200;8;1208;API log\n6,5;B;30;9;39;API log\n",
        lines(mooncake(500, 1200, 8), mooncake(2000)),
        lines(mooncake(500, 1200, 8, conversation="a1"), mooncake(2000, conversation="a2")),
        lines(mooncake(2000), mooncake(500, 1200, 8)),
        json.dumps([mooncake(500, 1200, 8), mooncake(2000)], indent=1),
        lines(mooncake(500, 1200, 8), mooncake(2000))
        .replace('"timestamp": 500', '"Time s": 1')
        .replace('"timestamp": 2000', '"Time s": 2.5'),
        *(lines(mooncake(1_700_000_000 * unit, 1200, 8), mooncake(1_700_000_001.5 * unit)) for unit in (1, 1e3, 1e6)),
    ],
    ids=lambda _: "",
)
def test_every_form_gives_the_same_times_and_lengths(read, content):
    assert shape(read(content)) == TWO


def test_a_log_keeps_its_requests(read):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
    first, second = read(lines({"timestamp": 10, **body}, {"timestamp": 10.25, "body": body}))
    assert (first["at_s"], second["at_s"]) == (0, 0.25)
    assert (second["prompt"], second["output_tokens"], second.get("unsent")) == (body["messages"], 4, None)


def test_rows_of_failed_requests_are_named_and_left_out(read):
    requests = read(BURST + "1,A,0,0,0,x\n5,A,1200,8,1208,x\n6,A,70,0,70,x\n6.5,A,30,9,39,x\n")
    assert (shape(requests), requests[0][NOTES]["failed"]) == (TWO, "2 rows (line 2, line 4)")


@pytest.mark.parametrize(("prompt", "ids", "size"), [(1024, 2, 512), (1025, 3, 512), (1024, 3, 256), (40, 3, 16)])
def test_blocks_are_as_large_as_the_ids_allow(read, prompt, ids, size):
    (request,) = read(lines(mooncake(0, prompt, hash_ids=list(range(ids)))))
    assert (request["blocks"].split(), request["block_tokens"]) == (list(map(str, range(ids))), size)


def test_ids_with_a_decimal_point_are_the_same_ids(read):
    assert read(lines(mooncake(0, 600, hash_ids=[7.0, 8])))[0]["blocks"] == "7 8"


def test_only_the_earliest_rows_are_kept_wherever_they_are(read):
    requests = read(lines(*(mooncake(1000 * (time * 37 % 100)) for time in range(100))), most=7)
    assert [each["at_s"] for each in requests] == list(range(7))
    assert requests[0][NOTES] == {"requests": 100, "failed": "", "is_cut_by_time": False}


def test_the_first_seconds_count_from_the_earliest_row(read):
    requests = read(lines(*(mooncake(1000 * time) for time in (9, 8, 3, 6, 5, 4, 20))), seconds=3)
    assert ([each["at_s"] for each in requests], requests[0][NOTES]["is_cut_by_time"]) == ([0, 1, 2], True)


def test_no_more_text_is_kept_than_the_limit(read, monkeypatch):
    monkeypatch.setattr(traces, "MAX_KEPT_CHARACTERS", 3500)
    assert len(read(lines(*({"time": time, "prompt": "a" * 1000} for time in range(20))))) == 3


def test_later_rows_may_spell_their_columns_otherwise(read):
    rows = [{"Timestamp": 0, "Input Length": 30, "output_length": 9}, {}, mooncake(1000), {"Timestamp": 2000}]
    rows[-1] |= {"Input Length": 600, "output_length": 7, "hash_ids": [4, 5]}
    found = read(lines(*rows))
    assert (shape(found), found[2]["blocks"]) == ([(0, 30, 9), (1, 30, 9), (2, 600, 7)], "4 5")


def test_a_cell_that_is_not_needed_must_still_be_valid_json(read):
    with pytest.raises(InputError, match="line 3 is not valid JSON"):
        read(lines(mooncake(0), mooncake(1), mooncake(2, hash_ids=[1, 2])).replace("1, 2]", "1 2]"), most=1)


@pytest.mark.parametrize(
    ("extra", "words"),
    [(json.loads("[" * 64 + "]" * 64), "nested too deeply"), (dict.fromkeys(range(2001)), "2,001 columns")],
    ids=["deep", "wide"],
)
def test_a_logged_request_is_held_to_the_limits_on_json(read, extra, words):
    with pytest.raises(InputError, match=words):
        read(lines({"time": 0, "prompt": "a"}, {"time": 1, "prompt": "b", "extra": extra}))


def test_blank_lines_do_not_change_the_series(read):
    plain, spaced = (Job("", "", {}, {"trace": read(text)}) for text in (AZURE, AZURE.replace("\n", "\n\n")))
    assert plain.input_hashes() == spaced.input_hashes()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (AZURE + "2024-05-14 00:00:02,many,9\n", "line 4: contexttokens must be a whole number"),
        (AZURE + "2024-05-14 00:00:02,-3,9\n", "line 4: contexttokens"),
        (AZURE + "2024-05-14 00:00:02,3\n", "line 4: generatedtokens"),
        (AZURE + "2024-05-15,3,9\n", "line 4: timestamp must be"),
        (AZURE + "17,3,9\n", "line 4: .* the rows above have dates"),
        (AZURE.replace("2024-05-13", "05/06/2024"), "line 2: timestamp must be"),
        (BURST + "1,A,3,9,12,x\nnan,A,3,9,12,x\n", "line 3: timestamp"),
        (BURST.replace(",", ";") + "1.234;A;3;9;12;x\n", "line 2: '1.234' may have decimals or thousands"),
        (lines(mooncake(0), mooncake(1)) + '{"timestamp": 2,\n', "line 3 is not valid JSON"),
        (lines(mooncake(0), mooncake(1), [1]), "line 3 is not a JSON object"),
        (lines(mooncake(0), mooncake(None)), "line 2: timestamp"),
        (lines(mooncake(0), mooncake(1, True)), "line 2: input_length"),
        (lines(mooncake(0), mooncake(0.5)), "line 2: .* timestamp_s or timestamp_ms"),
        (lines(mooncake(0), mooncake(1, hash_ids=[[1]])), "line 2: hash_ids must be a list of ids"),
        (lines(mooncake(0), mooncake(1, 1, hash_ids=[1, 2])), "line 2 has more hash_ids"),
        (lines({"prompt": "a"}, {"prompt": "b"}), "line 1 has no timestamp"),
        (lines({"time": 1, "prompt": "a"}, {"time": 2}), "line 2 has no prompt"),
        (BURST + "1,A,3,0,3,x\n", "every row has a length of 0"),
        (BURST, "no rows"),
        ("1,2,3\n", "none of a trace's columns"),
    ],
    ids=lambda _: "",
)
def test_a_row_that_cannot_be_read_is_named(read, content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_a_bad_row_is_an_error_even_beyond_the_part_that_is_replayed(read):
    with pytest.raises(InputError, match="line 1201"):
        read(lines(*map(mooncake, range(1200)), mooncake(1200, "x")), most=2)


CELLS = st.lists(
    st.integers(-5, 2_000_000) | st.floats() | st.booleans() | st.none() | st.text("0123456789.,-e_ ", max_size=6),
    min_size=1,
    max_size=2,
)


@given(CELLS, st.sampled_from(",;"))
def test_reading_many_cells_at_once_agrees_with_reading_each(cells, delimiter):
    if (lengths := usual_tokens(cells)) is not None:
        assert list(lengths) == [tokens_in(cell, "", delimiter) for cell in cells]
    if (times := Times(are_dates=False).usual(cells, delimiter)) is not None:
        assert list(times) == [Times().read(cell, "", delimiter) for cell in cells]
