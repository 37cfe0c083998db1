"""Users' prompts and corpora, as people save them."""

import csv
import gzip
import io
import json

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.importers.inputs import read_corpus, read_prompts
from bench.spec.errors import InputError

TEXT = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], include_characters='\n\t",;'), min_size=1)
PROMPTS = st.lists(TEXT.map(lambda text: f"x{text}x"), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")

    def write(name, content):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


def texts(path):
    return [row["prompt"] for row in read_prompts(path)]


@given(PROMPTS, st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_csv_gives_back_what_was_written(save, prompts, delimiter, encoding):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("n", "Prompt"), *enumerate(prompts)])
    assert texts(save("p.csv", text.getvalue().encode(encoding))) == prompts


@given(PROMPTS)
def test_json_and_parquet_give_back_what_was_written(save, prompts):
    rows = [{"prompt": prompt} for prompt in prompts]
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), parquet := io.BytesIO())
    forms = {
        "p.jsonl": lines,
        "p.jsonl.gz": gzip.compress(lines.encode()),
        "list.json": json.dumps(prompts),
        "wrapped.json": json.dumps({"version": 1, "data": rows}, indent=2),
        "turns.json": json.dumps([{"turns": [prompt, "and then?"]} for prompt in prompts]),
        "p.parquet": parquet.getvalue(),
    }
    for name, content in forms.items():
        assert texts(save(name, content)) == prompts, name


@given(st.binary(max_size=60), st.sampled_from([b"", b"prompt\n", b'{"prompt":', b"PAR1", b"\x1f\x8b", b"\xff\xfe"]))
def test_any_bytes_give_prompts_or_an_explanation(save, content, start):
    for name in ("p.csv", "p.jsonl", "p.txt"):
        try:
            found = texts(save(name, start + content))
        except InputError:
            continue
        assert found
        assert all(found)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.txt", "\n \n", "no rows"),
        ("p.txt", "ok\ncafé".encode("latin-1"), "line 2 is not UTF-8"),
        ("p.jsonl", '{"prompt": "a"}\n{"prompt": }', "line 2 is not valid JSON"),
        ("p.jsonl", '{"prompt": "a"}\n\n{"id": 1}', "line 3 has no prompt"),
        ("p.jsonl", '{"input": "a"}', "needs a column named prompt.*It has: input"),
        ("p.csv", "prompt\nyes, please", "line 2 has more cells than the header"),
        ("p.xlsx", b"PK\x03\x04", "Save the table as CSV"),
    ],
)
def test_a_bad_file_is_named_with_its_line(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_prompts(save(name, content))


def test_a_corpus_joins_titles_and_the_rows_of_one_url(save):
    path = save("c.csv", "URL,Title,Text\na,One,first\nb,,second\na,,more\n")
    assert read_corpus(path) == {"a": "One first more", "b": "second"}
    with pytest.raises(InputError, match="line 2 has no title"):
        read_corpus(save("c.csv", "url,text\na,\n"))
