import subprocess
import sys

SCRIPT = """
import gc, weakref
from bench import startup

class Loop: pass

usual = gc.get_threshold()
startup.begin()
startup.end()
assert gc.get_threshold() == usual and gc.get_freeze_count() > 1000
loop = Loop()
loop.itself, found = loop, weakref.ref(loop)
del loop
kept = [[] for _ in range(10 * usual[0])]
assert found() is None
"""


def test_after_the_start_garbage_is_collected_as_usual():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


def test_the_suites_and_the_local_client_load_without_the_libraries_of_loads_and_of_detection():
    """An environment's Python need not have aiohttp, and most commands would wait for both in vain."""
    script = """
import sys, bench.service.local_client
from bench.spec.registry import load_suite, suite_names
[load_suite(name) for name in suite_names()]
print({"aiohttp", "scipy.special"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
