"""Export, backup and pruning."""

import csv
from contextlib import closing, nullcontext
from dataclasses import replace

import pytest

from bench.config.data_dir import Home
from bench.history.pins import pinned_run
from bench.history.retention import prune
from bench.regressions.exclusion import exclude
from bench.regressions.triage import triage
from bench.spec.errors import InputError
from storage.connection import FILE_NAME
from storage.database import Database
from storage.queries import alerts, history, runs
from storage.records import now
from storage.transfer.exporting import COLUMNS, export
from tests.support import pages
from tests.support.helpers import FIRST_NIGHT, NO_CONFIG, in_process, inferwatch, serving, store_run
from tests.support.result_files import llama, take

AWKWARD = ["=1+1", "'=1", "'", " @x", "-", 'a,"b"\r\nc', "naïve 😀", "NULL", "\t"]
TABLES = {
    "runs": "* EXCLUDE (import_id)",
    "results": "* EXCLUDE (import_id)",
    "alerts": "* EXCLUDE (notice_id)",
    **dict.fromkeys(("series", "samples", "details", "checks", "decisions"), "*"),
}


def everything(db):
    return {name: sorted(map(repr, db.rows(f"SELECT {cells} FROM store.{name}"))) for name, cells in TABLES.items()}


@pytest.fixture
def filled(db, tmp_path):
    for night in range(14):
        run = store_run(
            db, night, speed=100 + night / 7 if night < 9 else 5, right="110", marks={"labels": {"a": "=b"}}
        )
    triage(db, alerts.still_open(db)[0].alert_id, "accept", "=known", NO_CONFIG)
    runs.save(db, replace(run, run_id="20260101-000000-ffffff", status="failed", error="-x", workload_id=None))
    db.insert(
        "details",
        [
            {
                "run_id": run.run_id,
                "position": 9,
                "case_id": text,
                "arm": "",
                "kind": text,
                "data": {"text": text, "x": 0.1 + 0.2},
                "params": {},
            }
            for text in AWKWARD
        ],
    )
    take(db, tmp_path / "llama.json", [llama()], hardware="=cmd", benchmark="+1")
    return db


@pytest.mark.parametrize("name", ["all*.parquet", "all*.csv"])
def test_an_export_loses_nothing(filled, tmp_path, name):
    export(filled.snapshot(), tmp_path / name, as_csv=name.endswith("csv"))
    with closing(Database(Home.open(tmp_path / "other").path)) as other:
        assert take(other, tmp_path / name)["runs"] == 16
        assert everything(other) == everything(filled)
        assert take(other, tmp_path / name)["results"] == take(filled, tmp_path / name)["results"] == 0


def test_a_csv_export_holds_no_formula(filled, tmp_path):
    export(filled.snapshot(), path := tmp_path / "all.csv", as_csv=True)
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    numbers = ("value", "ci_low", "ci_high")
    assert not [
        cell for row in rows for name, cell in row.items() if name not in numbers and cell.lstrip()[:1] in list("=+-@")
    ]


def test_an_export_that_a_spreadsheet_saved_again_is_refused(db, tmp_path):
    with pytest.raises(InputError, match="as it was written"):
        take(db, tmp_path / "all.csv", ";".join(COLUMNS) + "\nexport\n")


def test_a_later_export_brings_its_decisions_and_exclusions(filled, tmp_path):
    def carry(name):
        export(filled.snapshot(), tmp_path / name, as_csv=False)
        return take(other, tmp_path / name)

    with closing(Database(Home.open(tmp_path / "other").path)) as other:
        carry("first")
        (alert,) = filled.rows("SELECT incident_id FROM incidents WHERE state = 'accepted'")
        triage(filled, alert["incident_id"], "noise", "A fan failed", NO_CONFIG)
        exclude(filled, filled.rows("SELECT min(run_id) AS id FROM results")[0]["id"], "Too warm", NO_CONFIG)
        second = carry("second")
        older = take(other, tmp_path / "first")
        assert (second["decisions"], second["exclusions"], older["decisions"], older["kept_exclusions"]) == (1, 1, 0, 1)
        assert everything(other) == everything(filled)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('""format"": ', '""format"": 9', "newer Inferwatch"),
        ("\nexport,", "\nother,", "lost its row"),
        ("\nrun,", "\nother,", "without their run"),
        ('""status"":""failed""', '""status"":""running""', "damaged run"),
        ("ffffff", "ff/../ff", "damaged run"),
        ('""benchmark"":', '""other"":', "is damaged"),
    ],
)
def test_a_damaged_export_adds_nothing(filled, tmp_path, old, new, message):
    export(filled.snapshot(), path := tmp_path / "all.csv", as_csv=True)
    with closing(Database(Home.open(tmp_path / "other").path)) as other:
        with pytest.raises(InputError, match=message):
            take(other, path, path.read_bytes().replace(old.encode(), new.encode()))
        assert not any(everything(other).values())


@pytest.mark.parametrize("is_served", [False, True])
def test_the_commands_back_up_export_and_prune(filled, home, tmp_path, is_served):
    before = everything(filled)
    filled.close()
    with serving(home) if is_served else nullcontext():
        restored = Home.open(tmp_path / "restored")
        assert [run(home, "backup", restored.path / FILE_NAME).returncode for run in (inferwatch, in_process)] == [0, 2]
        assert in_process(home, "backup", home.path / FILE_NAME, "--force").returncode == 2
        done = inferwatch(
            home, "export", tmp_path / "part.csv", "--benchmark", "stub", "--from", "2026-01-10", "--no-raw"
        )
        assert ("Runs: 6" in done.stderr, "\nsample," in (tmp_path / "part.csv").read_text()) == (True, False)
        assert inferwatch(home, "prune", "--keep-days", "1").stdout.startswith("Removed 91 samples")
    with closing(Database(restored.path)) as db:
        assert everything(db) == before


def test_pruning_keeps_results_conclusions_and_the_pin(service, tiny):
    db, small = service.db, {"model": tiny(), "cases": 2, "output_tokens": 9}
    pin, old = (store_run(db, night, suite="numerics", **small) for night in range(2))
    service.home.log(old.run_id).touch()
    kept = history.results(db, old.run_id), runs.conclusions(db, old.run_id)
    pruned = [prune(db, service.home, service.config, 1, dry_run=dry_run) for dry_run in (True, False, False)]
    assert pruned[0] == pruned[1] != pruned[2]
    assert (history.results(db, old.run_id), runs.conclusions(db, old.run_id)) == kept
    assert (runs.samples(db, old.run_id), service.home.log(old.run_id).exists()) == ([], False)
    new = store_run(db, (now() - FIRST_NIGHT).days, suite="numerics", **small)
    assert pinned_run(db, new).run_id == pin.run_id
    assert [r.value for _, r in history.results(db, new.run_id) if r.metric == "baseline_agreement"] == [1]
    assert "have been removed" in pages.text(pages.page("runs", run=old.run_id))
    assert "have been pruned" in pages.text(pages.page("compare", baseline=old.run_id, candidate=new.run_id))
