"""A server's matrix: the variants that it declares, and the benchmarks on them."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.config.server_matrix import variants_of
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from tests.support.helpers import configured, planned

STACK = '[servers.stack]\nlaunch = "serve --port {port} --seqs {seqs}"\nmatrix = { seqs = [64, 256] }\n'


def launches(launch, **matrix):
    return {name: keys["launch"] for name, keys in variants_of("s", {"launch": launch, "matrix": matrix}).items()}


def test_each_value_declares_a_server(home):
    servers = configured(home, STACK).servers
    assert {name: each.launch for name, each in servers.items()} == {
        "stack.seqs-64": "serve --port {port} --seqs 64",
        "stack.seqs-256": "serve --port {port} --seqs 256",
    }


def test_several_keys_multiply():
    found = launches("x {quant}.gguf {n}", quant=["f16", "Q4_0"], n=[1, 2])
    assert list(found) == ["s.f16.n-1", "s.f16.n-2", "s.Q4_0.n-1", "s.Q4_0.n-2"]
    assert found["s.Q4_0.n-1"] == "x Q4_0.gguf 1"


def test_other_keys_take_placeholders_too(home):
    text = '[servers.s]\nlaunch = "x {port} --tp {tp}"\ngpus = "{tp}"\nhardware = "{tp}x H100"\nmatrix = { tp = [2] }'
    server = configured(home, text).servers["s.tp-2"]
    assert (server.gpus, server.hardware) == (2, "2x H100")


def test_empty_text_is_no_argument_and_a_list_is_several():
    found = launches("x {flags}", flags=["", ["--cache", "a b"]])
    assert list(found.values()) == ["x ", "x --cache 'a b'"]


@settings(max_examples=25, deadline=None)
@given(st.text("a '\"$`;\\*{}\n", min_size=1, max_size=8), st.sampled_from(["", "'", '"']))
def test_a_value_reaches_the_command_as_it_is_written(value, quote):
    (command,) = launches(f"printf '[%s]' {quote}={{v}}={quote}", v=[value]).values()
    assert subprocess.run(command, shell=True, capture_output=True, text=True).stdout == f"[={value}=]"


@pytest.mark.parametrize(
    "rest", ["| awk '{print}'", "--log logs/{time}.log", "| xargs -I {line} echo {line}", "--format '{message}'"]
)
def test_braces_of_the_shell_and_of_other_programs_stay(rest):
    command = "x ${HOME} {port} " + rest
    assert launches(command) == {"s": command}


@pytest.mark.parametrize(
    ("launch", "matrix", "message"),
    [
        ("{seq}", "{ seqs = [1] }", "launch has {seq}, and no matrix has that key. Did you mean 'seqs'"),
        ("--seqs {seqs}", "{}", "launch has {seqs}, and no matrix has that key"),
        ("{chekout}/model", "{}", "Did you mean 'checkout'"),
        ("", "{ seqs = [1] }", "seqs would change nothing"),
        ("", "{ port = [1] }", "{port} is filled in by Inferwatch"),
        ("{a}", "{ a = [] }", "a list of one value or more"),
        ("{a}", "{ a = [1, 1] }", "List each value once"),
        ("{a}", "{ a = [{ b = 1 }] }", "texts or numbers"),
        ("{a}", '{ a = ["x{port}"] }', "values stay text"),
        ("{a}", "[1]", "matrix must be a table"),
        ("{a} {b}", f"{{ a = {[*range(20)]}, b = {[*range(11)]} }}", "at most 200"),
        ("{a}", '{ a = [1] }\n[servers."s.a-1"]\nurl = "localhost"', "s.a-1 is taken"),
    ],
)
def test_a_wrong_matrix_is_explained(home, launch, matrix, message):
    with pytest.raises(InputError, match=r"\[servers.s\]") as raised:
        configured(home, f"[servers.s]\nlaunch = {json.dumps('x {port} ' + launch)}\nmatrix = {matrix}")
    assert message in str(raised.value)


@pytest.mark.parametrize("line", ['settings = { server = "stack" }', 'matrix = { server = ["stack"] }'])
def test_a_benchmark_on_the_matrix_is_scheduled_on_each_variant(home, line):
    config = configured(home, f'{STACK}[benchmarks.chat]\nsuite = "throughput"\nschedule = "@daily"\n{line}')
    cells = {each.name: each.settings["server"] for each in config.cells("chat") if each.schedule}
    assert cells == {"chat.stack.seqs-64": "stack.seqs-64", "chat.stack.seqs-256": "stack.seqs-256"}


def test_one_run_has_to_name_a_variant(home):
    with pytest.raises(InputError, match=r"Name one of its variants: stack\.seqs-64, stack\.seqs-256"):
        planned(RunRequest("throughput", settings={"server": "stack"}), configured(home, STACK), "cli")


def test_a_variant_has_the_price_of_its_matrix_unless_it_has_its_own(home):
    prices = configured(home, f'hourly_price = {{ stack = 2, "stack.seqs-256" = 3 }}\n{STACK}').prices
    assert (prices["stack.seqs-64"], prices["stack.seqs-256"]) == (2, 3)
