-- The views that users query, which are a stable interface. They are made anew with the last of any migrations.

CREATE OR REPLACE VIEW main.runs AS
SELECT run_id, benchmark, suite, status,
       CASE WHEN purpose = 'experiment' THEN coalesce(kind, 'comparison') WHEN purpose = 'confirmation' THEN purpose
            WHEN origin = 'rerun' THEN 'repeat' ELSE origin END AS trigger,
       worker, hardware, queued_at, started_at, finished_at, settings, labels, facts, error, commit, branch, warnings,
       disturbed, exclusion, needs, attempt, retried_as, source, pruned, experiment_id,
       committed_at, coalesce(ordered_at, started_at) AS ordered_at
FROM store.runs LEFT JOIN (SELECT experiment_id, kind FROM store.experiments) USING (experiment_id);

CREATE OR REPLACE VIEW main.results AS
SELECT run.run_id, series.series_id, run.started_at, run.benchmark, run.suite,
       run.settings ->> 'model' AS model, run.settings ->> 'engine' AS engine, run.hardware,
       series.metric, series.params, result.value, series.unit, series.better,
       result.ci_low, result.ci_high, result.n, run.branch, run.disturbed,
       nullif(run.settings ->> 'environment', '') AS environment,
       run.purpose = 'trend' AND run.exclusion IS NULL AS is_point,
       run.commit, coalesce(run.ordered_at, run.started_at) AS ordered_at
FROM store.results AS result
JOIN store.series AS series USING (series_id)
JOIN store.runs AS run USING (run_id);

CREATE OR REPLACE VIEW main.samples AS SELECT run_id, case_id, arm, params, metric, value FROM store.samples;

CREATE OR REPLACE VIEW main.details AS SELECT run_id, case_id, arm, params, kind, data FROM store.details;

CREATE OR REPLACE VIEW main.checks AS SELECT run_id, name, params, passed, message FROM store.checks;

CREATE OR REPLACE VIEW store.changes AS
SELECT alert_id, series_id, benchmark, metric, kind, state, run_id, started_at, value_before, value_after,
       100 * (value_after - value_before) / abs(nullif(value_before, 0)) AS change_pct,
       message,
       100 * change_low / abs(nullif(value_before, 0)) AS change_pct_low,
       100 * change_high / abs(nullif(value_before, 0)) AS change_pct_high,
       differences, note, triaged_at, incident_id, ended_at, value_now,
       100 * (value_now - value_before) / abs(nullif(value_before, 0)) AS change_now_pct,
       commits, culprit ->> 'hash' AS culprit, cause
FROM store.alerts;

CREATE OR REPLACE VIEW main.alerts AS FROM store.changes WHERE kind <> 'improvement';

CREATE OR REPLACE VIEW main.improvements AS
SELECT * EXCLUDE (alert_id, kind, state, note, triaged_at, incident_id, ended_at, value_now, change_now_pct,
                  culprit, cause)
FROM store.changes WHERE kind = 'improvement';

CREATE OR REPLACE VIEW main.incidents AS
SELECT incident_id, arg_min(benchmark, rank) AS benchmark, arg_min(state, rank) AS state,
       first(run_id ORDER BY started_at, run_id) AS run_id, min(started_at) AS started_at,
       CASE WHEN count(ended_at) = count(*) THEN max(ended_at) END AS ended_at,
       arg_min_null(change_pct, rank) AS change_pct, arg_min(message, rank) AS message, count(*) AS alerts,
       max(triaged_at) AS triaged_at, arg_min(culprit, rank) AS culprit, arg_min(cause, rank) AS cause
FROM (
    SELECT *, row_number() OVER (
        PARTITION BY incident_id
        ORDER BY list_position(['confirmed', 'suspected', 'acknowledged', 'accepted', 'noise', 'recovered'], state),
                 coalesce(abs(change_pct), 0) DESC, alert_id
    ) AS rank
    FROM main.alerts QUALIFY state <> 'dismissed' OR bool_and(state = 'dismissed') OVER (PARTITION BY incident_id)
) GROUP BY incident_id;

