-- Tables live in the schema `store` and may change. The views in `main` are the stable interface.
-- Every time is UTC.

CREATE TABLE store.runs (
    run_id      VARCHAR PRIMARY KEY,
    benchmark   VARCHAR NOT NULL,
    suite       VARCHAR NOT NULL,
    trigger     VARCHAR NOT NULL,
    settings    JSON NOT NULL,
    queued_at   TIMESTAMP NOT NULL,
    status      VARCHAR NOT NULL,
    labels      JSON NOT NULL,
    commit      VARCHAR,
    branch      VARCHAR NOT NULL,
    started_at  TIMESTAMP,
    finished_at TIMESTAMP,
    worker      VARCHAR,
    hardware    VARCHAR,
    workload_id VARCHAR,
    identity    JSON NOT NULL,
    facts       JSON NOT NULL,
    warnings    JSON NOT NULL,
    disturbed   BOOLEAN NOT NULL,
    error       VARCHAR
);

-- What each queued or running run is to do.
CREATE TABLE store.jobs (run_id VARCHAR PRIMARY KEY, job VARCHAR NOT NULL);

CREATE TABLE store.schedules (benchmark VARCHAR PRIMARY KEY, rule VARCHAR NOT NULL, last_slot TIMESTAMP NOT NULL);

CREATE TABLE store.series (
    series_id   VARCHAR PRIMARY KEY,
    workload_id VARCHAR NOT NULL,
    metric      VARCHAR NOT NULL,
    params      JSON NOT NULL,
    unit        VARCHAR NOT NULL,
    better      VARCHAR
);

CREATE TABLE store.results (
    run_id    VARCHAR NOT NULL,
    position  INTEGER NOT NULL,
    series_id VARCHAR NOT NULL,
    value     DOUBLE,
    ci_low    DOUBLE,
    ci_high   DOUBLE,
    n         INTEGER NOT NULL
);

CREATE TABLE store.checks (
    run_id   VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    name     VARCHAR NOT NULL,
    passed   BOOLEAN NOT NULL,
    message  VARCHAR NOT NULL,
    params   JSON NOT NULL
);

CREATE TABLE store.samples (
    run_id   VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    case_id  VARCHAR NOT NULL,
    arm      VARCHAR NOT NULL,
    metric   VARCHAR NOT NULL,
    value    DOUBLE,
    params   JSON NOT NULL
);

CREATE TABLE store.details (
    run_id   VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    case_id  VARCHAR NOT NULL,
    arm      VARCHAR NOT NULL,
    kind     VARCHAR NOT NULL,
    data     JSON NOT NULL,
    params   JSON NOT NULL
);

CREATE TABLE store.alerts (
    alert_id     VARCHAR PRIMARY KEY,
    series_id    VARCHAR NOT NULL,
    metric       VARCHAR NOT NULL,
    kind         VARCHAR NOT NULL,
    state        VARCHAR NOT NULL,
    run_id       VARCHAR NOT NULL,
    value_before DOUBLE,
    value_after  DOUBLE,
    message      VARCHAR NOT NULL
);

CREATE VIEW main.runs AS
SELECT run_id, benchmark, suite, status, trigger, worker, hardware, queued_at, started_at, finished_at,
       settings, labels, facts, error, commit, branch, warnings, disturbed
FROM store.runs;

CREATE VIEW main.results AS
SELECT run.run_id, series.series_id, run.started_at, run.benchmark, run.suite,
       run.settings ->> 'model' AS model, run.settings ->> 'engine' AS engine, run.hardware,
       series.metric, series.params, result.value, series.unit, series.better,
       result.ci_low, result.ci_high, result.n, run.branch, run.disturbed
FROM store.results AS result
JOIN store.series AS series USING (series_id)
JOIN store.runs AS run USING (run_id);

CREATE VIEW main.samples AS SELECT run_id, case_id, arm, params, metric, value FROM store.samples;

CREATE VIEW main.details AS SELECT run_id, case_id, arm, params, kind, data FROM store.details;

CREATE VIEW main.checks AS SELECT run_id, name, params, passed, message FROM store.checks;

CREATE VIEW main.alerts AS
SELECT alert.alert_id, alert.series_id, run.benchmark, alert.metric, alert.kind, alert.state, alert.run_id,
       run.started_at, alert.value_before, alert.value_after,
       100 * (alert.value_after - alert.value_before) / abs(nullif(alert.value_before, 0)) AS change_pct,
       alert.message
FROM store.alerts AS alert
JOIN store.runs AS run USING (run_id);
