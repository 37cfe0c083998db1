-- Adds experiments and incidents, and splits a run's trigger into who asked for it and what it is for.
-- From this format on, secrets are stored as keyed hashes: storage/masking/upgrade.py masks the rows before this runs.

ALTER TABLE store.runs RENAME trigger TO origin;

ALTER TABLE store.runs ADD COLUMN purpose VARCHAR DEFAULT 'trend';

ALTER TABLE store.runs ADD COLUMN experiment_id VARCHAR;

-- The order of a history. storage/order.py explains the two, and fills them in after this file.
ALTER TABLE store.runs ADD COLUMN committed_at TIMESTAMP;

ALTER TABLE store.runs ADD COLUMN ordered_at TIMESTAMP;

ALTER TABLE store.jobs ADD COLUMN follows VARCHAR;

ALTER TABLE store.jobs ADD COLUMN prepare BOOLEAN DEFAULT true;

ALTER TABLE store.jobs ADD COLUMN keep_server BOOLEAN DEFAULT false;

-- Detection stores its findings only if the mark is still the one that it began with.
ALTER TABLE store.unjudged ADD COLUMN marked_at TIMESTAMP DEFAULT '1970-01-01';

ALTER TABLE store.unjudged ADD COLUMN error VARCHAR;

CREATE TABLE store.experiments (
    experiment_id      VARCHAR PRIMARY KEY,
    kind               VARCHAR NOT NULL,
    benchmark          VARCHAR NOT NULL,
    origin             VARCHAR NOT NULL,
    queued_at          TIMESTAMP NOT NULL,
    plan               JSON NOT NULL,
    variants           JSON NOT NULL,
    config_fingerprint VARCHAR NOT NULL,
    in_foreground      BOOLEAN NOT NULL,
    status             VARCHAR NOT NULL,
    finished_at        TIMESTAMP,
    verdict            VARCHAR,
    finding            JSON,
    error              VARCHAR,
    alert_ids          JSON NOT NULL
);

-- The benchmarks that were put on a schedule from a page or through the API. The config has the others.
CREATE TABLE store.saved_schedules (
    name     VARCHAR PRIMARY KEY,
    suite    VARCHAR NOT NULL,
    schedule VARCHAR NOT NULL,
    settings JSON NOT NULL,
    needs    JSON NOT NULL
);

UPDATE store.runs
SET purpose = CASE origin WHEN 'confirmation' THEN 'confirmation' WHEN 'comparison' THEN 'experiment' ELSE 'trend' END,
    origin = CASE origin WHEN 'comparison' THEN 'cli' ELSE 'rerun' END
WHERE origin IN ('repeat', 'confirmation', 'comparison');

-- A waiting re-run had the worker and the hardware to keep in its own row.
UPDATE store.jobs SET follows = run_id
WHERE run_id IN (SELECT run_id FROM store.runs WHERE origin = 'rerun' AND hardware_kind IS NOT NULL);

-- A re-run is to measure the same software, so it is prepared only if another environment may have replaced that.
UPDATE store.jobs SET prepare = false
WHERE run_id IN (
    SELECT run_id FROM store.runs AS own WHERE origin = 'rerun' AND NOT EXISTS (
        FROM store.runs AS other WHERE (other.settings ->> 'environment') NOT IN ('', own.settings ->> 'environment')
    )
);

UPDATE store.schedules SET since = last_slot WHERE since IS NULL;

-- The alerts of one change share an incident. Format 5 grouped them by their first run.
ALTER TABLE store.alerts ADD COLUMN incident_id VARCHAR;

ALTER TABLE store.alerts ADD COLUMN value_now DOUBLE;

ALTER TABLE store.alerts ADD COLUMN ended_at TIMESTAMP;

ALTER TABLE store.alerts ADD COLUMN raised_at TIMESTAMP;

ALTER TABLE store.alerts ADD COLUMN decided_run_id VARCHAR;

ALTER TABLE store.alerts ADD COLUMN decided_limit DOUBLE;

-- The commits that came with a change, and what experiments have found out about them.
ALTER TABLE store.alerts ADD COLUMN commits JSON;

ALTER TABLE store.alerts ADD COLUMN commit_count INTEGER;

ALTER TABLE store.alerts ADD COLUMN reproduced BOOLEAN;

ALTER TABLE store.alerts ADD COLUMN culprit JSON;

ALTER TABLE store.alerts ADD COLUMN cause VARCHAR;

ALTER TABLE store.alerts ADD COLUMN is_cause_news BOOLEAN;

ALTER TABLE store.deliveries ADD COLUMN diff_url VARCHAR;

-- The history of each incident.
CREATE TABLE store.decisions (
    incident_id VARCHAR NOT NULL,
    decided_at  TIMESTAMP NOT NULL,
    action      VARCHAR NOT NULL,
    note        VARCHAR,
    origin      VARCHAR,
    PRIMARY KEY (incident_id, decided_at)
);

UPDATE store.alerts SET incident_id = grouped.incident_id FROM (
    SELECT alert_id, min(alert_id) OVER (PARTITION BY coalesce(run_id, alert_id), kind = 'improvement') AS incident_id
    FROM store.alerts
) AS grouped WHERE alerts.alert_id = grouped.alert_id;

-- Format 5 kept only the last decision and note of each alert.
INSERT OR IGNORE INTO store.decisions
SELECT incident_id, max(triaged_at) AS decided_at,
       CASE state WHEN 'accepted' THEN 'accept' WHEN 'noise' THEN 'noise' WHEN 'acknowledged' THEN 'acknowledge'
                  ELSE 'note' END AS action, note, NULL AS origin
FROM store.alerts WHERE triaged_at IS NOT NULL GROUP BY ALL HAVING action <> 'note' OR note IS NOT NULL;

-- Detection finds when each alert ended, and its size today. Nobody is notified of what it finds.
INSERT OR IGNORE INTO store.unjudged (workload_id, is_news)
SELECT DISTINCT workload_id, false FROM store.runs SEMI JOIN store.alerts USING (run_id) WHERE workload_id IS NOT NULL;
