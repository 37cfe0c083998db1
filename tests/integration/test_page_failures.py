"""An error in a callback, or in drawing, leaves the page in place."""

import ast
from pathlib import Path

import pytest

import dashboard
from bench.service.local_client import LocalClient
from bench.spec.errors import InputError
from dashboard import state
from dashboard.components.failures import FAULT
from tests.support.pages import MARKUP, control, drawn, page, source, text

pytestmark = pytest.mark.usefixtures("service")


def raising(error):
    def fail(*_args, **_options):
        raise error

    return fail


def test_every_callback_is_guarded():
    unguarded = [
        f"{path.name}:{node.value.lineno} needs failures.guarded(…)"
        for path in Path(dashboard.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.keyword) and node.arg in ("on_click", "on_change", "on_select", "on_dismiss")
        if not isinstance(node.value, ast.Constant) and "guarded(" not in ast.unparse(node.value)
    ]
    assert unguarded == []


@pytest.mark.parametrize(("error", "shown"), [(InputError(MARKUP), MARKUP), (KeyError("internal"), FAULT)])
def test_a_failed_callback_is_explained_over_the_page(monkeypatch, error, shown):
    app = page("runs", run=state.client().submit("stub"))
    monkeypatch.setattr(LocalClient, "cancel", raising(error))
    app = control(app.button, "Cancel the run").click().run()
    assert not app.exception
    assert f"not done {shown}" in text(app)
    assert "<img src=x" not in source(app)
    assert control(app.button, "Cancel the run")
    assert "not done" not in text(drawn(app))


def test_an_error_in_a_part_that_refreshes_is_explained(monkeypatch):
    app = page("runs", run=state.client().submit("stub"))
    monkeypatch.setattr(LocalClient, "progress", raising(KeyError("internal")))
    assert not app.run().exception
    assert FAULT in text(app)
