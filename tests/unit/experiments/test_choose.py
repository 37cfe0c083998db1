"""A choice's plan, its rounds, its frontier and its words, on made-up runs."""

from dataclasses import replace
from datetime import timedelta
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from bench.analysis.contrasts import Scale, of_pairs
from bench.experiments.choose.axes import pick_axes
from bench.experiments.choose.finding import Choice, Figure
from bench.experiments.choose.frontier import Duel, beaten
from bench.experiments.choose.plan import plan_choice
from bench.experiments.choose.request import ChooseRequest
from bench.experiments.choose.rounds import Choose
from bench.experiments.context import Context
from bench.experiments.strategy import Measure, Measured
from bench.measure.intervals import proportion
from bench.spec.errors import InputError
from bench.spec.registry import load_suite
from dashboard.charts.frontier import frontier_chart
from dashboard.formatting.choice import options_table
from storage.masking.masker import Masker
from storage.records import Check, Result, Run
from tests.support.helpers import FIRST_NIGHT, configured

SERVERS = '[servers.s]\nlaunch = "serve {port} {v}"\nmatrix = { v = ["a", "b", "c"] }\n'
LOAD = {"concurrency": 4}
PROBLEMS = 400


@pytest.fixture
def plan(home):
    def planned(*benchmarks, options=("s",), more="", origin="cli", **fields):
        config = configured(home, more + SERVERS)
        request = ChooseRequest([*benchmarks], [*options], **fields)
        experiment = plan_choice(request, Context(lambda: config, Masker.of_folder(home.path)), origin)
        return replace(experiment, experiment_id="id")

    return planned


def deployments(**by_server):
    """Each has a speed, and perhaps a number of problems that it gets right. The speed varies by 1% from run to run."""
    rng = np.random.default_rng(0)

    def results(run):
        speed, right = by_server[run.settings["server"].removeprefix("s.")]
        if run.suite == "accuracy":
            cases = {str(number): float(number < (right or 0)) for number in range(PROBLEMS)}
            return [proportion([*cases.values()]).result("accuracy", {}, cases)] if right else []
        speed *= rng.lognormal(0, 0.01)
        values = {"output_tokens_per_s": speed, "ttft_ms": 1000 / speed, "error_rate": 0.0}
        return [Result(name, value, n=20, params=LOAD) for name, value in values.items()]

    return results


def play(experiment, results, fields=lambda run: {}, checks=lambda run: []):
    """Runs the strategy to its end. Gives its finding, its steps, and the runs that it was told about."""
    strategy, steps, told, moment = Choose(experiment), [], [], FIRST_NIGHT
    while isinstance(step := strategy.ask(moment), Measure):
        asked = step.request
        run = Run(f"run-{len(told)}", asked.benchmark, asked.suite, "cli", asked.settings, moment, "succeeded")
        run = replace(run, started_at=moment, finished_at=(moment := moment + timedelta(seconds=30)))
        run = replace(run, **fields(run))
        steps.append(step)
        told.append(Measured(run, results(run) if run.status == "succeeded" else [], checks(run)))
        strategy.tell(told[-1])
    return Choice.from_json(step.finding), steps, told


def frontier(found):
    return [each.name for each in found.options if each.on_frontier]


def on(server, **fields):
    return lambda run: fields if run.settings["server"] == server else {}


def test_an_option_that_is_slower_and_no_more_accurate_leaves_the_frontier(plan):
    found, _, _ = play(plan("throughput", "accuracy"), deployments(a=(100, 300), b=(200, 300), c=(300, 200)))
    assert (frontier(found), found.options[0].beaten_by, found.rounds) == (["s.b", "s.c"], ["s.b"], 5)
    assert [found.figures[place].metric for place in found.axes] == ["output_tokens_per_s", "accuracy"]
    assert "s.c has the highest output speed" in found.sentence
    assert "s.b has the highest accuracy (75.0%, against 50.0% for s.c)" in found.sentence


