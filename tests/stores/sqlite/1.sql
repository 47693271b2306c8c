PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO _sqlx_migrations VALUES(1,'initial','2026-02-28 11:47:29',1,X'e3cae04f455ab5dd5c915371421ad85c4f91f0bc718c69e73fb61ed78af87e86f2394364a6d8ddda4d16753cf6293b1e',5968988);
CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO counters VALUES('alert',1);
INSERT INTO counters VALUES('incident',1);
INSERT INTO counters VALUES('silence',1);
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
) WITHOUT ROWID;
INSERT INTO jobs VALUES('cron','staleness','{}',1737630638611379448,2,1772279250375,1772279251372,3,0,1,0);
INSERT INTO jobs VALUES('roundsman','self','{}',0,0,NULL,NULL,0,0,0,0);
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
INSERT INTO runs VALUES('cron',1,1772279249372,0,0,1,0);
INSERT INTO runs VALUES('cron',2,1772279250375,0,0,1,0);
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
INSERT INTO subjects VALUES('cron','a','{"track":{"incident":{"open":{"id":1,"since":"2026-02-28T11:47:29.373Z","level":"P3","evidence":{"verdict":"fail","reason":"stale","summary":"a has not succeeded for 58d 11h (expected every 1h)","details":{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}},"passes":0,"flapping":false,"acked":true,"escalated":false,"told":{"last":"2026-02-28T11:47:29.373Z","unheeded_since":"2026-02-28T11:47:29.373Z"},"news":null,"audience":["hook"]}},"switches":0,"was_failing":true,"last_failure":null},"memory":{"staleness":{"first_seen":"2026-02-28T11:47:29.372Z","last_success":"2026-01-01T00:00:00Z"}},"shown":["fail","stale"],"unknown_runs":0,"barren_runs":0,"listed":false,"waiting_since":null}',0,'stale','a has not succeeded for 58d 11h (expected every 1h)','{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}',1772279249373);
INSERT INTO subjects VALUES('roundsman','sink/hook','{"track":{"incident":"clear","switches":0,"was_failing":false,"last_failure":null},"memory":"nothing","shown":["pass","delivering"],"unknown_runs":0,"barren_runs":0,"listed":false,"waiting_since":null}',2,'delivering','the sink hook has no undelivered alerts','{}',1772279250375);
INSERT INTO subjects VALUES('roundsman','reload','{"track":{"incident":"clear","switches":0,"was_failing":false,"last_failure":null},"memory":"nothing","shown":["pass","loaded"],"unknown_runs":0,"barren_runs":0,"listed":false,"waiting_since":null}',2,'loaded','the configuration is loaded','{}',1772279250375);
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
INSERT INTO incidents VALUES(1,'cron','a','P3','fail','stale','a has not succeeded for 58d 11h (expected every 1h)','{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}',1772279249373,1,1,0,NULL,NULL);
CREATE TABLE actions (
    at       BIGINT NOT NULL,
    verb     TEXT NOT NULL,
    incident BIGINT,
    target   TEXT NOT NULL,
    note     TEXT
);
INSERT INTO actions VALUES(1772279251347,'ack',1,'incident 1','looking');
INSERT INTO actions VALUES(1772279251362,'silence',NULL,'silence 1: cron/b for 1h',NULL);
CREATE TABLE alerts (
    id         INTEGER PRIMARY KEY,
    incident   BIGINT NOT NULL,
    job        TEXT NOT NULL,
    event      TEXT NOT NULL,
    level      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    body       TEXT NOT NULL
);
INSERT INTO alerts VALUES(1,1,'cron','opened','P3',1772279249373,'{"id":"6a23dfaf42b542bc8f060d67cbd60a4e","incident":"1","event":"opened","level":"P3","job":"cron","kind":"staleness","subject":"a","verdict":"fail","reason":"stale","summary":"a has not succeeded for 58d 11h (expected every 1h)","details":{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"},"labels":{},"since":"2026-02-28T11:47:29Z","at":"2026-02-28T11:47:29Z","url":null,"description":null,"runbook":null,"timezone":"UTC"}');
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
INSERT INTO deliveries VALUES(1,'hook',1,0,'pending',NULL,NULL,NULL,NULL);
CREATE TABLE sinks (
    name    TEXT PRIMARY KEY,
    since   BIGINT NOT NULL,
    ailment BIGINT NOT NULL,
    error   TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE silences (
    id      INTEGER PRIMARY KEY,
    ends_at BIGINT NOT NULL,
    body    TEXT NOT NULL
);
INSERT INTO silences VALUES(1,1772282852000,'{"id":"1","job":"cron","subject":"b","labels":{},"from":"2026-02-28T11:47:31Z","until":"2026-02-28T12:47:32Z","note":null}');
CREATE TABLE leases (
    name       TEXT PRIMARY KEY,
    owner      TEXT NOT NULL,
    epoch      BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
) WITHOUT ROWID;
CREATE INDEX subjects_by_severity ON subjects (job, severity, subject);
CREATE INDEX incidents_by_end ON incidents (ended_at, level, id);
CREATE INDEX incidents_by_job ON incidents (job, id);
CREATE INDEX actions_by_incident ON actions (incident);
CREATE INDEX alerts_by_incident ON alerts (incident);
CREATE INDEX deliveries_waiting ON deliveries (sink, alert) WHERE done_at IS NULL;
COMMIT;
