"""A field for each of a suite's settings, with room for an error under each."""

from collections.abc import Mapping
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from bench.spec.common import RunSettings
from bench.spec.errors import InputError, RunError
from bench.spec.settings import FILES, Setting, as_text, declared
from bench.spec.suite import Suite
from dashboard.components import typed, widgets
from dashboard.components.failures import guarded
from dashboard.formatting import messages, words
from dashboard.state import client, may_change

COLUMNS = 3
_PREFIX = "set."  # of a field's parameter in the URL


class SettingsForm:
    def __init__(self, suite: Suite[Any], initial: Mapping[str, Any], start: str) -> None:
        """The fields keep what was typed for as long as `start` stays the same."""
        self._initial, self._start = initial, start
        self._settings = {name: s for name, s in declared(suite.settings).items() if name not in ("server", "url")}
        self._common = [name for name in suite.shown_first if name in self._settings]
        self._error_slots: dict[str, DeltaGenerator] = {}
        self.values: dict[str, Any] = {}  # of the fields that are valid by themselves, as JSON values
        self.errors: dict[str, str] = {}  # by setting. One that belongs to no field is under "".

    def draw(self) -> None:
        self._draw_fields([self._settings[name] for name in self._common])
        others, general = [s for s in self._settings.values() if s.name not in self._common], declared(RunSettings)
        with st.expander("More settings"):
            self._draw_fields(sorted(others, key=lambda each: (each.item_type is bool, each.name in general)))
        changed = {
            name for name, value in self.values.items() if as_text(value) != as_text(self._settings[name].default)
        }
        if hidden := [_label(each.name) for each in others if each.name in changed]:
            st.caption(f"Not at their defaults under More settings: {', '.join(hidden)}.")

    def add_error(self, error: InputError) -> None:
        self.errors[error.field if error.field in self._error_slots else ""] = str(error)

    def draw_errors(self) -> None:
        for name, message in self.errors.items():
            with self._error_slots.get(name, st.container()):
                widgets.notice("wrong", "red", messages.of_settings(message, self._settings))
        if hidden := [_label(name) for name in self.errors if name and name not in self._common]:
            widgets.notice("wrong", "red", f"See More settings: {', '.join(hidden)}.")

    def _draw_fields(self, settings: list[Setting]) -> None:
        for first in range(0, len(settings), COLUMNS):
            for column, setting in zip(st.columns(COLUMNS), settings[first:], strict=False):
                with column:
                    given = _field(setting, self._initial_value(setting), self._start)
                    if setting.reach in FILES and may_change():
                        self._draw_upload(setting.name)
                    self._error_slots[setting.name] = st.empty()
                try:
                    value = setting.parse(setting.default if given == "" else given)
                except InputError as error:
                    self.errors[setting.name] = str(error)
                else:
                    self.values[setting.name] = list(value) if isinstance(value, tuple) else value

    def _draw_upload(self, name: str) -> None:
        """An upload is stored at once, and its path goes into the setting's field."""
        field, state = f"{self._start}/{name}", st.session_state

        def store() -> None:
            state[f"{field}/error"] = ""
            try:
                file = state[f"{field}/upload"]
                state[_PREFIX + name] = client().add_upload(file.name, file) if file else ""
            except (InputError, RunError) as error:
                state[f"{field}/error"] = str(error)

        label = f"Upload a file for {words.name(name)}"
        st.file_uploader(label, key=f"{field}/upload", on_change=guarded(store), label_visibility="collapsed")
        if error := state.get(f"{field}/error"):
            self.errors[name] = error

    def _initial_value(self, setting: Setting) -> Any:
        try:
            return setting.parse(self._initial.get(setting.name, setting.default))
        except InputError:  # the value is from a run of an older release
            return setting.default


def _label(name: str) -> str:
    return words.capital(words.name(name))


def _field(setting: Setting, value: Any, start: str) -> object:
    """Free text may be a prompt or a secret, so it stays out of the URL."""
    label, help = _label(setting.name), f"`{setting.name}`: {setting.help}"
    config, parameter = client().config(), _PREFIX + setting.name
    declarations = {
        "environment": ([*config.environments], "Inferwatch's own"),
        "baseline": ([*config.servers], "None"),
    }
    if setting.item_type is bool:
        return st.checkbox(label, value, help=help, **typed.field(parameter, value, start))
    if setting.name in declarations:
        names, nothing = declarations[setting.name]
        kept = typed.field(parameter, value, start)
        # A chosen name that has left the config stays, and is refused. Another would take its place unseen.
        options = list(dict.fromkeys(["", *names, value, st.session_state.get(parameter, value)]))
        return st.selectbox(label, options, options.index(value), lambda name: name or nothing, help=help, **kept)
    if setting.choices and setting.many:
        return st.multiselect(label, setting.choices, [*value], help=help, **typed.field(parameter, [*value], start))
    if setting.choices:
        place = setting.choices.index(value)
        return st.selectbox(label, setting.choices, place, help=help, **typed.field(parameter, value, start))
    if setting.many:
        help += " Separate values with commas."
    in_url = setting.item_type is not str or setting.reach in ("model", *FILES)
    default = as_text(setting.default)
    return typed.text(label, parameter, as_text(value), start, in_url=in_url, placeholder=default, help=help)