def test_equal_options_all_stay_and_none_is_called_the_fastest(plan):
    found, _, _ = play(plan("throughput"), deployments(a=(100, 0), b=(100, 0), c=(100, 0)))
    assert frontier(found) == ["s.a", "s.b", "s.c"]
    assert "show no clear difference in output speed" in found.sentence


@pytest.mark.parametrize("right", [None, 285, 290], ids=["unknown", "inconclusive", "surely a little worse"])
def test_a_faster_option_removes_none_unless_its_quality_is_shown_to_be_as_good(plan, right):
    found, _, _ = play(plan("throughput", "accuracy"), deployments(a=(100, 300), b=(200, right), c=(50, 300)))
    assert frontier(found) == ["s.a", "s.b"]


def test_an_option_that_fails_a_check_removes_none_that_passes_it(plan):
    def checks(run):
        return [Check("sound", run.settings["server"] != "s.c", "It is not.")]

    found, _, _ = play(plan("throughput"), deployments(a=(100, 0), b=(200, 0), c=(300, 0)), checks=checks)
    assert frontier(found) == ["s.b", "s.c"]
    assert "only s.b (output speed" in found.sentence
    assert found.sentence.endswith("s.c failed the check sound; their quality was not compared.")


def test_disturbed_timings_are_marked_and_remove_none(plan):
    results = deployments(a=(100, 0), b=(200, 0), c=(300, 0))
    found, _, _ = play(plan("throughput"), results, lambda run: {"disturbed": True})
    assert (len(frontier(found)), found.options[0].results[0].disturbed) == (3, True)


def test_an_option_that_does_not_start_is_tried_once_and_the_rest_go_on(plan):
    failure = on("s.b", status="failed", error="Check its launch command. Its log ends:\nsome prompt")
    found, _, _ = play(plan("throughput", "accuracy"), deployments(a=(100, 300), c=(200, 300)), failure)
    broken = found.options[1]
    assert (frontier(found), broken.results, len(broken.run_ids)) == (["s.c"], [], 1)
    assert broken.error == "Its run of throughput failed. Check its launch command."
    assert found.sentence.endswith("; s.b could not be measured.")


def test_a_benchmark_that_fails_on_every_option_ends_the_choice_after_one_round(plan):
    def fields(run):
        return {"status": "failed"} if run.suite == "accuracy" else {}

    found, steps, _ = play(plan("throughput", "accuracy"), deployments(a=(1, 0), b=(2, 0), c=(3, 0)), fields)
    assert (found.error, len(steps)) == ("No option could run accuracy.", 6)


def test_an_option_whose_later_run_fails_removes_none(plan):
    def fields(run):
        return on("s.c", status="failed")(run) if int(run.run_id[4:]) > 11 else {}

    found, _, _ = play(plan("throughput"), deployments(a=(100, 0), b=(200, 0), c=(900, 0)), fields)
    assert frontier(found) == ["s.b", "s.c"]


def test_outputs_are_measured_once_and_servers_start_as_seldom_as_the_rounds_allow(plan):
    _, steps, _ = play(plan("accuracy", "throughput"), deployments(a=(100, 300), b=(200, 300), c=(300, 300)))
    servers = [step.request.settings["server"] for step in steps]
    assert [step.request.suite for step in steps] == ["throughput", "accuracy"] * 3 + ["throughput"] * 12
    assert all(one == after for step, one, after in zip(steps, servers, [*servers[1:], None]) if step.keep_server)  # noqa: B905
    assert sum(not step.keep_server for step in steps) == 5 * 2 + 1


def test_a_suite_whose_prompts_a_cache_could_know_is_timed_on_a_fresh_start(plan):
    experiment = plan("throughput")
    experiment.plan["needs_fresh_start"] = [True] * 3
    _, steps, _ = play(experiment, deployments(a=(100, 0), b=(200, 0), c=(300, 0)))
    assert not any(step.keep_server for step in steps)


def test_few_rounds_each_have_starts_of_their_own(plan):
    _, steps, _ = play(plan("throughput", max_rounds=3), deployments(a=(100, 0), b=(200, 0), c=(300, 0)))
    assert not any(step.keep_server for step in steps)


