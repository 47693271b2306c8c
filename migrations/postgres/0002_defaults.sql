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
