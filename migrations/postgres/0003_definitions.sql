-- The digest of each table of an instance's configuration, as JSON. It is written only when instances differ.
ALTER TABLE instances ADD COLUMN definitions TEXT;
