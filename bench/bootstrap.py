"""Starts a run in any Python, with or without Inferwatch installed: `python -P bootstrap.py FD CACHE_DIR`.

It exposes our two packages, and not the folder that holds them. That may be a site-packages, whose
transformers would then be measured in place of the one that this Python has.
"""

import importlib.util
import sys
from pathlib import Path


def expose(package: str) -> None:
    location = Path(__file__).resolve().parent.parent / package / "__init__.py"
    spec = importlib.util.spec_from_file_location(package, location)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[package] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    expose("storage")
    expose("bench")
    from bench.suites import child

    child.main(int(sys.argv[1]), Path(sys.argv[2]))
