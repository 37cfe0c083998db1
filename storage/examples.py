"""Queries that the SQL page offers. The tests run each."""

EXAMPLES = {
    "Latest value of every series": """\
SELECT benchmark, metric, params, value, unit, ci_low, ci_high, started_at
FROM results
WHERE is_point
QUALIFY row_number() OVER (PARTITION BY series_id ORDER BY started_at DESC) = 1
ORDER BY benchmark, metric, params""",
    "Time per token by batch size": """\
SELECT model, hardware, (params ->> 'concurrency')::INT AS concurrency, median(value) AS tpot_ms
FROM results
WHERE metric = 'tpot_ms' AND (params ->> 'method') = 'greedy' AND is_point AND NOT disturbed
GROUP BY ALL
ORDER BY ALL""",
    "Answers that were wrong": """\
SELECT run_id, arm, data ->> 'prompt' AS problem, data ->> 'output' AS output, data ->> 'expected' AS expected
FROM details
WHERE kind = 'answer' AND NOT (data ->> 'correct')::BOOLEAN
ORDER BY run_id DESC, case_id""",
    "Runs that failed, and why": """\
SELECT run_id, benchmark, status, started_at, error
FROM runs
WHERE status IN ('failed', 'lost')
ORDER BY queued_at DESC""",
}
