"""Starts a run in any Python, with or without Inferwatch installed: `python -P bootstrap.py FD CACHE_DIR`.

It exposes the packages that a run imports, and not the folder that holds them. That may be a site-packages, whose
transformers would then be measured in place of the one that this Python has.

A run starts its further processes for a load in the same way: `python -P bootstrap.py streams FD FD`.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

PACKAGES = ("bench", "inferwatch", "storage")
FOLDER = str(Path(__file__).resolve().parent.parent)


class OurPackages:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [FOLDER]) if name in PACKAGES else None


if __name__ == "__main__":
    sys.meta_path.insert(0, OurPackages())
    if sys.argv[1] == "streams":
        from bench.engines.servers import spreading

        spreading.main(int(sys.argv[2]), int(sys.argv[3]))
    else:
        from bench import startup

        startup.begin()
        from bench.suites import child

        child.main(int(sys.argv[1]), Path(sys.argv[2]))