CREATE OR REPLACE VIEW main.decisions AS SELECT incident_id, decided_at, action, note, origin FROM store.decisions;

CREATE OR REPLACE VIEW main.experiments AS
SELECT experiment_id, kind, benchmark, status, origin, queued_at, finished_at, verdict, finding, error, alert_ids
FROM store.experiments;

CREATE OR REPLACE VIEW main.deliveries AS
SELECT notice_id, target, title, body, created_at, attempts, delivered_at, next_try_at, error FROM store.deliveries;

CREATE OR REPLACE VIEW main.imports AS SELECT * EXCLUDE (checksum) FROM store.imports;

COMMENT ON VIEW main.runs IS 'A run, whatever became of it.';
COMMENT ON COLUMN main.runs.run_id IS 'Its id, which starts with a UTC time.';
COMMENT ON COLUMN main.runs.benchmark IS 'The benchmark''s name. An ad-hoc run of a suite has the suite''s.';
COMMENT ON COLUMN main.runs.suite IS 'The kind of measurement. `imported` for a plain CSV file.';
COMMENT ON COLUMN main.runs.status IS '`queued`, `running`, `succeeded`, `failed`, `cancelled` or `lost`.';
COMMENT ON COLUMN main.runs.trigger IS '`schedule`, `starter`, `cli`, `dashboard`, `api`, `import`, `repeat` (of a disturbed run), or the `kind` of its experiment.';
COMMENT ON COLUMN main.runs.worker IS 'The machine that took it.';
COMMENT ON COLUMN main.runs.hardware IS 'What the model ran on.';
COMMENT ON COLUMN main.runs.queued_at IS 'When it was asked for.';
COMMENT ON COLUMN main.runs.started_at IS 'When it began.';
COMMENT ON COLUMN main.runs.finished_at IS 'When it ended.';
COMMENT ON COLUMN main.runs.settings IS 'Every setting, with `auto` resolved and secrets masked.';
COMMENT ON COLUMN main.runs.labels IS 'The labels that it was given.';
COMMENT ON COLUMN main.runs.facts IS 'Versions and whatever else may explain a change, with secrets masked.';
COMMENT ON COLUMN main.runs.error IS 'Why it did not succeed.';
COMMENT ON COLUMN main.runs.commit IS 'The commit under test.';
COMMENT ON COLUMN main.runs.branch IS 'Its branch. Only `main` raises alerts.';
COMMENT ON COLUMN main.runs.warnings IS 'A list of texts.';
COMMENT ON COLUMN main.runs.disturbed IS 'Other programs slowed it, so its timings decide nothing.';
COMMENT ON COLUMN main.runs.exclusion IS 'Why someone took it off the trends.';
COMMENT ON COLUMN main.runs.needs IS 'What it asked of a worker.';
COMMENT ON COLUMN main.runs.attempt IS '1, or more after lost runs.';
COMMENT ON COLUMN main.runs.retried_as IS 'The run that took its place when it was lost.';
COMMENT ON COLUMN main.runs.source IS 'The name of the file that it was imported from.';
COMMENT ON COLUMN main.runs.pruned IS 'Its samples, details and log have been removed.';
COMMENT ON COLUMN main.runs.experiment_id IS 'The experiment that made it, if any.';
COMMENT ON COLUMN main.runs.committed_at IS 'The age of its code, from the checkout or the imported file.';
COMMENT ON COLUMN main.runs.ordered_at IS 'The age of its code where that is known, else its start. `ORDER BY ordered_at, started_at` is the order of a trend.';

