-- Runs go to workers on other machines, and a lost one is tried again.

ALTER TABLE store.runs ADD COLUMN needs JSON DEFAULT '{}';

ALTER TABLE store.runs ADD COLUMN hardware_kind VARCHAR;

ALTER TABLE store.runs ADD COLUMN attempt INTEGER DEFAULT 1;

ALTER TABLE store.runs ADD COLUMN retried_as VARCHAR;

-- Set while the run is being stopped, so that a restart does not try it again.
ALTER TABLE store.jobs ADD COLUMN cancelled BOOLEAN DEFAULT false;

-- Those that have joined from other machines.
CREATE TABLE store.workers (name VARCHAR PRIMARY KEY, offer JSON NOT NULL, seen_at TIMESTAMP NOT NULL);

CREATE OR REPLACE VIEW main.runs AS
SELECT run_id, benchmark, suite, status, trigger, worker, hardware, queued_at, started_at, finished_at,
       settings, labels, facts, error, commit, branch, warnings, disturbed, exclusion, needs, attempt, retried_as
FROM store.runs;
