-- A hub's database of format 1. It must stay readable, so never edit this.
CREATE TABLE clock (revision BIGINT NOT NULL);
INSERT INTO clock VALUES (0);
CREATE TABLE runs (
    run TEXT PRIMARY KEY,
    worker TEXT NOT NULL,
    journal_key TEXT NOT NULL,
    link TEXT NOT NULL,
    hub TEXT,
    seen BIGINT NOT NULL,
    size BIGINT NOT NULL,
    revision BIGINT NOT NULL
);
CREATE INDEX runs_by_revision ON runs (revision);
CREATE INDEX runs_by_hub ON runs (hub) WHERE hub IS NOT NULL;
CREATE TABLE chunks (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    start BIGINT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (run, start)
);
CREATE TABLE questions (
    id TEXT NOT NULL,
    run TEXT NOT NULL,
    likeness TEXT NOT NULL,
    revision BIGINT NOT NULL,
    deadline BIGINT,
    ending TEXT,
    entry TEXT,
    PRIMARY KEY (id, run, likeness),
    CHECK ((ending IS NULL) <> (entry IS NULL))
);
CREATE INDEX questions_by_revision ON questions (revision);
CREATE INDEX questions_waiting ON questions (deadline) WHERE ending IS NULL;
CREATE TABLE letters (hub TEXT NOT NULL, revision BIGINT NOT NULL, body TEXT NOT NULL);
CREATE INDEX letters_by_hub ON letters (hub, revision);
INSERT INTO runs VALUES ('r', 'ci-1', 'ed25519:d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a', 'a ci-1', NULL, 0, 4, 1);
INSERT INTO chunks VALUES ('r', 0, X'6b657074');
