"""Writes docs/reference/ from the declarations in the code. A test fails when a page is out of date."""

from reference import FOLDER, PAGES, text_of

if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(text_of(name))
