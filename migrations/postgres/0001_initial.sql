-- The tables of migrations/sqlite, which describes them, and then what instances need to share them.

CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);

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
    unknown     BIGINT NOT NULL,
    reports     BIGINT NOT NULL DEFAULT 0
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
);

CREATE TABLE subjects (
    job      TEXT NOT NULL,
    subject  TEXT COLLATE "C" NOT NULL,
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
    id       BIGINT PRIMARY KEY,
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

CREATE TABLE actions (
    at       BIGINT NOT NULL,
    verb     TEXT NOT NULL,
    incident BIGINT,
    target   TEXT NOT NULL,
    note     TEXT
);
CREATE INDEX actions_by_incident ON actions (incident);

CREATE TABLE alerts (
    id         BIGINT PRIMARY KEY,
    incident   BIGINT NOT NULL,
    job        TEXT NOT NULL,
    event      TEXT NOT NULL,
    level      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX alerts_by_incident ON alerts (incident);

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
);
CREATE INDEX deliveries_waiting ON deliveries (sink, alert) WHERE done_at IS NULL;

CREATE TABLE sinks (
    name    TEXT PRIMARY KEY,
    since   BIGINT NOT NULL,
    ailment BIGINT NOT NULL,
    error   TEXT NOT NULL
);

CREATE TABLE silences (
    id      BIGINT PRIMARY KEY,
    ends_at BIGINT NOT NULL,
    body    TEXT NOT NULL
);

CREATE TABLE reports (
    job    TEXT NOT NULL,
    slot   BIGINT NOT NULL,
    number BIGINT NOT NULL,
    body   TEXT NOT NULL,
    PRIMARY KEY (job, slot)
);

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
CREATE INDEX task_runs_by_state ON task_runs (state, changed_at);
CREATE INDEX task_runs_by_task ON task_runs (task, changed_at);
CREATE INDEX task_runs_by_request ON task_runs (task, request_key) WHERE request_key IS NOT NULL;

CREATE TABLE evidence_files (
    run    TEXT NOT NULL,
    step   TEXT NOT NULL,
    base64 TEXT NOT NULL,
    PRIMARY KEY (run, step)
);

-- Every lease is timed by this one clock, in Unix milliseconds.
CREATE FUNCTION roundsman_now() RETURNS BIGINT LANGUAGE sql VOLATILE
    AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000)::BIGINT';

-- A row for each process, which it renews every second. `seat` is its node and listening address.
-- `digest` is of the duties in its configuration, and `pinned` lists those that are pinned to it.
CREATE TABLE instances (
    id         TEXT PRIMARY KEY,
    seat       TEXT NOT NULL,
    digest     TEXT NOT NULL,
    pinned     TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE VIEW live_instances AS SELECT * FROM instances WHERE expires_at > roundsman_now();

-- Who runs each job and feeds each sink. A lease lasts as long as its owner lives.
CREATE TABLE leases (
    name  TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    epoch BIGINT NOT NULL
);
CREATE SEQUENCE epochs;

-- Who is changing a job's state at this moment. `turn` counts the claims, and `version` the commits.
CREATE TABLE claims (
    job     TEXT PRIMARY KEY,
    holder  TEXT NOT NULL,
    turn    BIGINT NOT NULL,
    version BIGINT NOT NULL
);

-- Until when a run's doer is taken to be alive, and the instance that last heard from it.
CREATE TABLE run_leases (
    run        TEXT PRIMARY KEY,
    instance   TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
