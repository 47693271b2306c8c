CREATE FUNCTION public.roundsman_now() RETURNS bigint
    LANGUAGE sql
    AS $$SELECT (extract(epoch FROM clock_timestamp()) * 1000)::BIGINT$$;
CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE public.actions (
    at bigint NOT NULL,
    verb text NOT NULL,
    incident bigint,
    target text NOT NULL,
    note text
);
CREATE TABLE public.alerts (
    id bigint NOT NULL,
    incident bigint NOT NULL,
    job text NOT NULL,
    event text NOT NULL,
    level text NOT NULL,
    created_at bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.claims (
    job text NOT NULL,
    holder text NOT NULL,
    turn bigint NOT NULL,
    version bigint NOT NULL
);
CREATE TABLE public.counters (
    name text NOT NULL,
    value bigint NOT NULL
);
CREATE TABLE public.deliveries (
    alert bigint NOT NULL,
    sink text NOT NULL,
    is_first bigint NOT NULL,
    not_before bigint NOT NULL,
    state text DEFAULT 'pending'::text NOT NULL,
    message text,
    message_at bigint,
    done_at bigint,
    error text
);
CREATE SEQUENCE public.epochs
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE public.evidence_files (
    run text NOT NULL,
    step text NOT NULL,
    base64 text NOT NULL
);
CREATE TABLE public.incidents (
    id bigint NOT NULL,
    job text NOT NULL,
    subject text,
    level text NOT NULL,
    verdict text NOT NULL,
    reason text NOT NULL,
    summary text NOT NULL,
    details text NOT NULL,
    since bigint NOT NULL,
    told bigint NOT NULL,
    acked bigint NOT NULL,
    flapping bigint NOT NULL,
    ended_at bigint,
    ended_as text
);
CREATE TABLE public.instances (
    id text NOT NULL,
    seat text NOT NULL,
    digest text NOT NULL,
    pinned text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.jobs (
    name text NOT NULL,
    kind text NOT NULL,
    labels text NOT NULL,
    fingerprint bigint NOT NULL,
    runs bigint NOT NULL,
    last_run bigint,
    next_run bigint,
    lag bigint NOT NULL,
    pass bigint NOT NULL,
    fail bigint NOT NULL,
    unknown bigint NOT NULL,
    reports bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.leases (
    name text NOT NULL,
    owner text NOT NULL,
    epoch bigint NOT NULL
);
CREATE VIEW public.live_instances AS
 SELECT instances.id,
    instances.seat,
    instances.digest,
    instances.pinned,
    instances.expires_at
   FROM public.instances
  WHERE (instances.expires_at > public.roundsman_now());
CREATE TABLE public.reports (
    job text NOT NULL,
    slot bigint NOT NULL,
    number bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.run_leases (
    run text NOT NULL,
    instance text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.runs (
    job text NOT NULL,
    slot bigint NOT NULL,
    started_at bigint NOT NULL,
    took bigint NOT NULL,
    pass bigint NOT NULL,
    fail bigint NOT NULL,
    unknown bigint NOT NULL
);
CREATE TABLE public.silences (
    id bigint NOT NULL,
    ends_at bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.sinks (
    name text NOT NULL,
    since bigint NOT NULL,
    ailment bigint NOT NULL,
    error text NOT NULL
);
CREATE TABLE public.subjects (
    job text NOT NULL,
    subject text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    severity bigint DEFAULT 2 NOT NULL,
    reason text DEFAULT ''::text NOT NULL,
    summary text DEFAULT ''::text NOT NULL,
    details text DEFAULT '{}'::text NOT NULL,
    seen_at bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.task_runs (
    id text NOT NULL,
    task text NOT NULL,
    run_key text NOT NULL,
    seq bigint NOT NULL,
    state text NOT NULL,
    request_key text,
    changed_at bigint NOT NULL,
    keep_until bigint,
    body text NOT NULL
);
INSERT INTO public._sqlx_migrations VALUES (1, 'initial', '2026-12-25 19:00:29.419374+00', true, '\xc95f86b81f01b68625f15c51819d9ab2db3f01ce09fa6152be7e72a0f667016474d3db116cf02fce6cee996dff8952fc', 111752587);
INSERT INTO public.actions VALUES (1772279253434, 'ack', 1, 'incident 1', 'looking');
INSERT INTO public.actions VALUES (1772279253458, 'silence', NULL, 'silence 1: cron/b for 1h', NULL);
INSERT INTO public.alerts VALUES (1, 1, 'cron', 'opened', 'P3', 1772279251479, '{"id":"cc8d1ae8dbad4a439191a853a21c5695","incident":"1","event":"opened","level":"P3","job":"cron","kind":"staleness","subject":"a","verdict":"fail","reason":"stale","summary":"a has not succeeded for 58d 11h (expected every 1h)","details":{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"},"labels":{},"since":"2026-02-28T11:47:31Z","at":"2026-02-28T11:47:31Z","url":null,"description":null,"runbook":null,"timezone":"UTC"}');
INSERT INTO public.alerts VALUES (2, 2, 'tasks.publish', 'opened', 'P2', 1772279253537, '{"id":"666f60f2ef0f4e3db6a6fa32eb7a5e13","incident":"2","event":"opened","level":"P2","job":"tasks.publish","kind":"task","subject":"open","verdict":"fail","reason":"outcome_unknown","summary":"publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`","details":{"run":"r_19ca4134a0ee6aea1ead0e1","key":"open","attempt":1,"state":"needs_human","verified":false,"params":{},"exit_code":1,"checks":[]},"labels":{},"since":"2026-02-28T11:47:33Z","at":"2026-02-28T11:47:33Z","url":null,"description":null,"runbook":null,"timezone":"UTC"}');
INSERT INTO public.claims VALUES ('cron', '', 0, 1);
INSERT INTO public.claims VALUES ('roundsman', '', 0, 1);
INSERT INTO public.claims VALUES ('tasks.publish', '', 0, 1);
INSERT INTO public.counters VALUES ('alert', 2);
INSERT INTO public.counters VALUES ('incident', 2);
INSERT INTO public.counters VALUES ('silence', 1);
INSERT INTO public.deliveries VALUES (1, 'hook', 1, 0, 'pending', NULL, NULL, NULL, NULL);
INSERT INTO public.deliveries VALUES (2, 'hook', 1, 0, 'pending', NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (1, 'cron', 'a', 'P3', 'fail', 'stale', 'a has not succeeded for 58d 11h (expected every 1h)', '{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}', 1772279251479, 1, 1, 0, NULL, NULL);
INSERT INTO public.incidents VALUES (2, 'tasks.publish', 'open', 'P2', 'fail', 'outcome_unknown', 'publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`', '{"run":"r_19ca4134a0ee6aea1ead0e1","key":"open","attempt":1,"state":"needs_human","verified":false,"params":{},"exit_code":1,"checks":[]}', 1772279253537, 1, 0, 0, NULL, NULL);
INSERT INTO public.jobs VALUES ('cron', 'staleness', '{}', 1737630638611379448, 3, 1772279253472, 1772279254471, 1, 0, 1, 0, 0);
INSERT INTO public.jobs VALUES ('roundsman', 'self', '{}', 0, 0, NULL, NULL, 0, 0, 0, 0, 0);
INSERT INTO public.jobs VALUES ('tasks.publish', 'task', '{}', 0, 2, 1772279253537, NULL, 0, 1, 1, 0, 0);
INSERT INTO public.runs VALUES ('cron', 1, 1772279251472, 6, 0, 1, 0);
INSERT INTO public.runs VALUES ('cron', 2, 1772279252472, 0, 0, 1, 0);
INSERT INTO public.runs VALUES ('cron', 3, 1772279253472, 1, 0, 1, 0);
INSERT INTO public.runs VALUES ('tasks.publish', 1, 1772279253475, 20, 1, 0, 0);
INSERT INTO public.runs VALUES ('tasks.publish', 2, 1772279253518, 19, 0, 1, 0);
INSERT INTO public.silences VALUES (1, 1772282854000, '{"id":"1","job":"cron","subject":"b","labels":{},"from":"2026-02-28T11:47:33Z","until":"2026-02-28T12:47:34Z","note":null}');
INSERT INTO public.subjects VALUES ('tasks.publish', 'publish', '{"track":{"was_failing":false},"memory":{"task":{"first_seen":"2026-02-28T11:47:31.459Z","last_success":"2026-02-28T11:47:33.495Z","running":null,"mishap":null,"outputs":[],"grace_until":null}},"shown":["pass","on_time"]}', 2, 'on_time', 'publish last succeeded at 2026-02-28 11:47 UTC', '{"last_success":"2026-02-28T11:47:33Z"}', 1772279253495);
INSERT INTO public.subjects VALUES ('cron', 'a', '{"track":{"incident":{"open":{"id":1,"since":"2026-02-28T11:47:31.479Z","level":"P3","evidence":{"verdict":"fail","reason":"stale","summary":"a has not succeeded for 58d 11h (expected every 1h)","details":{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}},"passes":0,"flapping":false,"acked":true,"escalated":false,"told":{"last":"2026-02-28T11:47:31.479Z","unheeded_since":"2026-02-28T11:47:31.479Z"},"news":null,"audience":["hook"]}},"was_failing":true},"memory":{"staleness":{"first_seen":"2026-02-28T11:47:31.472Z","last_success":"2026-01-01T00:00:00Z"}},"shown":["fail","stale"]}', 0, 'stale', 'a has not succeeded for 58d 11h (expected every 1h)', '{"last_success":"2026-01-01T00:00:00Z","deadline":"2026-01-01T01:30:00Z"}', 1772279251479);
INSERT INTO public.subjects VALUES ('roundsman', 'sink/hook', '{"track":{"was_failing":false},"memory":"nothing","shown":["pass","delivering"]}', 2, 'delivering', 'the sink hook has no undelivered alerts', '{}', 1772279252474);
INSERT INTO public.subjects VALUES ('roundsman', 'reload', '{"track":{"was_failing":false},"memory":"nothing","shown":["pass","loaded"]}', 2, 'loaded', 'the configuration is loaded', '{}', 1772279252474);
INSERT INTO public.subjects VALUES ('tasks.publish', 'open', '{"track":{"incident":{"open":{"id":2,"since":"2026-02-28T11:47:33.537Z","level":"P2","evidence":{"verdict":"fail","reason":"outcome_unknown","summary":"publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`","details":{"run":"r_19ca4134a0ee6aea1ead0e1","key":"open","attempt":1,"state":"needs_human","verified":false,"params":{},"exit_code":1,"checks":[]}},"passes":0,"flapping":false,"acked":false,"escalated":false,"told":{"last":"2026-02-28T11:47:33.537Z","unheeded_since":"2026-02-28T11:47:33.537Z"},"news":null,"audience":["hook"]}},"was_failing":true},"memory":"nothing","shown":["fail","outcome_unknown"]}', 0, 'outcome_unknown', 'publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`', '{"run":"r_19ca4134a0ee6aea1ead0e1","key":"open","attempt":1,"state":"needs_human","verified":false,"params":{},"exit_code":1,"checks":[]}', 1772279253537);
INSERT INTO public.task_runs VALUES ('r_19ca41349e3a9d68dc36956', 'publish', 'done', 1, 'completed', '49480f2f-910e-4dd3-a3b4-2a2743bf8506', 1772279253495, 4925879253495, '{"id":"r_19ca41349e3a9d68dc36956","task":"publish","instance":"publish","key":"done","keyed":true,"plain":false,"seq":1,"attempt":1,"state":"completed","reason":null,"summary":"publish done is completed","checking":false,"went_ahead":true,"request_key":"49480f2f-910e-4dd3-a3b4-2a2743bf8506","begun_with":{},"params":{},"claim":null,"lease_ms":60000,"activity":{"started_at":"2026-02-28T11:47:33.475Z","trail":{"first_seen":"2026-02-28T11:47:33.475Z","started_at":"2026-02-28T11:47:33.475Z","progress":[],"heartbeat_at":"2026-02-28T11:47:33.495Z","idle_beats":1},"note":null,"tail":[],"stops_itself":true},"changed_at":"2026-02-28T11:47:33.495Z","ended_at":"2026-02-28T11:47:33.495Z","doer":"done","exit_code":0,"outputs":[],"checks":[],"evidence":[],"verified":false,"retry":false,"snapshot":null,"decision":null,"watch":null}');
INSERT INTO public.task_runs VALUES ('r_19ca4134a0ee6aea1ead0e1', 'publish', 'open', 1, 'needs_human', 'ba47bba4-9a27-4fd8-8c71-5049630985a9', 1772279253537, NULL, '{"id":"r_19ca4134a0ee6aea1ead0e1","task":"publish","instance":"publish","key":"open","keyed":true,"plain":false,"seq":1,"attempt":1,"state":"needs_human","reason":"outcome_unknown","summary":"publish open may or may not have been done: it failed with exit status 1; it waits for `roundsman decide r_19ca4134a0ee6aea1ead0e1`","checking":false,"went_ahead":true,"request_key":"ba47bba4-9a27-4fd8-8c71-5049630985a9","begun_with":{},"params":{},"claim":null,"lease_ms":60000,"activity":{"started_at":"2026-02-28T11:47:33.518Z","trail":{"first_seen":"2026-02-28T11:47:33.518Z","started_at":"2026-02-28T11:47:33.518Z","progress":[],"heartbeat_at":"2026-02-28T11:47:33.537Z","idle_beats":1},"note":null,"tail":[],"stops_itself":true},"changed_at":"2026-02-28T11:47:33.537Z","ended_at":"2026-02-28T11:47:33.537Z","doer":"failed","exit_code":1,"outputs":[],"checks":[],"evidence":[],"verified":false,"retry":false,"snapshot":null,"decision":null,"watch":null}');
SELECT pg_catalog.setval('public.epochs', 1, false);
ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.counters
    ADD CONSTRAINT counters_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (alert, sink);
ALTER TABLE ONLY public.evidence_files
    ADD CONSTRAINT evidence_files_pkey PRIMARY KEY (run, step);
ALTER TABLE ONLY public.incidents
    ADD CONSTRAINT incidents_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.reports
    ADD CONSTRAINT reports_pkey PRIMARY KEY (job, slot);
ALTER TABLE ONLY public.run_leases
    ADD CONSTRAINT run_leases_pkey PRIMARY KEY (run);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (job, slot);
ALTER TABLE ONLY public.silences
    ADD CONSTRAINT silences_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.sinks
    ADD CONSTRAINT sinks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.subjects
    ADD CONSTRAINT subjects_pkey PRIMARY KEY (job, subject);
ALTER TABLE ONLY public.task_runs
    ADD CONSTRAINT task_runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.task_runs
    ADD CONSTRAINT task_runs_task_run_key_seq_key UNIQUE (task, run_key, seq);
CREATE INDEX actions_by_incident ON public.actions USING btree (incident);
CREATE INDEX alerts_by_incident ON public.alerts USING btree (incident);
CREATE INDEX deliveries_waiting ON public.deliveries USING btree (sink, alert) WHERE (done_at IS NULL);
CREATE INDEX incidents_by_end ON public.incidents USING btree (ended_at, level, id);
CREATE INDEX incidents_by_job ON public.incidents USING btree (job, id);
CREATE INDEX subjects_by_severity ON public.subjects USING btree (job, severity, subject);
CREATE INDEX task_runs_by_request ON public.task_runs USING btree (task, request_key) WHERE (request_key IS NOT NULL);
CREATE INDEX task_runs_by_state ON public.task_runs USING btree (state, changed_at);
CREATE INDEX task_runs_by_task ON public.task_runs USING btree (task, changed_at);
-- A sign-in link works once. Its row stands from its use until it would have expired anyway.
CREATE TABLE used_sign_in_links (
    nonce      TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

-- When the subjects that the job's last run left unknown are tried again.
ALTER TABLE jobs ADD COLUMN retry_at BIGINT;

-- A dismissal covers only the reason that was dismissed. That is the reason of the subject's last
-- incident or, if that has been pruned, of its last finding.
UPDATE subjects SET state = replace(
    state,
    '"incident":"dismissed"',
    '"incident":"dismissed","dismissed_reasons":["' || coalesce(
        (SELECT reason FROM incidents
         WHERE incidents.job = subjects.job AND coalesce(incidents.subject, '') = subjects.subject
         ORDER BY id DESC LIMIT 1),
        reason
    ) || '"]'
)
WHERE state LIKE '{"track":{"incident":"dismissed"%';
INSERT INTO public._sqlx_migrations VALUES (2, 'defaults', '2026-12-29 22:40:00+00', true, '\x367286036767833a7f2d4f0fec3b48644a7fb047c9404ec5f2eae107b5e8e3421395551717a1ab06924e72ecc668d2c0', 1);
ALTER TABLE public.instances ADD COLUMN definitions text;
INSERT INTO public._sqlx_migrations VALUES (3, 'definitions', '2026-12-30 02:00:00+00', true, '\xe3485c52826822709a3b07ff5724d877263640c7bcdf629e40a12394f5d0d54e067edb9f73bbf6439eb68f0fd59c006d', 1);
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
) STORED;

DROP INDEX deliveries_waiting;
CREATE INDEX deliveries_by_queue ON deliveries (sink, queue, alert) WHERE queue IS NOT NULL;
INSERT INTO public._sqlx_migrations VALUES (4, 'queues', '2026-12-30 01:50:00+00', true, '\x583efee4c52791067e8d37fc0988ec360a39f6201b1715307f4e9812cfbb2e7e824e95e5a073d86bc51813b21a06adfa', 1);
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
INSERT INTO public._sqlx_migrations VALUES (5, 'on call', '2026-12-30 01:50:00+00', true, '\xe59a2c413f61f1649faa393d21316302f9c8114bccf04e384785b7088e9bffff5853df44e980a41eaf614de6392a128d', 1);
