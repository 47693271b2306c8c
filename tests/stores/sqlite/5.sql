BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO "_sqlx_migrations" VALUES(1,'initial','2026-02-28 11:47:31',1,X'E3CAE04F455AB5DD5C915371421AD85C4F91F0BC718C69E73FB61ED78AF87E86F2394364A6D8DDDA4D16753CF6293B1E',7411379);
INSERT INTO "_sqlx_migrations" VALUES(2,'tasks','2026-02-28 11:47:31',1,X'418A81EA0B2C3B6A884E429BC729C41B1E66A04158941424C2EC88DCF6A911652ADB5A9120AC508DD3C6A99D2DCE372F',2940096);
INSERT INTO "_sqlx_migrations" VALUES(3,'defaults','2026-12-29 22:40:00',1,X'367286036767833A7F2D4F0FEC3B48644A7FB047C9404EC5F2EAE107B5E8E3421395551717A1AB06924E72ECC668D2C0',1);
CREATE TABLE actions (
    at       BIGINT NOT NULL,
    verb     TEXT NOT NULL,
    incident BIGINT,
    target   TEXT NOT NULL,
    note     TEXT
);
INSERT INTO "actions" VALUES(1772279253434,'ack',1,'incident 1','looking');
INSERT INTO "actions" VALUES(1772279253458,'silence',NULL,'silence 1: cron/b for 1h',NULL);
CREATE TABLE alerts (
    id         INTEGER PRIMARY KEY,
    incident   BIGINT NOT NULL,
    job        TEXT NOT NULL,
    event      TEXT NOT NULL,
    level      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    body       TEXT NOT NULL
);
INSERT INTO "alerts" VALUES(1,1,'cron','opened','P3',1772279251479,'{"id":"cc8d1ae8dbad4a439191a853a21c5695","incident":"1","event":"opened","level":"P3","job":"cron","kind":"staleness","subject":"a","verdict":"fail","reason":"stale","summary":"a has not succeeded for 58d 11h (expected every 1h)","details":{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"},"labels":{},"since":"2026-02-28T11:47:31Z","at":"2026-02-28T11:47:31Z","url":null,"description":null,"runbook":null,"timezone":"UTC"}');
INSERT INTO "alerts" VALUES(2,2,'tasks.publish','opened','P2',1772279253537,'{"id":"666f60f2ef0f4e3db6a6fa32eb7a5e13","incident":"2","event":"opened","level":"P2","job":"tasks.publish","kind":"task","subject":"open","verdict":"fail","reason":"outcome_unknown","summary":"publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`","details":{"run":"r_19ca4134a0ee6aea1ead0e1","key":"open","attempt":1,"state":"needs_human","verified":false,"params":{},"exit_code":1,"checks":[]},"labels":{},"since":"2026-02-28T11:47:33Z","at":"2026-02-28T11:47:33Z","url":null,"description":null,"runbook":null,"timezone":"UTC"}');
CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO "counters" VALUES('alert',2);
INSERT INTO "counters" VALUES('incident',2);
INSERT INTO "counters" VALUES('silence',1);
CREATE TABLE deliveries (
    alert      BIGINT NOT NULL,
    sink       TEXT NOT NULL,
    is_first   BIGINT NOT NULL,
    not_before BIGINT NOT NULL,
    state      TEXT NOT NULL DEFAULT 'pending',
    message    TEXT,
    message_at BIGINT,
    done_at    BIGINT,
    error      TEXT,
    PRIMARY KEY (alert, sink)
) WITHOUT ROWID;
INSERT INTO "deliveries" VALUES(1,'hook',1,0,'pending',NULL,NULL,NULL,NULL);
INSERT INTO "deliveries" VALUES(2,'hook',1,0,'pending',NULL,NULL,NULL,NULL);
CREATE TABLE evidence_files (
    run    TEXT NOT NULL,
    step   TEXT NOT NULL,
    base64 TEXT NOT NULL,
    PRIMARY KEY (run, step)
);
CREATE TABLE incidents (
    id       INTEGER PRIMARY KEY,
    job      TEXT NOT NULL,
    subject  TEXT,
    level    TEXT NOT NULL,
    verdict  TEXT NOT NULL,
    reason   TEXT NOT NULL,
    summary  TEXT NOT NULL,
    details  TEXT NOT NULL,
    since    BIGINT NOT NULL,
    told     BIGINT NOT NULL,
    acked    BIGINT NOT NULL,
    flapping BIGINT NOT NULL,
    ended_at BIGINT,
    ended_as TEXT
);
INSERT INTO "incidents" VALUES(1,'cron','a','P3','fail','stale','a has not succeeded for 58d 11h (expected every 1h)','{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}',1772279251479,1,1,0,NULL,NULL);
INSERT INTO "incidents" VALUES(2,'tasks.publish','open','P2','fail','outcome_unknown','publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`','{"run":"r_19ca4134a0ee6aea1ead0e1","key":"open","attempt":1,"state":"needs_human","verified":false,"params":{},"exit_code":1,"checks":[]}',1772279253537,1,0,0,NULL,NULL);
CREATE TABLE jobs (
    name        TEXT PRIMARY KEY,
    kind        TEXT NOT NULL,
    labels      TEXT NOT NULL,
    fingerprint BIGINT NOT NULL,
    runs        BIGINT NOT NULL,
    last_run    BIGINT,
    next_run    BIGINT,
    lag         BIGINT NOT NULL,
    pass        BIGINT NOT NULL,
    fail        BIGINT NOT NULL,
    unknown     BIGINT NOT NULL
, reports BIGINT NOT NULL DEFAULT 0, retry_at BIGINT) WITHOUT ROWID;
INSERT INTO "jobs" VALUES('cron','staleness','{}',1737630638611379448,3,1772279253472,1772279254471,1,0,1,0,0,NULL);
INSERT INTO "jobs" VALUES('roundsman','self','{}',0,0,NULL,NULL,0,0,0,0,0,NULL);
INSERT INTO "jobs" VALUES('tasks.publish','task','{}',0,2,1772279253537,NULL,0,1,1,0,0,NULL);
CREATE TABLE leases (
    name       TEXT PRIMARY KEY,
    owner      TEXT NOT NULL,
    epoch      BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
) WITHOUT ROWID;
CREATE TABLE reports (
    job    TEXT NOT NULL,
    slot   BIGINT NOT NULL,
    number BIGINT NOT NULL,
    body   TEXT NOT NULL,
    PRIMARY KEY (job, slot)
);
CREATE TABLE runs (
    job        TEXT NOT NULL,
    slot       BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    took       BIGINT NOT NULL,
    pass       BIGINT NOT NULL,
    fail       BIGINT NOT NULL,
    unknown    BIGINT NOT NULL,
    PRIMARY KEY (job, slot)
) WITHOUT ROWID;
INSERT INTO "runs" VALUES('cron',1,1772279251472,6,0,1,0);
INSERT INTO "runs" VALUES('cron',2,1772279252472,0,0,1,0);
INSERT INTO "runs" VALUES('cron',3,1772279253472,1,0,1,0);
INSERT INTO "runs" VALUES('tasks.publish',1,1772279253475,20,1,0,0);
INSERT INTO "runs" VALUES('tasks.publish',2,1772279253518,19,0,1,0);
CREATE TABLE silences (
    id      INTEGER PRIMARY KEY,
    ends_at BIGINT NOT NULL,
    body    TEXT NOT NULL
);
INSERT INTO "silences" VALUES(1,1772282854000,'{"id":"1","job":"cron","subject":"b","labels":{},"from":"2026-02-28T11:47:33Z","until":"2026-02-28T12:47:34Z","note":null}');
CREATE TABLE sinks (
    name    TEXT PRIMARY KEY,
    since   BIGINT NOT NULL,
    ailment BIGINT NOT NULL,
    error   TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE subjects (
    job      TEXT NOT NULL,
    subject  TEXT NOT NULL,
    state    TEXT NOT NULL,
    severity BIGINT NOT NULL DEFAULT 2,
    reason   TEXT NOT NULL DEFAULT '',
    summary  TEXT NOT NULL DEFAULT '',
    details  TEXT NOT NULL DEFAULT '{}',
    seen_at  BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (job, subject)
);
INSERT INTO "subjects" VALUES('tasks.publish','publish','{"track":{"was_failing":false},"memory":{"task":{"first_seen":"2026-02-28T11:47:31.459Z","last_success":"2026-02-28T11:47:33.495Z","running":null,"mishap":null,"outputs":[],"grace_until":null}},"shown":["pass","on_time"]}',2,'on_time','publish last succeeded at 2026-02-28 11:47 UTC','{"last_success":"2026-02-28T11:47:33Z"}',1772279253495);
INSERT INTO "subjects" VALUES('cron','a','{"track":{"incident":{"open":{"id":1,"since":"2026-02-28T11:47:31.479Z","level":"P3","evidence":{"verdict":"fail","reason":"stale","summary":"a has not succeeded for 58d 11h (expected every 1h)","details":{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}},"passes":0,"flapping":false,"acked":true,"escalated":false,"told":{"last":"2026-02-28T11:47:31.479Z","unheeded_since":"2026-02-28T11:47:31.479Z"},"news":null,"audience":["hook"]}},"was_failing":true},"memory":{"staleness":{"first_seen":"2026-02-28T11:47:31.472Z","last_success":"2026-01-01T00:00:00Z"}},"shown":["fail","stale"]}',0,'stale','a has not succeeded for 58d 11h (expected every 1h)','{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}',1772279251479);
INSERT INTO "subjects" VALUES('roundsman','sink/hook','{"track":{"was_failing":false},"memory":"nothing","shown":["pass","delivering"]}',2,'delivering','the sink hook has no undelivered alerts','{}',1772279252474);
INSERT INTO "subjects" VALUES('roundsman','reload','{"track":{"was_failing":false},"memory":"nothing","shown":["pass","loaded"]}',2,'loaded','the configuration is loaded','{}',1772279252474);
INSERT INTO "subjects" VALUES('tasks.publish','open','{"track":{"incident":{"open":{"id":2,"since":"2026-02-28T11:47:33.537Z","level":"P2","evidence":{"verdict":"fail","reason":"outcome_unknown","summary":"publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`","details":{"run":"r_19ca4134a0ee6aea1ead0e1","key":"open","attempt":1,"state":"needs_human","verified":false,"params":{},"exit_code":1,"checks":[]}},"passes":0,"flapping":false,"acked":false,"escalated":false,"told":{"last":"2026-02-28T11:47:33.537Z","unheeded_since":"2026-02-28T11:47:33.537Z"},"news":null,"audience":["hook"]}},"was_failing":true},"memory":"nothing","shown":["fail","outcome_unknown"]}',0,'outcome_unknown','publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`','{"run":"r_19ca4134a0ee6aea1ead0e1","key":"open","attempt":1,"state":"needs_human","verified":false,"params":{},"exit_code":1,"checks":[]}',1772279253537);
CREATE TABLE task_runs (
    id          TEXT PRIMARY KEY,
    task        TEXT NOT NULL,
    run_key     TEXT NOT NULL,
    seq         BIGINT NOT NULL,
    state       TEXT NOT NULL,
    request_key TEXT,
    changed_at  BIGINT NOT NULL,
    keep_until  BIGINT,
    body        TEXT NOT NULL,
    UNIQUE (task, run_key, seq)
);
INSERT INTO "task_runs" VALUES('r_19ca41349e3a9d68dc36956','publish','done',1,'completed','49480f2f-910e-4dd3-a3b4-2a2743bf8506',1772279253495,4925879253495,'{"id":"r_19ca41349e3a9d68dc36956","task":"publish","instance":"publish","key":"done","keyed":true,"plain":false,"seq":1,"attempt":1,"state":"completed","reason":null,"summary":"publish done is completed","checking":false,"went_ahead":true,"request_key":"49480f2f-910e-4dd3-a3b4-2a2743bf8506","begun_with":{},"params":{},"claim":null,"lease_ms":60000,"activity":{"started_at":"2026-02-28T11:47:33.475Z","trail":{"first_seen":"2026-02-28T11:47:33.475Z","started_at":"2026-02-28T11:47:33.475Z","progress":[],"heartbeat_at":"2026-02-28T11:47:33.495Z","idle_beats":1},"note":null,"tail":[],"stops_itself":true},"changed_at":"2026-02-28T11:47:33.495Z","ended_at":"2026-02-28T11:47:33.495Z","doer":"done","exit_code":0,"outputs":[],"checks":[],"evidence":[],"verified":false,"retry":false,"snapshot":null,"decision":null,"watch":null}');
INSERT INTO "task_runs" VALUES('r_19ca4134a0ee6aea1ead0e1','publish','open',1,'needs_human','ba47bba4-9a27-4fd8-8c71-5049630985a9',1772279253537,NULL,'{"id":"r_19ca4134a0ee6aea1ead0e1","task":"publish","instance":"publish","key":"open","keyed":true,"plain":false,"seq":1,"attempt":1,"state":"needs_human","reason":"outcome_unknown","summary":"publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`","checking":false,"went_ahead":true,"request_key":"ba47bba4-9a27-4fd8-8c71-5049630985a9","begun_with":{},"params":{},"claim":null,"lease_ms":60000,"activity":{"started_at":"2026-02-28T11:47:33.518Z","trail":{"first_seen":"2026-02-28T11:47:33.518Z","started_at":"2026-02-28T11:47:33.518Z","progress":[],"heartbeat_at":"2026-02-28T11:47:33.537Z","idle_beats":1},"note":null,"tail":[],"stops_itself":true},"changed_at":"2026-02-28T11:47:33.537Z","ended_at":"2026-02-28T11:47:33.537Z","doer":"failed","exit_code":1,"outputs":[],"checks":[],"evidence":[],"verified":false,"retry":false,"snapshot":null,"decision":null,"watch":null}');
CREATE TABLE used_sign_in_links (
    nonce      TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);
CREATE INDEX subjects_by_severity ON subjects (job, severity, subject);
CREATE INDEX incidents_by_end ON incidents (ended_at, level, id);
CREATE INDEX incidents_by_job ON incidents (job, id);
CREATE INDEX actions_by_incident ON actions (incident);
CREATE INDEX alerts_by_incident ON alerts (incident);
CREATE INDEX deliveries_waiting ON deliveries (sink, alert) WHERE done_at IS NULL;
CREATE INDEX task_runs_by_state ON task_runs (state, changed_at);
CREATE INDEX task_runs_by_task ON task_runs (task, changed_at);
CREATE INDEX task_runs_by_request ON task_runs (task, request_key) WHERE request_key IS NOT NULL;
-- `owed` lists, as JSON, the recipients who have yet to get a message that the others have.
ALTER TABLE deliveries ADD COLUMN owed TEXT;

-- `queue` lets the outbox read just the deliveries that it needs. It is null for those that are done, -3 for those set
-- aside, -2 for the parked and -1 for those in a message. For the rest it is `urgency`, which the outbox fills in:
-- 0 before it has, 1 (first) to 8 in the order of sending, and 9 behind another alert of the same incident.
ALTER TABLE deliveries ADD COLUMN urgency BIGINT NOT NULL DEFAULT 0;
ALTER TABLE deliveries ADD COLUMN queue BIGINT GENERATED ALWAYS AS (
    CASE
        WHEN done_at IS NOT NULL THEN NULL
        WHEN state = 'aside' THEN -3
        WHEN state = 'parked' THEN -2
        WHEN message IS NOT NULL THEN -1
        ELSE urgency
    END
) VIRTUAL;

DROP INDEX deliveries_waiting;
CREATE INDEX deliveries_by_queue ON deliveries (sink, queue, alert) WHERE queue IS NOT NULL;
INSERT INTO "_sqlx_migrations" VALUES(4,'queues','2026-12-30 01:50:00',1,X'68DBE20C7862CB67EB29704C20490E7566D0D5F50B9BE917EF688DE96061BCD85B093131D8F64AF316DF08EAF92411E8',1);
-- Who did it, by the name that they gave.
ALTER TABLE actions ADD COLUMN actor TEXT;

-- `ack_wait` is how long on-call took to acknowledge. `ended_reason` is the reason of the alert that ended the incident.
ALTER TABLE incidents ADD COLUMN acked_by TEXT;
ALTER TABLE incidents ADD COLUMN ack_wait BIGINT;
ALTER TABLE incidents ADD COLUMN ended_reason TEXT;
UPDATE incidents SET ended_reason = 'dismissed' WHERE id IN (SELECT incident FROM actions WHERE verb = 'dismiss');
CREATE INDEX open_incidents_by_job ON incidents (job, level, id) WHERE ended_at IS NULL;

-- How many of the job's failing subjects have been dismissed.
ALTER TABLE jobs ADD COLUMN dismissed BIGINT NOT NULL DEFAULT 0;

-- A job's totals for one day of the configuration's zone. `day` counts from 1970-01-01. Time that is neither
-- `pass_ms` nor `fail_ms` is unknown. An incident is added when it ends. The earliest `measured_from` of a job's
-- days is when it first had a verdict.
CREATE TABLE daily_totals (
    job           TEXT NOT NULL,
    day           BIGINT NOT NULL,
    pass_ms       BIGINT NOT NULL,
    fail_ms       BIGINT NOT NULL,
    on_time_slots BIGINT NOT NULL,
    late_slots    BIGINT NOT NULL,
    missed_slots  BIGINT NOT NULL,
    failed_slots  BIGINT NOT NULL,
    unknown_slots BIGINT NOT NULL,
    incidents     BIGINT NOT NULL,
    incident_ms   BIGINT NOT NULL,
    acks          BIGINT NOT NULL,
    ack_ms        BIGINT NOT NULL,
    measured_from BIGINT,
    PRIMARY KEY (job, day)
) WITHOUT ROWID;

-- The browsers that have signed out. A row stands until its sign-in would have expired anyway.
CREATE TABLE ended_sessions (
    session    TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

-- Random text that goes into the signatures of one purpose, so that all instances sign alike.
CREATE TABLE salts (
    purpose TEXT PRIMARY KEY,
    salt    TEXT NOT NULL
);
INSERT INTO "_sqlx_migrations" VALUES(5,'on call','2026-12-30 01:50:00',1,X'04ACED9AEB7AA2F0FEEB7EC77F68C1935F96E6802F3AB0144621BF931431951703EFFE8DA223498072E33B288A2D35F3',1);
COMMIT;