COMMENT ON VIEW main.results IS 'A metric of a run that succeeded, at one point of its parameters.';
COMMENT ON COLUMN main.results.run_id IS 'The run''s id.';
COMMENT ON COLUMN main.results.series_id IS 'Only results with the same one can be compared over time.';
COMMENT ON COLUMN main.results.started_at IS 'When the run began.';
COMMENT ON COLUMN main.results.benchmark IS 'The run''s benchmark.';
COMMENT ON COLUMN main.results.suite IS 'The run''s suite.';
COMMENT ON COLUMN main.results.model IS 'The model''s name.';
COMMENT ON COLUMN main.results.engine IS 'What ran the model.';
COMMENT ON COLUMN main.results.hardware IS 'What it ran on.';
COMMENT ON COLUMN main.results.metric IS 'The metric''s name.';
COMMENT ON COLUMN main.results.params IS 'The point of the sweep, such as its `concurrency`.';
COMMENT ON COLUMN main.results.value IS 'In the unit. A share is from 0 to 1.';
COMMENT ON COLUMN main.results.unit IS 'The value''s unit.';
COMMENT ON COLUMN main.results.better IS '`higher` or `lower`, if either is.';
COMMENT ON COLUMN main.results.ci_low IS 'The lower end of the 95% interval within the run.';
COMMENT ON COLUMN main.results.ci_high IS 'Its upper end.';
COMMENT ON COLUMN main.results.n IS 'How many samples are behind the value.';
COMMENT ON COLUMN main.results.branch IS 'The run''s branch.';
COMMENT ON COLUMN main.results.disturbed IS 'Other programs slowed the run.';
COMMENT ON COLUMN main.results.environment IS 'The declared environment, if any.';
COMMENT ON COLUMN main.results.is_point IS 'It counts in its trend: the run is no confirmation, no comparison, and not excluded.';
COMMENT ON COLUMN main.results.commit IS 'The commit under test.';
COMMENT ON COLUMN main.results.ordered_at IS 'The age of the code where that is known, else the run''s start. `ORDER BY ordered_at, started_at` is the order of a trend.';

COMMENT ON VIEW main.samples IS 'A raw number.';
COMMENT ON COLUMN main.samples.run_id IS 'The run''s id.';
COMMENT ON COLUMN main.samples.case_id IS 'The input that it belongs to.';
COMMENT ON COLUMN main.samples.arm IS 'The alternative that gave it.';
COMMENT ON COLUMN main.samples.params IS 'The point of the sweep.';
COMMENT ON COLUMN main.samples.metric IS 'What it measures.';
COMMENT ON COLUMN main.samples.value IS 'The number.';

COMMENT ON VIEW main.details IS 'A record about a case, such as an output.';
COMMENT ON COLUMN main.details.run_id IS 'The run''s id.';
COMMENT ON COLUMN main.details.case_id IS 'The input that it is about.';
COMMENT ON COLUMN main.details.arm IS 'The alternative that gave it.';
COMMENT ON COLUMN main.details.params IS 'The point of the sweep.';
COMMENT ON COLUMN main.details.kind IS 'What it is. Each suite has its own kinds.';
COMMENT ON COLUMN main.details.data IS 'The record.';

COMMENT ON VIEW main.checks IS 'A pass or fail that a run gave itself.';
COMMENT ON COLUMN main.checks.run_id IS 'The run''s id.';
COMMENT ON COLUMN main.checks.name IS 'The check''s name, often a metric''s.';
COMMENT ON COLUMN main.checks.params IS 'The point of the sweep.';
COMMENT ON COLUMN main.checks.passed IS 'Whether it passed.';
COMMENT ON COLUMN main.checks.message IS 'What was checked and found.';

