-- People can take a run off the trends, and pause a schedule.

ALTER TABLE store.runs ADD COLUMN exclusion VARCHAR;

CREATE TABLE store.pauses (benchmark VARCHAR PRIMARY KEY, since TIMESTAMP NOT NULL);

CREATE OR REPLACE VIEW main.runs AS
SELECT run_id, benchmark, suite, status, trigger, worker, hardware, queued_at, started_at, finished_at,
       settings, labels, facts, error, commit, branch, warnings, disturbed, exclusion
FROM store.runs;

CREATE OR REPLACE VIEW main.results AS
SELECT run.run_id, series.series_id, run.started_at, run.benchmark, run.suite,
       run.settings ->> 'model' AS model, run.settings ->> 'engine' AS engine, run.hardware,
       series.metric, series.params, result.value, series.unit, series.better,
       result.ci_low, result.ci_high, result.n, run.branch, run.disturbed,
       nullif(run.settings ->> 'environment', '') AS environment,
       run.trigger NOT IN ('confirmation', 'comparison') AND run.exclusion IS NULL AS is_point
FROM store.results AS result
JOIN store.series AS series USING (series_id)
JOIN store.runs AS run USING (run_id);
