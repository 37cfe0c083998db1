import re
from datetime import UTC
from pathlib import Path

import pytest

import inferwatch
from bench.config.data_dir import CONTENTS, Home
from bench.config.load import load_config
from bench.importers.inputs import READERS
from bench.importers.results.measurement import Options
from bench.importers.results.reading import read_results
from bench.spec.settings import declared
from scripts import reference
from scripts.reference import config, files, python, servers
from scripts.reference.settings import built_in_suites
from scripts.reference.source import ROOT, doc, field_comments

FORMS = [form for suite in built_in_suites() for form in (suite, suite.served) if form]


@pytest.mark.parametrize("page", reference.PAGES)
def test_a_page_is_up_to_date(page):
    assert (reference.FOLDER / page).read_text() == reference.text_of(page), "run scripts/write_reference.py"


def test_the_folder_has_only_generated_pages():
    assert {path.name for path in reference.FOLDER.iterdir()} == set(reference.PAGES)


def test_every_exported_name_is_documented():
    words = set(re.findall(r"\w+", (reference.FOLDER / "python.md").read_text()))
    assert set(inferwatch.__all__) - words == {"__version__"}


def test_every_method_of_the_client_is_documented_or_is_for_the_commands():
    listed = {name for names in python.METHODS.values() for name in names}
    others = {name for name, value in vars(inferwatch.Client).items() if callable(value) and name[0] != "_"} - listed
    assert not [name for name in others if not re.match("execute|store_|add_|enqueue|request_for|judge_", name)]


def test_text_for_the_dashboard_links_to_no_page_of_the_manual():
    texts = [each.help for form in FORMS for each in declared(form.settings).values()]
    texts += [each.definition for form in FORMS for each in form.metrics]
    assert not [text for text in texts if ".md" in text]


def test_declared_samples_and_details_occur_in_the_code_that_records_them():
    paths = [path for path in (ROOT / "bench" / "suites").rglob("*.py") if path.name != "spec.py"]
    words = {word for path in paths for word in re.findall(r'(?<=")\w+(?=")|\w+(?=: float = )', path.read_text())}
    assert not {name for form in FORMS for name in (*form.samples, *form.details)} - words


def test_each_kind_of_server_says_itself_what_it_reports():
    assert not [each for each in servers.kinds() if "reports" not in vars(each) and set(each.reports) != {"No"}]


def test_the_files_of_the_data_directory_are_listed():
    home = Home(Path("home"))
    paths = (
        home.config,
        home.cache,
        home.uploads,
        home.fleet,
        home.tokens,
        home.log("run").parent,
        home.worker("w").parent,
    )
    assert {path.name for path in paths} <= {name.rstrip("/") for name in CONTENTS}


@pytest.mark.parametrize("kind", files.EXAMPLES)
def test_an_example_of_an_input_file_is_read(kind, tmp_path):
    name, content = files.EXAMPLES[kind]
    (tmp_path / name).write_text(content)
    assert len(READERS[kind](tmp_path / name)) == len(content.splitlines()) - name.endswith(".csv")


def test_the_example_of_a_plain_csv_is_read(tmp_path):
    (path := tmp_path / "results.csv").write_text(files.PLAIN_CSV + "\n")
    assert read_results(path, Options(UTC), tmp_path).path.exists()


def test_the_example_of_a_config_is_read(tmp_path):
    (path := tmp_path / "inferwatch.toml").write_text(config.EXAMPLE)
    assert list(load_config(path).declared) == ["chat"]


class Commented:
    """One line,
    and its rest.

    - An item,
      and its rest.
    - Another.
    """

    # Above,
    # on two lines.
    first: int
    bare: str = "# no comment"
    last = 1  # Beside.


def test_a_comment_belongs_to_the_field_below_or_beside_it():
    assert field_comments(Commented) == {"first": "Above, on two lines.", "last": "Beside."}


def test_a_docstring_keeps_only_its_paragraphs_and_items():
    assert doc(Commented) == "One line, and its rest.\n\n- An item, and its rest.\n- Another."
