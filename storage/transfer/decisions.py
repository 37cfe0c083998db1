"""Merges an export's incidents, and what people decided about incidents and runs that are stored already."""

from typing import get_args

from storage.database import Database
from storage.records import Action, AlertKind, AlertState
from storage.transfer.arriving import as_rows_of, count

TOLD = "import"  # as an alert's notice_id: nobody is to be notified of it
_SAME_ALERT = "old.series_id = new.series_id AND old.run_id = new.run_id AND old.kind = new.kind"


def add_incidents(db: Database) -> int:
    """Adds the alerts of new runs, and merges the histories. Returns how many entries stored incidents gain.

    Of two decisions about a change, the later holds, even if the other data directory gave it other ids.
    """
    # Format 5 has no incidents. Its alerts are grouped by run, as they are when such a database is opened.
    db.execute(f"""
        CREATE TEMP TABLE brought AS SELECT * REPLACE (
            coalesce(notice_id, CASE WHEN state <> 'suspected' THEN '{TOLD}' END) AS notice_id,
            CASE WHEN is_cause_news IS NOT NULL THEN false END AS is_cause_news,
            coalesce(incident_id, min(alert_id) OVER (PARTITION BY coalesce(run_id, alert_id), kind = 'improvement'))
            AS incident_id
        ), incident_id IS NULL AS is_format_5
        FROM ({as_rows_of(db, "alerts", "record = 'alert'")})
        WHERE kind IN {get_args(AlertKind)} AND state IN {get_args(AlertState)}
          AND (run_id IS NULL OR run_id IN (SELECT run_id FROM touched));
        CREATE TEMP TABLE known AS SELECT new.incident_id, min(old.incident_id) AS stored_id FROM (
            SELECT new.incident_id, old.alert_id FROM brought AS new JOIN store.alerts AS old USING (alert_id)
            UNION SELECT new.incident_id, old.alert_id FROM brought AS new JOIN store.alerts AS old ON {_SAME_ALERT}
        ) AS new JOIN store.alerts AS old USING (alert_id) GROUP BY ALL
    """)
    added = _add_histories(db)
    _add_alerts(db)
    db.execute("""
        UPDATE store.alerts SET note = last.note FROM (
            SELECT incident_id, arg_max(note, decided_at) AS note
            FROM store.decisions SEMI JOIN (FROM entries WHERE incident_id IN (SELECT stored_id FROM known))
            USING (incident_id) WHERE note IS NOT NULL AND origin IS DISTINCT FROM 'detection' GROUP BY ALL
        ) AS last WHERE alerts.incident_id = last.incident_id AND state <> 'dismissed';
        DROP TABLE brought; DROP TABLE known; DROP TABLE entries
    """)
    return added


def _add_histories(db: Database) -> int:
    db.execute(f"""
        CREATE TEMP TABLE entries AS FROM (
            SELECT own.* REPLACE (coalesce(stored_id, incident_id) AS incident_id) FROM (
                FROM ({as_rows_of(db, "decisions", "record = 'decision'")}) SEMI JOIN brought USING (incident_id)
                UNION ALL BY NAME
                SELECT incident_id, max(triaged_at) AS decided_at, note,
                       CASE state WHEN 'accepted' THEN 'accept' WHEN 'noise' THEN 'noise'
                                  WHEN 'acknowledged' THEN 'acknowledge' ELSE 'note' END AS action
                FROM brought WHERE is_format_5 AND triaged_at IS NOT NULL
                GROUP BY ALL HAVING action <> 'note' OR note IS NOT NULL
            ) AS own LEFT JOIN known USING (incident_id) WHERE action IN {get_args(Action)}
        ) ANTI JOIN store.decisions USING (incident_id, decided_at);
        INSERT OR IGNORE INTO store.decisions BY NAME FROM entries
    """)
    return count(db, "entries WHERE incident_id IN (SELECT stored_id FROM known)")


def _add_alerts(db: Database) -> None:
    own = """
        SELECT brought.* EXCLUDE (is_format_5) REPLACE (coalesce(stored_id, incident_id) AS incident_id)
        FROM brought LEFT JOIN known USING (incident_id)
    """
    later = "EXISTS (FROM store.alerts AS old WHERE old.triaged_at >= new.triaged_at AND"
    db.execute(f"""
        INSERT OR IGNORE INTO store.alerts BY NAME FROM ({own})
        WHERE run_id IS NULL OR run_id IN (SELECT run_id FROM touched WHERE is_new);
        CREATE TEMP TABLE decided AS FROM ({own}) AS new
        WHERE triaged_at IS NOT NULL AND NOT {later} old.alert_id = new.alert_id) AND NOT {later} {_SAME_ALERT});
        DELETE FROM store.alerts AS old USING decided AS new WHERE old.alert_id <> new.alert_id AND {_SAME_ALERT};
        INSERT OR REPLACE INTO store.alerts BY NAME FROM decided;
        INSERT OR REPLACE INTO store.unjudged
        SELECT DISTINCT workload_id, false, now(), NULL FROM touched SEMI JOIN decided USING (run_id)
        WHERE workload_id IS NOT NULL;
        DROP TABLE decided
    """)


def add_exclusions(db: Database) -> tuple[int, int]:
    """Returns how many runs it excludes, and how many stay excluded although the export counts them.

    An exclusion has no date, so an import never lifts one.
    """
    db.execute("""
        CREATE TEMP TABLE differing AS SELECT run_id, workload_id, data ->> 'exclusion' AS reason
        FROM arriving JOIN store.runs USING (run_id)
        WHERE record = 'run' AND workload_id IS NOT NULL AND (reason IS NULL) <> (exclusion IS NULL);
        UPDATE store.runs SET exclusion = reason FROM differing
        WHERE runs.run_id = differing.run_id AND reason IS NOT NULL;
        INSERT OR REPLACE INTO store.unjudged SELECT DISTINCT workload_id, false, now(), NULL FROM differing
        WHERE reason IS NOT NULL
    """)
    counts = count(db, "differing WHERE reason IS NOT NULL"), count(db, "differing WHERE reason IS NULL")
    db.execute("DROP TABLE differing")
    return counts
