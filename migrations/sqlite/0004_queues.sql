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
