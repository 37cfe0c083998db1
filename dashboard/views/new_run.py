from typing import Any

import streamlit as st

from bench.service.requests import RunRequest, expand
from bench.spec.common import RunSettings
from bench.spec.errors import InputError
from bench.spec.registry import load_suite, suite_names
from bench.spec.sampling import Sampling
from bench.spec.servers import ServedSettings
from bench.spec.settings import Setting, as_text, declared
from dashboard import widgets
from dashboard.state import service

COLUMNS = 3
RARE = {*declared(RunSettings), *declared(ServedSettings), *declared(Sampling)} - {"model", "dtype"}
SERVER = "server:"  # no suite or benchmark has a colon in its name


def field(setting: Setting, value: Any, key: str) -> object:
    if setting.item_type is bool:
        return st.checkbox(setting.name, setting.parse(value), key=key, help=setting.help)
    if setting.name == "environment":
        names = ["", *service().config.environments]
        own = "Inferwatch's own"
        return st.selectbox(
            setting.name, names, names.index(setting.parse(value)), lambda name: name or own, key, setting.help
        )
    if setting.choices and setting.many:
        return st.multiselect(setting.name, setting.choices, setting.parse(value), key=key, help=setting.help)
    if setting.choices:
        index = setting.choices.index(setting.parse(value))
        return st.selectbox(setting.name, setting.choices, index, key=key, help=setting.help)
    hint = " Separate values with commas." if setting.many else ""
    return st.text_input(setting.name, as_text(setting.parse(value)), key=key, help=setting.help + hint)


def fields(settings: list[Setting], start: RunRequest, target: str) -> dict[str, object]:
    values = {}
    for first in range(0, len(settings), COLUMNS):
        for column, setting in zip(st.columns(COLUMNS), settings[first:], strict=False):
            with column:
                initial = start.settings.get(setting.name, setting.default)
                values[setting.name] = field(setting, initial, f"{target}/{setting.name}")
    return values


st.title("New run", anchor=False)
config = service().config
targets = {name: f"Suite: {name}" for name in sorted(suite_names(), key=lambda name: name != "throughput")}
targets |= {SERVER + name: f"Server: {name}" for name in config.servers}
targets |= {name: f"Benchmark: {name}" for name in config.benchmarks}
target = widgets.linked_choice("Start from", "target", targets)
if target.startswith(SERVER):
    start = RunRequest("throughput", settings={"server": target.removeprefix(SERVER)})
else:
    start = expand(target, config)
suite = load_suite(str(start.suite), start.settings)
st.text(suite.question)

with st.form(f"new-run/{target}", enter_to_submit=False):
    everything = list(declared(suite.settings).values())
    given = fields([setting for setting in everything if setting.name not in RARE], start, target)
    with st.expander("More settings"):
        given |= fields([setting for setting in everything if setting.name in RARE], start, target)
    submitted = st.form_submit_button("Queue the run", type="primary")

if submitted:
    try:
        run_id = service().submit(RunRequest(suite.name, start.benchmark, given), "dashboard")
    except InputError as error:
        widgets.notice("not queued", "red", str(error))
    else:
        st.switch_page("views/runs.py", query_params={"run": run_id})
