"""The pages of docs/reference/. Each module's `blocks` gives the Markdown blocks of one page."""

from . import api, commands, config, files, limits, python, servers, settings, sql
from .source import ROOT

FOLDER = ROOT / "docs" / "reference"
PAGES = {
    "settings.md": settings.blocks,
    "commands.md": commands.blocks,
    "config.md": config.blocks,
    "files.md": files.blocks,
    "servers.md": servers.blocks,
    "limits.md": limits.blocks,
    "python.md": python.blocks,
    "api.md": api.blocks,
    "sql.md": sql.blocks,
}


def text_of(page: str) -> str:
    return "\n\n".join(block.strip() for block in PAGES[page]() if block.strip()) + "\n"