COMMENT ON VIEW main.alerts IS 'A change for the worse, a failed check, or a schedule without results.';
COMMENT ON COLUMN main.alerts.alert_id IS 'Its id.';
COMMENT ON COLUMN main.alerts.series_id IS 'The series that changed. None for `stale`.';
COMMENT ON COLUMN main.alerts.benchmark IS 'The benchmark''s name.';
COMMENT ON COLUMN main.alerts.metric IS 'The metric or the check.';
COMMENT ON COLUMN main.alerts.kind IS '`regression`, `drift`, `check` or `stale`.';
COMMENT ON COLUMN main.alerts.state IS 'Open: `suspected`, `confirmed`, `acknowledged`. Closed: `accepted`, `noise`, `dismissed`, `recovered`.';
COMMENT ON COLUMN main.alerts.run_id IS 'The first run that shows it.';
COMMENT ON COLUMN main.alerts.started_at IS 'When that run began.';
COMMENT ON COLUMN main.alerts.value_before IS 'The level before.';
COMMENT ON COLUMN main.alerts.value_after IS 'The level after. After a partial recovery, today''s level.';
COMMENT ON COLUMN main.alerts.change_pct IS 'What is left of the change, in percent. None from a level of 0.';
COMMENT ON COLUMN main.alerts.message IS 'The change in words.';
COMMENT ON COLUMN main.alerts.change_pct_low IS 'The lower end of the change''s 95% interval. None after a partial recovery.';
COMMENT ON COLUMN main.alerts.change_pct_high IS 'Its upper end.';
COMMENT ON COLUMN main.alerts.differences IS 'Each fact that changed with it, as its values before and after.';
COMMENT ON COLUMN main.alerts.note IS 'The last note on its incident. `decisions` has them all.';
COMMENT ON COLUMN main.alerts.triaged_at IS 'When it was last decided about.';
COMMENT ON COLUMN main.alerts.incident_id IS 'The same for all alerts of one change.';
COMMENT ON COLUMN main.alerts.ended_at IS 'The start of the first run in which it was over.';
COMMENT ON COLUMN main.alerts.value_now IS 'The series'' level today, with any later steps. None once it has ended.';
COMMENT ON COLUMN main.alerts.change_now_pct IS 'The change from `value_before` to that level, in percent.';
COMMENT ON COLUMN main.alerts.commits IS 'The commits that came with it, newest first: at most 100, each with `hash`, `subject`, `author` and `url`.';
COMMENT ON COLUMN main.alerts.culprit IS 'The commit that a bisection has named.';
COMMENT ON COLUMN main.alerts.cause IS 'What measuring its commits has shown, in words.';

COMMENT ON VIEW main.incidents IS 'One change for the worse, however many alerts show it. Its main alert is the most pressing, then the largest.';
COMMENT ON COLUMN main.incidents.incident_id IS 'Its id.';
COMMENT ON COLUMN main.incidents.benchmark IS 'The benchmark''s name.';
COMMENT ON COLUMN main.incidents.state IS 'The state of its main alert.';
COMMENT ON COLUMN main.incidents.run_id IS 'The first run that shows it.';
COMMENT ON COLUMN main.incidents.started_at IS 'When that run began.';
COMMENT ON COLUMN main.incidents.ended_at IS 'When the last of its alerts was over.';
COMMENT ON COLUMN main.incidents.change_pct IS 'The size of its main alert, in percent.';
COMMENT ON COLUMN main.incidents.message IS 'Its main alert in words.';
COMMENT ON COLUMN main.incidents.alerts IS 'How many alerts it has. Dismissed ones count only if all are.';
COMMENT ON COLUMN main.incidents.triaged_at IS 'When it was last decided about.';
COMMENT ON COLUMN main.incidents.culprit IS 'The commit that a bisection has named.';
COMMENT ON COLUMN main.incidents.cause IS 'What measuring its commits has shown, in words.';

COMMENT ON VIEW main.decisions IS 'An entry in the history of an incident.';
COMMENT ON COLUMN main.decisions.incident_id IS 'The incident''s id.';
COMMENT ON COLUMN main.decisions.decided_at IS 'When it was made.';
COMMENT ON COLUMN main.decisions.action IS '`acknowledge`, `accept`, `noise`, `reopen`, or `note` for a note alone.';
COMMENT ON COLUMN main.decisions.note IS 'What was written with it.';
COMMENT ON COLUMN main.decisions.origin IS '`dashboard`, `api`, `cli` (also Python), or `detection`, which reopens an incident that lasts or grows.';

