"""Both engines against a real llama-server, with a pretrained model."""

import json
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import pytest

from bench.engines.servers.endpoint import Endpoint
from bench.measure.processes import ServerProcesses, local_port, numbered, processes
from bench.runner.servers import RunServers
from bench.spec.environments import Environment
from bench.spec.errors import RunError
from bench.spec.events import Fact, Resolved
from bench.spec.servers import Server
from storage.records import Check, Detail, Sample
from tests.support.gguf_file import write_gguf
from tests.support.helpers import details, events_of, eventually, in_process, inferwatch, only, result, warnings
from tests.support.loads import shop_talks, write_rows

PROGRAM = shutil.which("llama-server")
HOW = "micromamba create -p FOLDER -c conda-forge 'llama.cpp=*=cpu*', then put FOLDER/bin on the PATH"
pytestmark = pytest.mark.skipif(not PROGRAM, reason=f"there is no llama-server: {HOW}")
OPTIONS = ["--host", "127.0.0.1", "--metrics", "--threads", "1"]  # more threads would spin while other tests run
SMALL = {"concurrency": 2, "requests": 4, "prompt_tokens": 56, "output_tokens": 6}


@pytest.fixture(scope="module")
def gguf(pretrained, tmp_path_factory):
    """In f32, for speed."""
    yield (path := write_gguf(pretrained, tmp_path_factory.mktemp("gguf") / "model.gguf", f32=True))
    path.unlink()  # pytest would keep its half a gigabyte


def command(gguf):
    return shlex.join([PROGRAM, "-m", str(gguf), *OPTIONS]) + " --port {port}"


@pytest.fixture(scope="module")
def launch(gguf):
    return command(gguf)


@pytest.fixture(scope="module")
def server(launch, tmp_path_factory):
    declared = Server(name="llama", launch=f"{launch} --api-key $LLAMA_KEY", api_key_env="LLAMA_KEY")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLAMA_KEY", "sk-llama")
        with closing(RunServers([declared], Environment(), [], tmp_path_factory.mktemp("llama") / "log", [])) as host:
            yield host.servers[0]


def measure(server, **settings):
    return events_of("throughput", server, url=server.url, **SMALL | settings)


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("engine", ["llamacpp", "openai"])
def test_the_server_counts_exactly_the_tokens_that_were_asked_for(server, engine, api):
    events = measure(server, engine=engine, api=api)
    for metric, count in (("prompt_tokens", 56), ("output_tokens", 6), ("failed", 0), ("estimated", 0)):
        assert [sample.value for sample in only(Sample, events) if sample.metric == metric] == [count] * 4
    facts = {fact.name: fact.value for fact in only(Fact, events)}
    assert {"server_build", "model_bytes", "context", "server_slots"} <= facts.keys()
    assert facts["others_tokens"] == 0
    assert result(events, "cached_rate").value < (0.6 if (engine, api) == ("openai", "chat") else 0.1)
    assert "from its cache" not in warnings(events)


@pytest.fixture(scope="module")
def f16_gguf(pretrained, tmp_path_factory):
    return write_gguf(pretrained, tmp_path_factory.mktemp("f16-gguf") / "model.gguf")


