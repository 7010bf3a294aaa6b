-- An inbox in format 1. The test puts entry-1.json into the row that waits.
PRAGMA user_version = 1;
CREATE TABLE questions (id TEXT NOT NULL, run TEXT NOT NULL, revision INTEGER NOT NULL UNIQUE, likeness TEXT NOT NULL, ending TEXT, entry TEXT, PRIMARY KEY (id, run, likeness), CHECK ((ending IS NULL) <> (entry IS NULL))) STRICT;
CREATE INDEX waiting ON questions (run) WHERE ending IS NULL;
INSERT INTO questions VALUES ('perm_019b0000-0000-7000-8000-000000000001', '20260101-120000-0000000000', 1767268800000001, 'a', NULL, '{}');
INSERT INTO questions VALUES ('perm_019b0000-0000-7000-8000-000000000002', '20260101-120000-0000000000', 1767268800000002, 'b', 'expired', NULL);
