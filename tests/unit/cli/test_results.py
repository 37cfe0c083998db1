"""The terminal's tables follow a suite's declaration."""

from types import SimpleNamespace

from bench.cli.results import print_run
from bench.service.records import RunResult
from storage.records import Check


def printed(capsys, suite, *results, everything=True):
    """What follows the finding."""
    found = [RunResult(metric, value, 1.5, 2.5, 4, params, "x", "") for metric, value, params in results]
    checks = [Check("a", True, "It held."), Check("b", False, "It broke.")][: 0 if everything else 2]
    run = SimpleNamespace(suite=suite, results=found, conclusions=[], checks=checks, warnings=[])
    print_run(run, everything=everything)
    return " ".join(word for word in capsys.readouterr().out.partition("\n\n")[2].split() if word.strip("-"))


def test_a_summary_has_a_row_for_each_load_and_nothing_unknown(capsys):
    figures = {"output_tokens_per_s": 2.0, "tpot_ms": None, "ttft_p99_ms": None, "client_lag_ms": 2.0}
    loads = [{"prompt_tokens": 8, "concurrency": users} for users in (1, 4)]
    results = [(metric, value, load) for load in loads for metric, value in figures.items()]
    assert printed(capsys, "throughput", *results, everything=False) == (
        "At Output speed (tokens/s) concurrency 1 2.00 (1.50 to 2.50) concurrency 4 2.00 (1.50 to 2.50) "
        "Check FAILED: It broke. 1 check passed."
    )


def test_every_result_includes_the_unknown_ones(capsys):
    assert "ttft_p99_ms concurrency 1 unknown" in printed(
        capsys, "throughput", ("ttft_p99_ms", None, {"concurrency": 1})
    )


def test_a_part_gets_one_row_with_the_declared_columns(capsys):
    results = [(metric, 2.0, {"category": "chat"}) for metric in ("predicted_speedup", "speedup", "draft_cost")]
    table = printed(capsys, "speculative", *results)
    assert table == "at speedup predicted_speedup category chat 2.00 (1.50 to 2.50) 2.00"


def test_values_along_a_parameter_share_a_line(capsys):
    results = [("position_acceptance", 1 / at, {"n_draft": 2, "position": at}) for at in (1, 2)]
    assert printed(capsys, "speculative", *results) == "at acceptance by position n draft 2 1.00 0.50"


def test_a_plug_in_loses_no_result_to_a_parameters_name(capsys):
    assert "speed category chat 2.00" in printed(capsys, "stub", ("speed", 2.0, {"category": "chat"}))


def test_a_suite_that_only_the_service_has_is_printed_plainly(capsys):
    assert "speed position 1 2.00" in printed(capsys, "elsewhere", ("speed", 2.0, {"position": 1}))
