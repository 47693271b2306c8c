-- How many reports a task has had, which places the next one in its ring.
ALTER TABLE jobs ADD COLUMN reports BIGINT NOT NULL DEFAULT 0;

-- A ring of each task's recent reports.
CREATE TABLE reports (
    job    TEXT NOT NULL,
    slot   BIGINT NOT NULL,
    number BIGINT NOT NULL,
    body   TEXT NOT NULL,
    PRIMARY KEY (job, slot)
);

-- A row for each time that a key was begun. `seq` counts them, and the highest speaks for the key.
-- `state` is the run's, but `checking` during its `before` checks and `watched` while `watch` lasts.
CREATE TABLE task_runs (
    id          TEXT PRIMARY KEY,
    task        TEXT NOT NULL,
    run_key     TEXT NOT NULL,
    seq         BIGINT NOT NULL,
    state       TEXT NOT NULL,
    request_key TEXT,
    changed_at  BIGINT NOT NULL,
    -- Null while it must not be forgotten at all.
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
