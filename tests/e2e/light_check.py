"""Uses the light install and the example suite as a user would. `.ci/installed` runs it with that install's Python."""

import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType

import inferwatch

HOME = Path(os.environ["INFERWATCH_HOME"])
SMALL = {"concurrency": 1, "requests": 4, "prompt_tokens": 32, "output_tokens": 4}


def command(*arguments, statuses=(0,)):
    done = subprocess.run(["inferwatch", *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode in statuses, done.stdout + done.stderr
    return done.stdout + done.stderr


def check_client(url):
    client = inferwatch.connect()
    assert client.runs() == [], "the starters were queued"
    for run in (client.run("prefix-cache", url=url, cases=2), client.run("throughput", url=url, **SMALL)):
        assert run.status == "succeeded", run.error
    assert {"cache_speedup", "ttft_ms"} <= set(client.sql("FROM results")["metric"])


def check_commands(url):
    variants = ["--baseline", "api=chat", "--candidate", "api=completions", "--max-pairs", "2"]
    assert "Speedup" in command(
        "compare", "prefix-cache", f"--set=url={url}", "--set=cases=2", *variants, statuses=(0, 3)
    )
    Path("old.csv").write_text("date,metric,value\n2026-01-01,ttft_ms,12\n")
    command("import", "old.csv", "--benchmark", "old")
    command("report", "--output", "light.html")
    assert "prefix-cache" in Path("light.html").read_text()
    assert "install: light" in command("doctor")


def check_refusals():
    for arguments in (["run", "throughput"], ["generate", "Hello"]):
        assert " -m pip install 'torch" in command(*arguments, statuses=(1,))


def check_pages():
    from bench.config.data_dir import Home
    from bench.config.load import load_config
    from bench.service.service import Service
    from dashboard import state
    from tests.support import pages

    home = Home.open(HOME)
    state.bind(service := Service(home, load_config(home.config)))
    assert pages.NAMES
    for name in pages.NAMES:
        assert not pages.page(name).error, name
    service.close()


def main():
    # Only `tests` comes from the checkout. On the path, that would hide the installed packages.
    sys.modules["tests"] = ModuleType("tests")
    sys.modules["tests"].__path__ = [str(Path(__file__).parents[1])]
    from tests.support.mock_server import mock_server

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile its libraries again
    assert not any(map(importlib.util.find_spec, ("torch", "transformers", "accelerate")))
    with subprocess.Popen(["inferwatch", "serve", "--port", "0"]) as service, mock_server() as server:
        try:
            while not (HOME / "service.json").exists():
                assert service.poll() is None, "the service did not start"
                time.sleep(0.2)
            check_client(server.url)
            check_commands(server.url)
            check_refusals()
        finally:
            service.terminate()
    check_pages()
    print("The light install works.")


if __name__ == "__main__":
    main()
