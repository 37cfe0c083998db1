"""The Overview and the Regressions page, on imported histories that end last night."""

import re
from dataclasses import replace
from datetime import timedelta

import pytest

from dashboard import state
from dashboard.data.overview import load_overview
from storage.queries import alerts
from storage.records import Alert, now
from tests.support.pages import MARKUP, page, press, source, text
from tests.support.result_files import nightly_csv, take


@pytest.fixture
def bring(service, tmp_path):
    return lambda *lines, **more: take(service.db, tmp_path / "nights.csv", nightly_csv(*lines, **more))


def dropped(to, nights_ago, **columns):
    return {"values": [100] * 12 + [to] * nights_ago} | columns


def test_last_nights_drop_comes_first_and_then_the_largest(bring):
    older = [dropped(90 - 3 * n, 13 + n % 4, benchmark=f"old-{n}") for n in range(7)]
    bring(*older, dropped(70, 1, benchmark="fresh"))
    shown = text(page("overview"))
    assert shown.startswith("Perhaps worse since yesterday: 1 suspected incident. 7 older incidents are still open.")
    order = ["fresh", *(f"old-{n}" for n in range(6, -1, -1))]
    assert re.findall(r"(?:suspected|confirmed) regression (\S+)", shown) == order[:7]
    assert "1 more" in shown
    assert re.findall(r"(?:suspected|confirmed) regression (\S+)", text(page("alerts"))) == order


def test_a_small_step_is_news_on_the_night_that_it_is_found(bring):
    bring({"values": [100] * 12 + [95] * 3}, last=timedelta(days=2))
    assert text(page("overview")).startswith("No new results since yesterday.")
    bring({"values": [95]})
    assert re.match("Worse since yesterday: 1 confirmed incident.*Since .*; confirmed \\d+ min", text(page("overview")))


@pytest.mark.parametrize(("days", "answer"), [(0, "No new incident since"), (3, "No new results since")])
def test_silence_is_not_called_good_news(bring, days, answer):
    bring({"values": [100] * 3}, last=timedelta(days=days))
    assert text(page("overview")).startswith(answer)


def test_the_model_and_the_hardware_that_regressed_are_named(bring):
    steady = {"values": [100] * 20}
    bring(dropped(80, 8, model="Qwen", hardware="A100"), steady | {"model": "Qwen"}, steady | {"model": "Phi"})
    for name in ("overview", "alerts"):
        assert "-20.0% confirmed regression nightly · Qwen · A100 · Since" in text(page(name))
    rows = text(page("overview", find="qwen")).partition("Qwen · A100 1 open incident")[2]
    assert re.search("80.0 tokens/s no interval alert -20.0%.*Qwen · H100 Output speed 100", rows)
    assert "Phi" not in rows


def test_a_culprit_is_named_with_a_link_to_its_diff(service, bring):
    bring(dropped(80, 8))
    culprit = {"hash": "abc1234", "subject": MARKUP, "url": "https://code.example/abc1234"}
    alerts.save(service.db, [replace(each, culprit=culprit) for each in alerts.still_open(service.db)])
    shown = page("overview")
    assert f"Caused by abc1234 {MARKUP}" in text(shown)
    assert 'href="https://code.example/abc1234"' in source(shown)


def test_the_number_of_queries_does_not_grow_with_the_rows(service, bring, monkeypatch):
    def queries():
        asked, select = [], service.db.select
        with monkeypatch.context() as patch:
            patch.setattr(service.db, "select", lambda *arguments: asked.append(1) or select(*arguments))
            page("overview")
        return len(asked)

    counts = []
    for numbers in (range(1), range(1, 2)):
        bring(*(dropped(to, 5, benchmark=f"{to}-{n}") for n in numbers for to in (70, 140)))
        counts.append(queries())
    assert len(load_overview(service.db, (), now()).gains) == 2
    assert counts[0] == counts[1]


@pytest.fixture
def many_closed(service):
    ends = [now() - timedelta(days=1 + n) for n in range(45)]
    recovered = (
        Alert(f"a{n}", "stale", "recovered", f"job-{n:02}", end, "Late.", incident_id=f"a{n}", ended_at=end)
        for n, end in enumerate(ends)
    )
    alerts.save(service.db, list(recovered))


@pytest.mark.usefixtures("many_closed")
def test_every_closed_incident_is_on_some_page():
    app, names = page("alerts"), []
    for turn in range(3):
        app = press(app, "Next") if turn else app
        names += re.findall(r"job-\d+", text(app))
    assert names == [f"job-{n:02}" for n in range(45)]


@pytest.mark.usefixtures("many_closed")
@pytest.mark.parametrize("typed", ["Job-44", "overdue, recovered job-44"])
def test_the_oldest_closed_incident_is_found_by_what_its_line_shows(typed):
    assert re.findall(r"job-\d+", text(page("alerts", find=typed))) == ["job-44"]


@pytest.mark.usefixtures("many_closed")
def test_an_old_incident_that_was_just_accepted_leads_the_closed_ones_with_its_note(bring):
    bring(dropped(80, 8, model="Qwen"), last=timedelta(days=200))
    state.client().decide(state.client().incidents()[0].incident_id, "accept", "The new sampler")
    for typed in ("", "qwen h100 accepted", "sampler"):
        assert re.match(r"-20.0% regression, accepted .* note: The new sampler", text(page("alerts", find=typed)))
