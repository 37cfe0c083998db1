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
