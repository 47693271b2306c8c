-- Times are Unix milliseconds, flags are 0 or 1, and JSON is text, so that the same statements can
-- serve another database.

-- The last id given out for each of: incident, alert, silence. An id is never given twice.
CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value BIGINT NOT NULL
) WITHOUT ROWID;

-- A job's last run, and enough of its definition to end its incidents after it is removed.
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

-- A ring of each job's recent runs.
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

-- `state` is what the rules remember; the rest is the last finding that differed from the one before.
-- The empty subject is the job as a whole. `severity` is 0 for fail, 1 for unknown and 2 for pass.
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
CREATE INDEX subjects_by_severity ON subjects (job, severity, subject);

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
CREATE INDEX incidents_by_end ON incidents (ended_at, level, id);
CREATE INDEX incidents_by_job ON incidents (job, id);

-- What people did: ack, dismiss, silence, unsilence, resend.
CREATE TABLE actions (
    at       BIGINT NOT NULL,
    verb     TEXT NOT NULL,
    incident BIGINT,
    target   TEXT NOT NULL,
    note     TEXT
);
CREATE INDEX actions_by_incident ON actions (incident);

CREATE TABLE alerts (
    id         INTEGER PRIMARY KEY,
    incident   BIGINT NOT NULL,
    job        TEXT NOT NULL,
    event      TEXT NOT NULL,
    level      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX alerts_by_incident ON alerts (incident);

-- The outbox. `state` is pending, parked or aside while `done_at` is null, then sent, noted, skipped
-- or discarded. Rows with one `message` are sent, and sent again, together.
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
CREATE INDEX deliveries_waiting ON deliveries (sink, alert) WHERE done_at IS NULL;

-- A row stands while a sink is in trouble. `ailment` is 0 for down, 1 for refusing, 2 for partly delivering.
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

-- Who may run a job or feed a sink when instances share a store. A SQLite store has one instance,
-- which holds a file lock instead, so there this stays empty.
CREATE TABLE leases (
    name       TEXT PRIMARY KEY,
    owner      TEXT NOT NULL,
    epoch      BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
) WITHOUT ROWID;
