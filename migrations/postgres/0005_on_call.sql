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
);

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
