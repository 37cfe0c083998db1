"""files.md: the formats of users' files, with the column names that their readers take."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from bench.engines import code_table, retriever_folder
from bench.importers import collections, dates, large_json, limits, numbers, problems, prompts, requests, tables, traces
from bench.importers.results import aiperf, columns, genai_perf, guidellm, llama_bench, plain_csv, sglang, vllm
from bench.importers.transcripts import read_transcript
from storage.transfer import exporting

from .markup import fenced, names, size, table, title
from .source import doc

# For each kind of input: the name and the content of a file. The tests read each one.
EXAMPLES = {
    "prompts": ("prompts.jsonl", '{"prompt": "Why is the sky blue?", "category": "science"}'),
    "requests": (
        "requests.jsonl",
        '{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 80}\n'
        '{"system": "Be brief.", "turns": ["Do you have kale?", "How deep do I sow it?"]}',
    ),
    "trace": ("trace.csv", "timestamp_s,prompt_tokens,output_tokens\n0.0,512,64\n0.4,2048,200"),
    "problems": ("problems.jsonl", '{"question": "What is 12 + 30?", "answer": "42"}'),
}
PLAIN_CSV = "timestamp,benchmark,metric,value,unit\n2026-03-31T02:00:00Z,chat,ttft_ms,212.5,ms"

INTRODUCTION = """
An input file is JSONL, JSON, CSV, TSV or Parquet. Where several column names are listed, the first that is present is
used. A file is read when its run is queued; with `keep_text=false`, again when it starts. Its content is part of the
series, and its path is not. [Limits](limits.md#files) has the sizes.
"""
OTHER_TOOLS = """
[`inferwatch import`](commands.md#import) detects the format from the content. Imported runs never share a series with
Inferwatch's own or with another tool's, since their clients differ.

A series is defined by the tool, the benchmark's name, the hardware, the branch, and every field that is not known to
be something else. Load and lengths are parameters. Builds, commits, versions, seeds, hosts and notes are facts. API
keys and headers are dropped. Use `--ignore FIELD` for a field that should not split a series.

For guidellm, AIPerf and genai-perf, the server's address is part of the series unless you give `--ignore url`. A
release of theirs that renames its settings starts new series.

The serving tools' runs get the suite `throughput` and its metrics' names. Latencies are the median, p95 and p99 of the
requests that succeeded. Request rates, mean lengths, errors, goodput and vLLM's draft acceptance are imported too.
"""
AGAIN = """
### Importing a file again

Only what is new is added. A run is identified by its setup, its commit and its time as written, so another `--timezone`
neither doubles nor moves it. A value that contradicts a stored one refuses the file. If an earlier import put the same
runs on other series, the command names the import to remove first.
"""
RESTORING = """
For a spreadsheet, keep the `result` rows. `inferwatch import` restores all of an export, unless a spreadsheet has
saved it again. A later export also brings its decisions and exclusions to runs that are already stored: the later
decision holds, and an exclusion is never lifted.
"""


def _columns(rows: Mapping[str, str], header: tuple[str, str] = ("Column", "Holds")) -> str:
    return table(header, rows.items())


def _example(kind: str) -> str:
    name, content = EXAMPLES[kind]
    return fenced("json" if name.endswith(".jsonl") else "text", content)


def _prompts() -> Iterator[str]:
    yield from ("## Prompts", "For the setting `prompts` of `speculative`, `numerics` and `fidelity`.")
    yield from (_example("prompts"), doc(prompts.read_prompts))
    yield _columns({names(prompts.PROMPT): "The prompt", "`category`": "Optional. A name for its kind of prompt."})


def _requests() -> Iterator[str]:
    yield from ("## Requests and conversations", "For the setting `prompts` of `throughput` on a server.")
    yield from (_example("requests"), doc(requests.read_requests))
    forms = {
        "`prompt`, `question` or `text`": f"One request. {names(requests.SYSTEM)} adds a system prompt.",
        "`messages`": "One request with that history; or a conversation, if the last message is the assistant's",
        names(requests.BODIES): (
            "The request in it, as in an OpenAI batch. A batch that is all for `/v1/completions` goes to that route."
        ),
        names(requests.CONVERSATIONS): "A conversation, as in ShareGPT",
        "`turns`": "A conversation, from texts as in MT-Bench, or from messages",
        f"Token ids in {names(('prompt', *requests.TOKEN_IDS))}": (
            "One request for completions. If the server refuses ids, the run fails before any load."
        ),
    }
    yield _columns(forms, ("A row with", "Is sent as"))
    others = {
        names(requests.LENGTHS): "The length of each reply. If a log has only generous limits, set `ignore_eos=false`.",
        names(requests.FIELDS, "and"): "Sent with each of the row's requests",
        "`category`": "Each category gets its share of a load's requests",
        names((name for name in requests.LABELS if name != "category"), "and"): "Ignored",
        "Any other, such as `model` or `temperature`": "Not sent. A warning names it.",
    }
    yield _columns(others, ("Other fields", "Use"))
    yield (
        f"Of a JSON or JSONL file over {size(limits.MAX_BYTES)}, an evenly spaced sample of up to "
        f"{size(large_json.KEPT_CHARACTERS)} is used."
    )


def _traces() -> Iterator[str]:
    yield "## Traces"
    yield "For the setting `trace`. Mooncake's, Azure's and BurstGPT's traces are read as published."
    yield from (_example("trace"), doc(traces.read_trace))
    units = names(f"_{unit}" for unit in traces.SECONDS_IN)
    yield _columns(
        {
            f"{names(traces.NAMES)}, optionally with {units}; or {names(traces.OTHER_NAMES)}": "The arrival time",
            names(traces.PROMPT): "The prompt's tokens, its chat template included",
            names(traces.OUTPUT): "The reply's tokens",
            "`hash_ids`": (
                f"Optional. Equal ids get equal blocks of {traces.BLOCK_TOKENS} tokens, which reproduces the prefix "
                "cache's hits. If a row has too many ids for that, all blocks get the largest power of two that fits."
            ),
            "Those of a [request](#requests-and-conversations)": "The request to send, in place of lengths",
        }
    )


def _problems() -> Iterator[str]:
    yield from ("## Problems", "For the setting `problems` of `accuracy` and `lookahead`.")
    yield from (_example("problems"), doc(problems.read_problems))
    yield _columns(
        {
            names(problems.QUESTION): "The question",
            names(problems.ANSWER): "The right answer",
            names(
                problems.BEFORE_THE_QUESTION, "and"
            ): "Optional. Each is sent before the question, unless it is that.",
            names(problems.CATEGORY): "Optional. Results are also given for each category.",
        }
    )


def _retrieval() -> Iterator[str]:
    yield from ("## Retrieval collections", "For the settings of `retrieval`, and the corpus of `inferwatch index`.")
    yield from ("### corpus", doc(collections.read_corpus))
    ids = "The document's id. `index` prefers `url`."
    yield _columns({names(collections.CORPUS_ID): ids, names(collections.DOCUMENT_TEXT): "Its text"})
    yield from ("### queries", doc(collections.read_queries))
    query_ids = names(("id", "_id", *collections.QUERY_ID))
    yield _columns({names(collections.QUERY_TEXT): "The query", query_ids: "Optional. Its id."})
    yield from ("### judgments", doc(collections.read_judgments))
    yield _columns(
        {
            names(collections.QUERY_ID): "The query's id. BEIR's `query-id` and `corpus-id` work too.",
            names(collections.DOCUMENT_ID): "The document's id",
            names(collections.GRADE): "The grade. 1 or more is relevant.",
        }
    )
    yield "## Retriever folders"
    yield "A generative retriever is a folder or a hub repository in the format of Octen/Octen-WebGR-0.6B."
    yield "[`inferwatch index`](commands.md#index) writes one."
    sizes = ", ".join(f"`{name}` ({value:,})" for name, value in asdict(retriever_folder.Sizes()).items())
    contents = {
        "The model and its tokenizer": "A vocabulary of text tokens, then the codes of each of the two levels",
        f"`{code_table.FOLDER}/part-*.parquet`": (
            f"{names(code_table.COLUMNS, 'and')}, sorted by the codes, with one URL for each pair"
        ),
        f"`{retriever_folder.REFERENCE_FILE}`": (
            "The reference results: `table_rows`, the table's number of rows; `cases`, each a `query` with its `top20` "
            "URLs; and the `dtype` that made them, by default bfloat16"
        ),
        f"`{retriever_folder.SIZES_FILE}`": f"Optional. Its sizes, here with their defaults: {sizes}.",
    }
    yield _columns(contents, ("File", "Holds"))


def _results() -> Iterator[str]:
    yield from ("## Other tools' results", OTHER_TOOLS)
    tools = {
        "vLLM": vllm,
        "SGLang": sglang,
        "llama-bench": llama_bench,
        "guidellm": guidellm,
        "AIPerf": aiperf,
        "genai-perf": genai_perf,
    }
    for name, module in tools.items():
        yield from (f"### {name}", doc(module))
    yield from (AGAIN, "## The plain CSV", "For `inferwatch import`, from any tool or script.")
    yield from (fenced("text", PLAIN_CSV), doc(plain_csv.from_csv))
    yield _columns(
        {
            names(plain_csv.TIME): "The run's time. Required, unless `--date` gives it.",
            "`benchmark`": "Its name. Required, unless `--benchmark` gives it.",
            names(plain_csv.KEYS, "and"): "Required. An empty value is unknown.",
            names(plain_csv.UNIT): (
                "Times, sizes, shares and rates are converted to the stored series' unit, else that in the metric's "
                "name, else that of its first row. Units that do not convert refuse the file."
            ),
            "`better`": (
                "`higher` or `lower`. By default, lower is better for errors, cost and times, and higher for tokens or "
                "requests per second. Inferwatch's own metrics and stored series keep their direction."
            ),
            names((name for name in plain_csv.OF_A_RUN if name != "benchmark"), "and"): "What was measured",
            "`commit_timestamp`": (
                "The commit's date, which orders the history. `commit_date`, `commit_time` and `committed_at` work "
                "too, also after `git_`, as another tool's field, or as a `--label`."
            ),
            "`host`": "The machine. If two differ more than twofold, the command asks whether they share a series.",
            "`ci_low`, `ci_high` and `n`": "The value's interval, and its number of samples",
        }
    )
    yield doc(columns.roles_of)


def blocks() -> Iterator[str]:
    yield from (title("File formats", "the readers' column names and docstrings"), INTRODUCTION)
    for section in (_prompts, _requests, _traces, _problems, _retrieval):
        yield from section()
    yield from ("## Transcripts", "For [`inferwatch transcript`](commands.md#transcript).", doc(read_transcript))
    yield from _results()
    yield from ("## Exports", doc(exporting), f"The columns are {names(exporting.COLUMNS, 'and')}.", RESTORING)
    yield from ("## Encodings, separators and dates", doc(tables), doc(numbers), doc(dates))
