"""Keeps Python's garbage collector from slowing a process's start and exit.

Imports make hundreds of thousands of objects that last as long as the process. The collector would go through them
several times while they are made, and again at exit.
"""

import atexit
import gc

_USUAL = gc.get_threshold()
_WHILE_STARTING = (50_000, *_USUAL[1:])


def begin() -> None:
    """Makes collections rare. A process calls this before its large imports."""
    gc.set_threshold(*_WHILE_STARTING)
    atexit.register(gc.freeze)


def end() -> None:
    """Goes back to the usual collections, which pass over all that exists by now. Without `begin`, it does nothing."""
    if gc.get_threshold() == _WHILE_STARTING:
        gc.freeze()
        gc.set_threshold(*_USUAL)
