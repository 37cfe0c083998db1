"""Shares slow reads between all tabs, and between one drawing of a page and the next, until anything is stored."""

import pickle
import threading
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from storage.database import Database

P = ParamSpec("P")
T = TypeVar("T")

KEPT = 4  # answers of each reader


def shared(reader: Callable[Concatenate[Database, P], T]) -> Callable[Concatenate[Database, P], T]:
    """For a reader whose answer follows from the database and its arguments alone, and so not from the time.

    Callers must not change the answer, nor call it in a transaction.
    """
    answers: WeakKeyDictionary[Database, dict[tuple[int, bytes], T]] = WeakKeyDictionary()
    lock = threading.Lock()

    @wraps(reader)
    def read(db: Database, /, *args: P.args, **kwargs: P.kwargs) -> T:
        # The count is taken first, so a write during the read outdates its answer. Records cannot be hashed.
        key = db.writes, pickle.dumps((args, kwargs))
        with lock:
            if key in answers.get(db, {}):
                return answers[db][key]
        answer = reader(db, *args, **kwargs)
        with lock:
            current = [each for each in (answers.get(db, {}) | {key: answer}).items() if each[0][0] == db.writes]
            answers[db] = dict(current[-KEPT:])
        return answer

    return read
