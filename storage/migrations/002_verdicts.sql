-- Alerts gain their explanation and triage, and may belong to a benchmark instead of a series.

ALTER TABLE store.results ADD COLUMN cases JSON;

ALTER TABLE store.schedules ADD COLUMN since TIMESTAMP;

DROP VIEW main.alerts;

ALTER TABLE store.alerts RENAME TO first_alerts;

-- Improvements are here too, under a kind of their own.
CREATE TABLE store.alerts (
    alert_id     VARCHAR PRIMARY KEY,
    kind         VARCHAR NOT NULL,
    state        VARCHAR NOT NULL,
    benchmark    VARCHAR NOT NULL,
    started_at   TIMESTAMP NOT NULL,
    message      VARCHAR NOT NULL,
    series_id    VARCHAR,
    metric       VARCHAR,
    run_id       VARCHAR,
    value_before DOUBLE,
    value_after  DOUBLE,
    change_low   DOUBLE,
    change_high  DOUBLE,
    differences  JSON,
    note         VARCHAR,
    triaged_at   TIMESTAMP,
    notice_id    VARCHAR
);

INSERT INTO store.alerts BY NAME
SELECT alert.*, run.benchmark, run.started_at FROM store.first_alerts AS alert JOIN store.runs AS run USING (run_id);

DROP TABLE store.first_alerts;

-- The workloads with a verdict that another run could settle.
CREATE TABLE store.doubts (workload_id VARCHAR PRIMARY KEY);

-- A notice to one target. The target's address is never stored.
CREATE TABLE store.deliveries (
    notice_id    VARCHAR NOT NULL,
    target_id    VARCHAR NOT NULL,
    target       VARCHAR NOT NULL,
    title        VARCHAR NOT NULL,
    body         VARCHAR NOT NULL,
    page         VARCHAR NOT NULL,
    created_at   TIMESTAMP NOT NULL,
    next_try_at  TIMESTAMP,
    attempts     INTEGER NOT NULL,
    delivered_at TIMESTAMP,
    error        VARCHAR,
    PRIMARY KEY (notice_id, target_id)
);

CREATE OR REPLACE VIEW main.results AS
SELECT run.run_id, series.series_id, run.started_at, run.benchmark, run.suite,
       run.settings ->> 'model' AS model, run.settings ->> 'engine' AS engine, run.hardware,
       series.metric, series.params, result.value, series.unit, series.better,
       result.ci_low, result.ci_high, result.n, run.branch, run.disturbed,
       nullif(run.settings ->> 'environment', '') AS environment,
       run.trigger NOT IN ('confirmation', 'comparison') AS is_point
FROM store.results AS result
JOIN store.series AS series USING (series_id)
JOIN store.runs AS run USING (run_id);

CREATE VIEW store.changes AS
SELECT alert_id, series_id, benchmark, metric, kind, state, run_id, started_at, value_before, value_after,
       100 * (value_after - value_before) / abs(nullif(value_before, 0)) AS change_pct,
       message,
       100 * change_low / abs(nullif(value_before, 0)) AS change_pct_low,
       100 * change_high / abs(nullif(value_before, 0)) AS change_pct_high,
       differences, note, triaged_at
FROM store.alerts;

CREATE VIEW main.alerts AS FROM store.changes WHERE kind <> 'improvement';

CREATE VIEW main.improvements AS
SELECT * EXCLUDE (alert_id, kind, state, note, triaged_at) FROM store.changes WHERE kind = 'improvement';

CREATE VIEW main.deliveries AS
SELECT notice_id, target, title, body, created_at, attempts, delivered_at, next_try_at, error FROM store.deliveries;