@pytest.fixture(scope="module")
def f16_server(f16_gguf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("f16")
    declared = Server(name="f16", launch=command(f16_gguf))
    with closing(RunServers([declared], Environment(), [], folder / "log", [])) as host:
        eventually(lambda: "server is listening" in (folder / "log").read_text())  # no run waits for one not launched
        yield replace(host.servers[0], launch="")  # it is running: as its own reference, it would wait for a restart


@pytest.mark.parametrize(("engine", "is_own_reference"), [("llamacpp", False), ("openai", True)])
def test_f16_is_faithful_to_the_original_and_to_itself(f16_server, pretrained, engine, is_own_reference):
    small = {"engine": engine, "cases": 2, "output_tokens": 6, "concurrency": 2, "reference": pretrained}
    events = events_of("fidelity", f16_server, f16_server if is_own_reference else None, url=f16_server.url, **small)
    assert [each.passed for each in only(Check, events)] == [True]
    assert result(events, "mean_kl").value < 1e-3
    assert [sample.value for sample in only(Sample, events) if sample.metric == "inferred"] == [0, 0]


@pytest.mark.parametrize("engine", ["llamacpp", "openai"])
def test_a_shared_prefix_comes_from_the_real_cache(server, engine):
    events = measure(server, engine=engine, api="completions", shared_prefix_tokens=40, concurrency=1)
    assert result(events, "cached_rate").value == pytest.approx(40 / 56, abs=0.05)


@pytest.mark.parametrize("engine", ["llamacpp", "openai"])
def test_the_users_prompts_get_real_answers(server, tmp_path, engine):
    (path := tmp_path / "own.txt").write_text("Monday, Tuesday, Wednesday, Thursday,")
    events = measure(server, engine=engine, api="completions", prompts=str(path))
    assert any("Friday" in detail.data["output"] for detail in only(Detail, events))


@pytest.mark.parametrize("engine", ["llamacpp", "openai"])
def test_a_system_prompt_is_cached_within_a_load_and_never_from_an_earlier_one(server, tmp_path, engine, monkeypatch):
    replies, send = [], Endpoint.send

    async def noting(*arguments):
        replies.append(await send(*arguments))
        return replies[-1]

    monkeypatch.setattr(Endpoint, "send", noting)
    for _ in range(2):
        events = measure(server, engine=engine, prompts=shop_talks(tmp_path), concurrency=1, requests=2)
        assert 0.6 < result(events, "cached_rate").value < 0.9
        assert replies[-3].usage.cached < 10  # the warm-up's request had to read the system prompt


def test_a_later_turn_finds_its_conversation_in_the_cache(server, tmp_path):
    events = measure(server, prompts=shop_talks(tmp_path, turns=2), concurrency=1, requests=2)
    read, cached = ([s.value for s in only(Sample, events) if s.metric == f"{n}_tokens"] for n in ("prompt", "cached"))
    assert cached[1] >= read[0]
    assert result(events, "cached_rate", turn=2).value == pytest.approx(cached[1] / read[1])


@pytest.mark.parametrize("engine", ["llamacpp", "openai"])
def test_token_ids_are_taken(server, tmp_path, engine):
    events = measure(server, engine=engine, prompts=write_rows(tmp_path, [{"prompt": list(range(500, 532))}]))
    assert result(events, "mean_prompt_tokens").value == 32 + 8


def test_a_missing_key_and_too_long_a_prompt_are_explained(server):
    assert Resolved(settings={"engine": "llamacpp", "model": "model.gguf"}) in measure(server, requests=2)
    with pytest.raises(RunError, match=r"HTTP 401.*api_key_env"):
        measure(replace(server, api_key_env=""))
    with pytest.raises(RunError, match="longer context"):
        measure(server, prompt_tokens=50_000)


def test_a_declared_server_is_launched_for_its_run(home, launch):
    home.config.write_text(f"[servers.llama]\nlaunch = {json.dumps(launch)}\n")
    settings = [f"--set={name}={value}" for name, value in (SMALL | {"server": "llama"}).items()]
    done = inferwatch(home, "run", "throughput", "--json", *settings)
    assert done.returncode == 0, done.stderr
    assert "server | " in home.log(json.loads(done.stdout)["run_id"]).read_text()
    rows = in_process(home, "sql", "SELECT DISTINCT engine, model FROM results", "--format=json").stdout
    assert json.loads(rows) == [{"engine": "llamacpp", "model": "model.gguf"}]


def test_the_prompt_cache_sets_the_size_of_each_call(server, tmp_path):
    (path := tmp_path / "own.txt").write_text("Monday, Tuesday,")
    small = {"prompts": str(path), "cases": 1, "output_tokens": 7, "repeats": 2, "requests": 2, "api": "completions"}
    events = events_of("numerics", server, url=server.url, batch_sizes=[3], concurrency=2, **small)
    control, batched = (result(events, "max_logprob_drift", batch_size=size) for size in (1, 3))
    assert (control.value, control.n, batched.n) == (0, 5, 3)
    assert batched.value < 0.1
    assert "left out" not in warnings(events)
    assert result(events, "distinct_outputs", concurrency=1).value == 1
    assert "Wednesday" in details(events, "transcript")[0]["output"]


def test_one_server_restarted_with_and_without_a_drafter(home, launch):
    drafting = f"{launch} --spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 4"
    home.config.write_text(
        f"[servers.on]\nlaunch = {json.dumps(drafting)}\n[servers.off]\nlaunch = {json.dumps(launch)}"
    )
    (path := home.path / "own.txt").write_text("red green blue " * 4 + "red")
    settings = [
        "server=on",
        "baseline=off",
        "api=completions",
        "concurrency=1",
        "cases=1",
        "repeats=1",
        "output_tokens=8",
    ]
    done = inferwatch(
        home, "run", "speculative", "--json", *(f"--set={each}" for each in [*settings, f"prompts={path}"])
    )
    assert done.returncode == 0, done.stderr
    values = {each["metric"]: each["value"] for each in json.loads(done.stdout)["results"]}
    assert (values["acceptance_rate"] > 0.5, values["identical_rate"]) == (True, 1)


def test_smaller_weights_under_the_same_name_raise_an_alert(home, gguf):
    (path := home.path / gguf.name).symlink_to(gguf)
    settings = "{ server = 's', cases = 2, output_tokens = 10, batch_sizes = 1, concurrency = 1, repeats = 2 }"
    home.config.write_text(
        f"[servers.s]\nlaunch = {json.dumps(command(path))}\n[benchmarks.b]\nsuite = 'numerics'\nsettings = {settings}"
    )
    assert inferwatch(home, "run", "b").returncode == 0
    path.unlink()
    subprocess.run([shutil.which("llama-quantize"), gguf, path, "Q4_0"], check=True, capture_output=True)
    assert "have changed from the pinned run's" in inferwatch(home, "run", "b").stdout
    query = "SELECT state, differences FROM alerts WHERE metric = 'baseline_agreement'"
    (alert,) = json.loads(in_process(home, "sql", query, "--format=json").stdout)
    assert (alert["state"], "model_bytes" in alert["differences"]) == ("confirmed", True)


@pytest.mark.parametrize("engine", ["llamacpp", "openai"])
def test_problems_are_answered_greedily_and_by_a_vote(server, engine):
    settings = {"engine": engine, "api": "completions", "cases": 2, "method": "vote", "votes": 3, "output_tokens": 6}
    events = events_of("lookahead", server, url=server.url, temperature=2, **settings)
    assert 1 <= result(events, "tokens_per_problem", method="greedy").value <= 6
    assert all(len(set(data["outputs"])) > 1 for data in details(events, "answer") if "outputs" in data)
    assert result(events, "cut_off_rate", method="vote").value > 0


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_server_is_found_by_its_port_and_so_is_not_among_the_others(server):
    events_of("throughput", server, url=server.url, **SMALL | {"requests": 2, "output_tokens": 1})  # so that it is up
    table = processes(numbered(""))
    found = ServerProcesses(local_port(server), is_launched=False).among(table)
    assert [table[pid].name for pid in found] == ["llama-server"]


@pytest.fixture(scope="module")
def router(gguf, tmp_path_factory):
    """With the models a and b, neither of them loaded, and a repetition penalty by default."""
    folder = tmp_path_factory.mktemp("models")
    for name in "ab":
        (folder / f"{name}.gguf").symlink_to(gguf)
    options = ["--models-dir", str(folder), *OPTIONS, "--repeat-penalty", "3"]
    declared = Server(name="router", launch=shlex.join([PROGRAM, *options]) + " --port {port}")
    with closing(RunServers([declared], Environment(), [], tmp_path_factory.mktemp("router") / "log", [])) as host:
        yield host.servers[0]


@pytest.mark.parametrize(("engine", "used"), [("auto", "llamacpp"), ("openai", "openai")])
def test_a_router_gives_the_facts_and_counters_of_the_model_that_is_named(router, engine, used):
    events = measure(router, model="a", engine=engine, requests=2)
    facts = {fact.name: fact.value for fact in only(Fact, events)}
    assert Resolved(settings={"engine": used, "model": "a"}) in events
    assert {"server_build", "model_bytes", "context", "server_slots"} <= facts.keys()
    assert (facts["server_kind"], facts["others_tokens"]) == ("llamacpp", 0)


@pytest.mark.parametrize("engine", ["llamacpp", "openai"])
def test_a_greedy_answer_does_not_have_the_servers_repetition_penalty(router, tmp_path, engine):
    (path := tmp_path / "own.txt").write_text("red green blue " * 4 + "red")
    small = {"cases": 1, "output_tokens": 5, "batch_sizes": 1, "concurrency": 1, "repeats": 2, "api": "completions"}
    events = events_of("numerics", router, url=router.url, model="a", engine=engine, prompts=str(path), **small)
    assert details(events, "transcript")[0]["output"] == " green blue red green blue"


def test_doctor_does_not_make_a_router_load_a_model(home, router):
    measure(router, model="a", requests=2)  # so that the router is up
    assert "kind llamacpp" in inferwatch(home, "doctor", f"--set=url={router.url}", "--set=model=b").stdout
    with build_opener(ProxyHandler({})).open(f"{router.url}/models") as page:
        assert {each["id"]: each["status"]["value"] for each in json.load(page)["data"]}["b"] == "unloaded"


def test_three_lines_of_config_and_one_command_choose_among_quantisations(home, gguf, tmp_path):
    (home.path / "f16.gguf").symlink_to(gguf)
    quantise = [shutil.which("llama-quantize"), gguf, home.path / "Q4_0.gguf", "Q4_0", "1"]
    subprocess.run(quantise, check=True, capture_output=True)
    (tmp_path / "own.txt").write_text("The capital of\nOnce upon a\nIn the year")
    home.config.write_text("""
        [servers.small]
        launch = "llama-server -m {weights}.gguf --host 127.0.0.1 --port {port} --threads 1 --ctx-size 1024"
        matrix = { weights = ["f16", "Q4_0"] }
    """)
    fidelity = ["reference=small.f16", "cases=3", "fidelity.prompts=own.txt", "fidelity.output_tokens=4"]
    small = [*fidelity, "api=completions", "concurrency=1", "requests=1", "prompt_tokens=8", "output_tokens=2"]
    words = ["throughput", "fidelity", "--option=small", *(f"--set={x}" for x in small), "--max-rounds=2", "--json"]
    done = inferwatch(home, "choose", *words, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    options = json.loads(done.stdout)["options"]
    assert [(each["name"], each["error"]) for each in options] == [("small.f16", None), ("small.Q4_0", None)]
    exact, coarse = (next(r["value"] for r in each["results"] if r["metric"] == "mean_kl") for each in options)
    assert (exact < 0.01 < coarse, options[0]["on_frontier"]) == (True, True)
    (page,) = tmp_path.glob("inferwatch-choice-*.html")
    picture = page.read_text().partition("<svg")[2].partition("</svg>")[0]
    assert all(text in picture for text in ("against output speed", "On the frontier", "small.Q4_0"))
