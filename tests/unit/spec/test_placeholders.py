import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from bench.spec.placeholders import in_command, in_text


@settings(max_examples=25)
@given(st.text("a b'\"$`\\;{}*\n", min_size=1, max_size=8))
def test_the_shell_takes_a_value_as_text_in_any_quotes(value):
    command = in_command("""printf '%s|' {x}/a "it's {x}" 'a "{x}' \\'{x} '\\'{x}""", {"{x}": value})
    printed = subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout
    assert printed == f"{value}/a|it's {value}|a \"{value}|'{value}|\\{value}|"


def test_the_shells_own_variables_and_unknown_names_stay():
    assert in_command("${x} {y} {x}", {"{x}": "1"}) == "${x} {y} 1"


def test_a_value_is_not_searched_for_placeholders():
    assert in_text("{a}{b}", {"{a}": "{b}", "{b}": "1"}) == "{b}1"
