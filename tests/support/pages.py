"""Draws the pages with Streamlit's own test runner, and reads what they show."""

import base64
import html
import json
import re
from functools import cache
from pathlib import Path

from streamlit.components.v2 import manifest_scanner
from streamlit.testing.v1 import AppTest

import dashboard
from dashboard import navigation
from dashboard.components.failures import FAULT
from tests.support import plots

MARKUP = "<img src=x> ![a](https://site.example/a.png) **b** :red[c]"
NAMES = list(navigation.TITLES)

# Each AppTest would search all installed packages for components again.
manifest_scanner.scan_component_manifests = cache(manifest_scanner.scan_component_manifests)


def page(name, **parameters):
    return drawn(unopened(name, **parameters))


def unopened(name, **parameters):
    app = AppTest.from_file(Path(dashboard.__file__).with_name("app.py"), default_timeout=60)
    app.switch_page(f"views/{name}.py").query_params.update(parameters)
    return app


def drawn(pending):
    app = pending.run()
    assert not app.exception
    assert not [each for each in app.error if "could not be drawn" in each.value]
    assert FAULT not in html.unescape(source(app))
    return app


def source(app):
    return " ".join(
        each.proto.body for each in app.get("html") if not each.proto.body.startswith(("<style", "<script"))
    )


def text(app):
    """All that can be read, apart from the controls and the charts."""
    plain = html.unescape(re.sub(r"<[^>]*>", " ", plots.FIGURE.sub(" ", source(app))))
    rest = (*app.text, *app.subheader, *app.info, *app.warning, *app.caption, *app.code)
    return " ".join(" ".join([plain, *(element.value for element in rest)]).split())


def charts(app):
    """Vega-Lite's specifications, by their titles."""
    specs = [json.loads(element.proto.spec) for element in app.get("vega_lite_chart")]
    return {spec["title"]["text"]: spec for spec in specs}


def trend_plots(app):
    """By their titles."""
    return {seen.title: seen for seen in map(plots.read, plots.FIGURE.findall(source(app)))}


def press(app, label):
    return drawn(next(button for button in app.button if button.label == label).click())


def downloaded(app, label):
    """The content of the file that the button gives."""
    scripts = " ".join(element.proto.body for element in press(app, label).get("html"))
    return base64.b64decode(re.search(r'atob\("(.*?)"\)', scripts)[1])


def control(elements, label):
    return next(element for element in elements if element.label == label)