def test_options_on_one_server_share_a_start_in_each_round(plan):
    experiment = plan("throughput", options=["api=chat", "api=completions"], settings={"server": "s.a"}, max_rounds=5)
    _, steps, _ = play(experiment, deployments(a=(100, 0)))
    assert [step.keep_server for step in steps] == [True, False] * 5


def test_after_a_restart_it_goes_on_with_the_same_step(plan):
    experiment = plan("throughput", "accuracy")
    _, steps, told = play(experiment, deployments(a=(100, 300), b=(200, 300), c=(300, 300)))
    strategy = Choose(experiment)
    for measured in told[:8]:
        strategy.tell(measured)
    assert strategy.ask(FIRST_NIGHT) == steps[8]


def test_no_round_starts_that_would_end_after_the_time_limit(plan):
    found, _, _ = play(plan("throughput", max_time="5m"), deployments(a=(100, 0), b=(100, 0), c=(100, 0)))
    assert found.rounds == 3


def test_a_cheaper_option_stays_on_the_frontier(plan):
    prices = 'hourly_price = { s = 36, "s.a" = 3.6 }\n'
    found, _, _ = play(plan("throughput", more=prices), deployments(a=(100, 0), b=(200, 0), c=(300, 0)))
    cost = found.options[0].results[-1]
    assert (frontier(found), cost.unit, cost.value) == (["s.a", "s.c"], "USD", pytest.approx(10, rel=0.02))
    assert "s.a has the lowest cost" in found.sentence


def test_distances_from_different_references_are_no_quality_and_remove_none(plan):
    def results(run):
        if run.suite == "throughput":
            return speeds(run)
        return [Result("top1_agreement", 1.0, cases=dict.fromkeys("abcd", 1.0))]

    def fields(run):
        return {"facts": {"reference_weights": run.settings["server"]}}

    speeds = deployments(a=(100, 0), b=(200, 0), c=(300, 0))
    found, _, _ = play(plan("throughput", "fidelity", settings={"reference": "org/model"}), results, fields)
    assert (len(frontier(found)), [found.figures[place].kind for place in found.axes]) == (3, ["speed", "speed"])
    assert "its own reference" in found.where(found.figures[-1])


@pytest.mark.parametrize(("weights", "kind"), [("xyz", "own"), ("xxx", "quality")])
def test_numerics_gives_a_quality_only_against_one_reference(plan, weights, kind):
    def results(run):
        values = {"mean_kl": 0.0, "reference_kl": 0.1}
        return [Result(name, value) for name, value in values.items()] if run.settings["dtype"] != "float32" else []

    def fields(run):
        return {"facts": {"reference_weights": by_dtype[run.settings["dtype"]]}}

    by_dtype = dict(zip(("bfloat16", "float16", "float32"), [*weights[:2], None], strict=True))
    found, _, _ = play(plan("numerics", options=[f"dtype={each}" for each in by_dtype]), results, fields)
    assert {each.metric: each.kind for each in found.figures} == {"mean_kl": "own", "reference_kl": kind}


def test_a_drafts_acceptance_is_no_quality(plan):
    def results(run):
        return [Result("speedup", 1.5), *(Result(name, 0.5) for name in ("acceptance_rate", "identical_rate"))]

    found, _, _ = play(plan("speculative", options=["dtype=float32", "dtype=bfloat16"], max_rounds=2), results)
    assert found.sentence.endswith("their quality was not compared.")


def test_a_run_that_no_worker_took_does_not_free_the_choice_to_move(plan):
    def fields(run):
        return {"status": "failed"} if run.run_id == "run-1" else {"worker": "first"}

    _, steps, _ = play(plan("throughput", max_rounds=2), deployments(a=(1, 0), b=(2, 0), c=(3, 0)), fields)
    assert [step.follows for step in steps[:4]] == [None, "run-0", "run-0", "run-2"]


def test_options_that_beat_one_another_in_a_circle_all_stay():
    duels = {
        (old, new): Duel(["better" if new == (old + 1) % 3 else "worse"]) for old, new in permutations(range(3), 2)
    }
    assert beaten(range(3), duels) == {}


