"""Other tools' files, and the plain CSV."""

import csv
import io
import json
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from bench.config.targets import Target
from bench.importers.results import reading
from bench.regressions import detect, notices
from bench.service.api.tokens import load_tokens
from bench.spec.errors import InputError
from storage.queries import alerts, deliveries
from storage.records import now
from storage.transfer import imported
from tests.support import pages
from tests.support.helpers import (
    NO_CONFIG,
    in_process,
    inferwatch,
    published,
    serving,
)
from tests.support.result_files import aiperf, guidellm, llama, take, values, vllm

MARCH_4 = datetime(2026, 3, 4, 2, tzinfo=UTC)
HEADER = "timestamp,benchmark,metric,value,unit,better\n"
PLAIN = (
    HEADER + "2026-03-04T02:00:00Z,chat,speed,1234.5,tok/s,higher\n2026-03-25T02:00:00Z,chat,speed,0.25,tok/s,higher\n"
)
MARKDOWN = """loading the model
| model | size | backend | ngl | fa | test | t/s |
| --- | ---: | --- | --: | -: | ---: | ---: |
| llama 1B | 1.00 GiB | CUDA | 99 | 1 | pp 512 | 4505.82 ± 12.90 |
| llama 1B | 1.00 GiB | CUDA | 99 | 1 | tg32 @ d4096 | 79.22 ± 0.60 |
| llama 1B | 1.00 GiB | CUDA | 99 | 0 | pp8+tg4 | 70.00 ± 0.60 |

build: abc123 (7941)
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "results [1].txt"  # whose name says nothing


def count(db, what):
    return db.rows(f"SELECT count(DISTINCT {what}) AS n FROM results")[0]["n"]


def nights(speeds, last):
    return HEADER + "".join(
        f"{last - timedelta(days=n)},chat,speed,{each},,higher\n" for n, each in enumerate(speeds[::-1])
    )


@pytest.mark.parametrize("content", [vllm(), *map(guidellm, range(3)), *map(aiperf, range(3))])
def test_one_measurement_gives_the_same_figures_from_every_tool(db, file, content):
    take(db, file, content)
    expected = {"ttft_ms": 100, "tpot_ms": 10, "e2e_ms": 1400, "output_tokens_per_s": 500, "error_rate": 0.2}
    assert {name: values(db)[name] for name in expected} == pytest.approx(expected)
    assert values(db)["ttft_p99_ms"] is None  # of 40 requests
    assert db.rows("SELECT DISTINCT model, params, started_at FROM results") == [
        {"model": "org/model", "params": {"concurrency": 8}, "started_at": MARCH_4}
    ]
    assert "a-password" not in repr(db.rows("FROM store.runs"))
    assert take(db, file)["results"] == 0


def test_vllms_own_names_zone_lengths_and_appended_runs(db, file):
    take(db, file, vllm(ttfts=[0.1] * 40 + [0] * 10), zone=ZoneInfo("Asia/Tokyo"))
    assert (values(db)["chunk_gap_ms"], values(db)["acceptance_rate"]) == (30, 0.6)
    assert db.rows("SELECT DISTINCT started_at, (SELECT sum(value) FROM samples) AS ms FROM runs") == [
        {"started_at": MARCH_4 - timedelta(hours=9), "ms": 4000}
    ]
    same = [{"total_output_tokens": 5200}, {"timestamp": "now", "vllm_version": "2"}, {"rtfx": 0.3}, {"failed": 10}]
    other = [{"total_input_tokens": 4000}, {"total_output_tokens": 40_000}, {"tp": "2"}, {"max_concurrency": 9}]
    lines = (
        json.dumps(vllm(date=f"2026040{n}-020000", **more))
        for n, more in enumerate([*same, *other, {"completed": 0}], 1)
    )
    assert "1 of its runs did not succeed" in take(db, file, "\n".join(lines))["notes"]
    assert count(db, "series_id") == (1 + len(other)) * count(db, "metric")


def test_a_new_build_of_llama_bench_is_the_same_series_and_any_other_setting_is_not(db, file):
    old = {name: value for name, value in llama(2, cuda=True, blas=True).items() if name != "backends"}
    newer = llama(3, flash_attn=0, n_cpu_moe=0, devices="auto", unheard_of=0, model_filename="C:\\models\\small.gguf")
    take(db, file, [llama(), old, newer])
    assert (count(db, "series_id"), count(db, "run_id")) == (1, 3)
    changes = {"flash_attn": -1, "no_host": True, "unheard_of": 2, "devices": "none", "n_depth": 9, "gpu_info": "Other"}
    take(db, file, [llama(4, **{name: value}) for name, value in changes.items()])
    assert count(db, "series_id") == 1 + len(changes)
    assert take(db, file, [llama(5, unheard_of=3)], ignored=("unheard_of",))["series"] == 0


@pytest.mark.parametrize("delimiter", ",;")
def test_llama_benchs_csv_holds_the_same_runs_as_its_json(db, file, delimiter):
    records = [llama(samples_ts=[50, 50.5]), llama(n_prompt=512, n_gen=0, avg_ts=900.5), llama(2)]
    log = "ggml_cuda_init: found 1 device\n[0] Some GPU\n"
    assert take(db, file, log + log.join(json.dumps(each) + "\n" for each in records))["runs"] == 2
    assert db.rows("SELECT n, ci_low < value AS below FROM results WHERE n") == [{"n": 2, "below": True}]
    rows = [{k: str(int(v) if isinstance(v, bool) else v) for k, v in each.items()} for each in records]
    for row in rows if delimiter == ";" else ():
        row |= {name: row[name].replace(".", ",") for name in ("avg_ts", "stddev_ts", "tensor_split")}
    writer = csv.DictWriter(text := io.StringIO(), list(llama())[::-1], delimiter=delimiter, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    assert ((again := take(db, file, (log + text.getvalue()).encode("utf-16")))["results"], again["known_results"]) == (
        0,
        3,
    )


def test_markdown_needs_a_date(db, file):
    with pytest.raises(InputError, match="--date"):
        take(db, file, MARKDOWN)
    assert take(db, file, date=MARCH_4, hardware="GB10", labels={"flags": "fast"})["runs"] == 2
    assert values(db) == {"prompt_tokens_per_s": 4505.82, "output_tokens_per_s": 79.22, "total_tokens_per_s": 70}
    assert db.rows("SELECT DISTINCT commit, hardware, labels FROM runs") == [
        {"commit": "abc123", "hardware": "GB10", "labels": {"flags": "fast"}}
    ]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n\r\n"),
        PLAIN.encode("utf-16"),
        "sep=;\nOur results;;\n\nVALUE;Metric;Timestamp;Benchmark\n"
        "1.234,5;speed;4.3.2026 2:00;chat\n;;;\n0,25;speed;25.03.26 02:00;chat",
        'value,metric,date,time,benchmark\n"1,234.5",speed,3/4/2026,2:00 AM,chat\n.25,speed,3/25/2026,2:00 AM, chat ',
        "timestamp\tbenchmark\tmetric\tvalue\n1772589600000\tchat\tspeed\t1 234.5\n"
        "Mar 25, 2026 04:00 GMT+2\tchat\tspeed\t2.5E-1",
        PLAIN + PLAIN,
    ],
)
def test_a_plain_file_reads_the_same_however_it_was_saved(db, file, content):
    assert take(db, file, content)["results"] == 2
    assert [tuple(row.values()) for row in db.rows("SELECT started_at, value FROM results ORDER BY 1")] == [
        (MARCH_4, 1234.5),
        (MARCH_4 + timedelta(days=21), 0.25),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "2026-04-01,chat,speed,fast,,", "line 4: 'fast' is no number"),
        (PLAIN + ",Total,speed,3,,", "line 4: it has no timestamp"),
        (PLAIN + "April 2026,chat,speed,3,,", "line 4: 'April 2026' is no whole date"),
        (PLAIN + "2026-04-01,chat,speed,3,ms,", "'ms' in line 4, and 'tok/s' in line 2"),
        (PLAIN + "2026-04-01,chat,speed,3,,up", "line 4: better is higher or lower"),
        (HEADER + "03/04/2026,chat,speed,3", "--date-order"),
        (HEADER + '2026-04-01,chat,speed,"1,234"', "--decimal"),
        (HEADER + "2026-04-01 10:00 CST,chat,speed,3", "--timezone"),
        ("metric,value,timestamp\nspeed,3,2026-04-01", "--benchmark"),
        (HEADER, "no results"),
        (json.dumps(llama()) + "\n" + json.dumps(llama(2))[:-9], "line 2 is not valid JSON"),
        ([llama(), {"n_gen": 1}], "record 2 is no record of llama-bench"),
        (vllm(completed=[]), "line 1: the field completed must be a number"),
        ("a,avg_ts,n_prompt,n_gen\n1,2,3", "has 3 cells and the header 4"),
        ({"unknown": 1}, "no format that is known"),
    ],
)
def test_a_bad_file_is_explained_and_adds_nothing(db, file, content, message):
    with pytest.raises(InputError, match=message):
        take(db, file, content)
    assert not db.rows("FROM runs")


def test_a_file_over_the_limit_is_refused_unread(db, file):
    with file.open("wb") as sparse:
        sparse.truncate(reading.MAX_CSV_BYTES + 1)
    with pytest.raises(InputError, match="over 500 MB"):
        take(db, file)


def test_other_columns_split_series_and_repeats_are_runs(db, file):
    rows = ["8,a,1", "8,b,1.05", "16,c,3"]
    found = take(
        db,
        file,
        "date,benchmark,metric,Batch Size,notes,value\n" + "".join(f"2026-03-04,x,y_ms,{row}\n" for row in rows),
    )
    assert (found["runs"], found["series"]) == (2, 2)
    assert [row["params"] for row in db.rows("FROM results ORDER BY value")] == [{"batch_size": n} for n in (8, 8, 16)]


def test_a_grown_file_adds_what_is_new_a_changed_one_is_refused_and_each_can_be_removed(db, file):
    first = take(db, file, PLAIN)
    second = take(db, file, PLAIN + "2026-03-25T02:00Z,chat,ttft_ms,3\n2026-03-26,chat,speed,4")
    assert (second["runs"], second["results"], second["known_results"]) == (1, 2, 2)
    for old, new, message in (
        ("0.25", "0.5", f"remove the import {first['id']}"),
        ("tok/s", "words/s", "Make the file agree"),
    ):
        with pytest.raises(InputError, match=message):
            take(db, file, PLAIN.replace(old, new) + "2026-05-01,chat,other_ms,1\n")
    imported.remove(db, first["id"])
    assert (values(db), count(db, "run_id")) == ({"speed": 4, "ttft_ms": 3}, 2)
    imported.remove(db, second["id"])
    assert [db.rows(f"FROM store.{table}") for table in ("runs", "results", "series", "imports")] == [[]] * 4


def test_old_changes_are_found_and_told_to_nobody_but_a_new_one_is(db, file):
    target, speeds = Target.parse("json://127.0.0.1:1", 1), [100, 101, 99] * 5 + [80, 81, 79] * 5

    def told():
        notices.queue_news(db, [target], now())
        return len(deliveries.due(db, now(), now() + timedelta(days=1)))

    old = take(db, file, nights(speeds, now() - timedelta(days=2)))
    assert ([(a.state, round(a.value_after)) for a in alerts.still_open(db)], told()) == ([("confirmed", 80)], 0)
    for hours in (20, 16, 12, 8, 4):
        take(db, file, nights([40], now() - timedelta(hours=hours)))
    assert told() == 1
    imported.remove(db, old["id"])
    while detect.judge_next(db, NO_CONFIG):
        pass
    assert alerts.still_open(db) == []


def test_every_page_draws_imported_runs(service, file):
    take(service.db, file, nights([100, 101, 99] * 5 + [80] * 9, now()).replace("speed", "<b>speed"))
    take(service.db, file, [llama(day) for day in range(1, 9)])
    take(service.db, file, vllm())
    shown = {name: pages.page(name) for name in pages.NAMES}
    assert all(words in pages.text(shown["overview"]) for words in ("<b>speed went from", "Output speed", "50.2"))
    for run in service.db.rows("SELECT max(run_id) AS id, min(run_id) AS first FROM runs GROUP BY benchmark"):
        for tab in ("findings", "results", "settings"):
            assert "Run again" not in [each.label for each in pages.page("runs", run=run["id"], tab=tab).button]
        pages.page("compare", baseline=run["first"], candidate=run["id"])


@pytest.mark.parametrize("how", ["alone", "remote"])
def test_the_command_takes_a_folder_and_goes_on_after_a_bad_file(home, tmp_path, monkeypatch, how):
    (folder := tmp_path / "old" / "march").mkdir(parents=True)
    (folder / "make.sh").write_text("cat <<END\ntimestamp,benchmark,metric,value\n$NOW,chat,speed,$1\nEND\n")
    for name, text in {"a.csv": PLAIN + "bad,chat,speed,1\n", "b.json": json.dumps(vllm()), "README": "Hello"}.items():
        (folder / name).write_text(text)
    with serving(home, "--require-token") if how == "remote" else nullcontext((None, None)) as (_, url):
        monkeypatch.setenv("INFERWATCH_TOKEN", load_tokens(home)["operator"])

        def run(*arguments, command=in_process):
            return command(home, *(["--service", url] if url else []), "import", *arguments)

        dry, real = run(folder.parent, "--dry-run"), run(folder.parent, command=inferwatch)
        assert (dry.stdout, dry.returncode, "nothing was stored" in dry.stderr) == (real.stdout, 2, True)
        assert "b.json (vllm): new: 1 run" in real.stdout
        assert all(words in real.stderr for words in ("a.csv: line 4", "passed over", "without a zone were read as"))
        assert "series: vllm model output_tokens_per_s at concurrency 8; " in real.stdout
        if url:  # the question and its answer also go through the API
            other = folder / "b.json", "--hardware", "H100", "--dry-run"
            assert "differ in hardware. If they are other work, add --new-series" in run(*other).stderr
            assert "has the same file" in run(*other, "--new-series").stderr
        assert "make.sh: " not in real.stderr
        (listed,) = json.loads(run("--list", "--json").stdout)
        assert run("--remove", listed["import_id"]).stdout.startswith("Removed 1 run")


def test_published_files(db, tmp_path):
    for path in published("results").glob("*/*"):
        if path.name not in ("SOURCES.md", "readme-sample.csv"):
            assert take(db, tmp_path / path.name, path.read_bytes(), date=MARCH_4)["results"]
    query = "SELECT benchmark, round(value, 2) AS ms FROM results WHERE metric = 'tpot_ms'"
    expected = {"guidellm example_model": 4.92, "aiperf Qwen3-0.6B": 18.16, "vllm Llama-3.1-8B-Instruct": 43.76}
    assert expected.items() <= {row["benchmark"]: row["ms"] for row in db.rows(query)}.items()


def test_master_is_main_and_a_direction_can_be_given_later(db, file):
    text = nights([100, 101, 99] * 5 + [60] * 9, now()).replace("higher", "").replace("speed", "score")
    take(db, file, text, branch="master", better={"score": None})
    assert alerts.still_open(db) == []
    take(db, file, better={"score": "higher"})
    assert [alert.kind for alert in alerts.still_open(db)] == ["regression"]
    assert "raise no alerts" in take(db, file, branch="topic")["notes"]


def test_llama_benchs_tests_count_once_however_they_are_sorted_or_split(db, file):
    tg, pp = (
        llama(samples_ts=[50, 50.5]),
        llama(n_prompt=8, n_gen=0, avg_ts=9, samples_ts=[8, 10], test_time="2026-03-01T02:09Z"),
    )
    assert [take(db, file, each)["results"] for each in ([tg], [tg, pp], [pp, tg], [pp])] == [1, 1, 0, 0]
    assert db.rows(
        "SELECT len(json_keys(units)) AS metrics, (SELECT count(*) FROM samples) AS samples FROM store.runs"
    ) == [{"metrics": 2, "samples": 4}]
    assert take(db, file, [llama(2, use_mmap=False), llama(3, load_mode="none")])["series"] == 1


def test_nothing_that_may_be_a_setting_is_dropped(db, file):
    more = [{}, {"spec_decode_method": "eagle"}, {"total_gpus": 8}, {"experts_per_token": 2}, {"dataset_version": "2"}]
    take(db, file, [vllm(**each) for each in (*more, {"prefix_caching": "false"})])
    assert count(db, "series_id") == 6 * count(db, "metric")
    rows = "date;benchmark;metric;rate;value\n2026-03-04;small;x;0,5;100\n2026-03-04;large;x;0,5;10\n2026-03-04;;x;1;1"
    take(db, file, rows, benchmark="other", better={"x": "lower"})
    assert {row["benchmark"]: row["params"]["rate"] for row in db.rows("FROM results WHERE metric = 'x'")} == {
        "small": 0.5,
        "large": 0.5,
        "other": 1,
    }
