from contextlib import closing

from dashboard.data.shared import KEPT, shared
from storage.database import Database


def pauses(db, like="%"):
    return db.rows("SELECT benchmark FROM store.pauses WHERE benchmark LIKE ?", like)


def pause(db):
    db.execute("INSERT INTO store.pauses VALUES ('a', now())")


def test_an_answer_is_shared_until_something_is_stored(db):
    read = shared(pauses)
    assert read(db) is read(db)
    pause(db)
    assert read(db) == [{"benchmark": "a"}]


def test_an_answer_that_a_write_overtook_is_not_shared(db):
    @shared
    def read(db):
        if not (found := pauses(db)):
            pause(db)
        return found

    assert (read(db), read(db)) == ([], [{"benchmark": "a"}])


def test_other_arguments_and_other_databases_get_their_own_answers(db, tmp_path_factory):
    read = shared(pauses)
    pause(db)
    with closing(Database(tmp_path_factory.mktemp("other"))) as other:
        other.writes = db.writes
        assert [len(each) for each in (read(db), read(db, "b"), read(db, like="b"), read(other))] == [1, 0, 0, 0]


def test_only_the_last_few_answers_are_kept(db):
    read = shared(pauses)
    first, *_, last = [read(db, str(number)) for number in range(KEPT + 1)]
    assert (read(db, str(KEPT)) is last, read(db, "0") is first) == (True, False)