def test_shared_starts_do_not_narrow_the_interval_when_only_starts_differ():
    rng, starts = np.random.default_rng(0), [((n + 1) // 2 * 2, n // 2 * 2 + 1) for n in range(10)]  # ABBA
    draws = rng.lognormal(0, 0.1, (400, 11))[:, starts]
    found = [of_pairs(each[:, 0], each[:, 1], Scale(1, 0.0), 0.05, starts).verdict for each in draws]
    assert found.count("inconclusive") > stats.binom.ppf(0.01, 400, 0.95)


def test_starts_that_no_pairs_share_leave_the_interval_as_it_is():
    pairs = [1.0, 1.2, 0.9], [1.5, 1.6, 1.1], Scale(1, 0.05), 0.05
    assert of_pairs(*pairs, [(0, 1), (2, 3), (4, 5)]).low == pytest.approx(of_pairs(*pairs).low)


def test_a_setting_goes_to_each_benchmark_that_has_it_or_to_the_one_that_it_names(plan):
    given = {"cases": 7, "output_tokens": 9, "accuracy.output_tokens": 30}
    speed, accuracy = (each["settings"] for each in plan("throughput", "accuracy", settings=given).variants[:2])
    assert (speed["output_tokens"], accuracy["output_tokens"], accuracy["cases"]) == (9, 30, 7)


def test_an_option_may_combine_words_whose_values_hold_spaces(plan):
    experiment = plan("throughput", options=['s.a extra_body={"top_k": 1} api=chat', "server=s.b"])
    assert experiment.variants[0]["settings"].items() >= {"extra_body": '{"top_k": 1}', "api": "chat"}.items()


def test_the_cells_of_a_benchmark_are_its_options_unless_others_are_given(plan):
    experiment = plan("chat", options=[], more='[benchmarks.chat]\nsuite = "throughput"\nsettings = { server = "s" }\n')
    assert experiment.plan["options"] == ["server=s.a", "server=s.b", "server=s.c"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"options": ["s.a"]}, "two options or more"),
        ({"options": ["s.a", "server=s.a"]}, "are the same"),
        ({"options": ["s.a", " "]}, "is empty"),
        ({"options": ["s.a", "s.d"]}, "--option s.d: unknown environment, server or benchmark"),
        ({"settings": {"request": 1}}, "Did you mean 'requests'"),
        ({"settings": {"speed.requests": 1}}, "unknown benchmark 'speed'"),
        ({"metrics": ["speed"]}, "--metric: unknown metric"),
        ({"max_rounds": 1}, "from 2 to"),
        ({"options": ["s.a", "http://127.0.0.1:1"], "origin": "api"}, "not what the config declares"),
    ],
)
def test_a_wrong_request_is_explained(plan, fields, message):
    with pytest.raises(InputError, match=message):
        plan("throughput", **fields)


@pytest.mark.parametrize(("chosen", "second"), [([], "accuracy"), (["top1_agreement", "mean_kl"], "mean_kl")])
def test_without_a_speed_the_picture_has_a_figure_of_each_benchmark(chosen, second):
    declared = [
        (name, metric)
        for name in ("fidelity", "accuracy")
        for metric in load_suite(name).metrics
        if metric.headline and metric.is_quality
    ]
    figures = [Figure(name, each.name, "", each.label, each.unit, each.better, "quality", 1) for name, each in declared]
    axes = pick_axes([figures, figures], [metric for _, metric in declared], chosen)
    assert [figures[place].metric for place in axes] == ["top1_agreement", second]


def test_the_picture_and_the_table_show_each_option_as_text(plan):
    found, _, _ = play(plan("throughput", "accuracy"), deployments(a=(100, 300), b=(200, 300), c=(300, None)))
    found.options[0] = replace(found.options[0], name="<b>")
    chart = frontier_chart(found).to_dict()
    assert "not shown: s.c" in chart["title"]["subtitle"]
    assert "<th>&lt;b&gt;</th>" in options_table(found)
