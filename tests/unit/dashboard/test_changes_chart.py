from bench.experiments.compare.finding import Row
from dashboard.charts.changes import _bar


def test_an_interval_is_drawn_no_lower_than_its_table_says():
    row = Row("speed", "Speed", "", "tokens/s", "inconclusive", 30.0, 33.0, -45.0, 51.0, "")
    bar = _bar(row, set())
    assert (bar.low, bar.high) == (-1.0, 1.7)