COMMENT ON VIEW main.improvements IS 'A confirmed change for the better.';
COMMENT ON COLUMN main.improvements.series_id IS 'The series that changed.';
COMMENT ON COLUMN main.improvements.benchmark IS 'The benchmark''s name.';
COMMENT ON COLUMN main.improvements.metric IS 'The metric''s name.';
COMMENT ON COLUMN main.improvements.run_id IS 'The first run that shows it.';
COMMENT ON COLUMN main.improvements.started_at IS 'When that run began.';
COMMENT ON COLUMN main.improvements.value_before IS 'The level before.';
COMMENT ON COLUMN main.improvements.value_after IS 'The level after.';
COMMENT ON COLUMN main.improvements.change_pct IS 'The change in percent. None from a level of 0.';
COMMENT ON COLUMN main.improvements.message IS 'The change in words.';
COMMENT ON COLUMN main.improvements.change_pct_low IS 'The lower end of the change''s 95% interval.';
COMMENT ON COLUMN main.improvements.change_pct_high IS 'Its upper end.';
COMMENT ON COLUMN main.improvements.differences IS 'Each fact that changed with it, as its values before and after.';
COMMENT ON COLUMN main.improvements.commits IS 'The commits that came with it, as in `alerts`.';

COMMENT ON VIEW main.experiments IS 'A loop over runs that ends in a finding. `runs.experiment_id` names its runs.';
COMMENT ON COLUMN main.experiments.experiment_id IS 'Its id, which starts with a UTC time.';
COMMENT ON COLUMN main.experiments.kind IS '`comparison`, `confirmation`, `bisection` or `choice`.';
COMMENT ON COLUMN main.experiments.benchmark IS 'The benchmark or the suite that it measures.';
COMMENT ON COLUMN main.experiments.status IS '`running` (also while it waits), `succeeded` (whatever its verdict), `failed`, `cancelled` or `lost`.';
COMMENT ON COLUMN main.experiments.origin IS 'Who started it: `cli`, `api` or `dashboard`; or `rerun`, for the service itself.';
COMMENT ON COLUMN main.experiments.queued_at IS 'When it was started.';
COMMENT ON COLUMN main.experiments.finished_at IS 'When it ended.';
COMMENT ON COLUMN main.experiments.verdict IS 'Its finding in a word or two.';
COMMENT ON COLUMN main.experiments.finding IS 'All that it found. That is what its command prints with `--json`.';
COMMENT ON COLUMN main.experiments.error IS 'Why it did not succeed.';
COMMENT ON COLUMN main.experiments.alert_ids IS 'The alerts that it is to confirm or explain.';

COMMENT ON VIEW main.deliveries IS 'A notice to one target.';
COMMENT ON COLUMN main.deliveries.notice_id IS 'The same for each target of one notice.';
COMMENT ON COLUMN main.deliveries.target IS 'The target, without its secrets.';
COMMENT ON COLUMN main.deliveries.title IS 'The notice''s title.';
COMMENT ON COLUMN main.deliveries.body IS 'Its text.';
COMMENT ON COLUMN main.deliveries.created_at IS 'When it was written.';
COMMENT ON COLUMN main.deliveries.attempts IS 'How often it has been tried.';
COMMENT ON COLUMN main.deliveries.delivered_at IS 'When it arrived.';
COMMENT ON COLUMN main.deliveries.next_try_at IS 'None once it has arrived or been given up.';
COMMENT ON COLUMN main.deliveries.error IS 'Why the last try failed.';

COMMENT ON VIEW main.imports IS 'A file that added something to the history.';
COMMENT ON COLUMN main.imports.import_id IS 'The same for all files of one command. `inferwatch import --remove` takes it.';
COMMENT ON COLUMN main.imports.imported_at IS 'When it was imported.';
COMMENT ON COLUMN main.imports.file IS 'Its path.';
COMMENT ON COLUMN main.imports.format IS 'What it was recognised as.';
COMMENT ON COLUMN main.imports.runs IS 'How many runs it added.';
COMMENT ON COLUMN main.imports.results IS 'How many results it added.';
