"""The tables of a case. docs/case.md describes every column."""

APPLICATION_ID = int.from_bytes(b"SNSC")

UNDER_PATH = """(path >= :path AND path < rtrim(:path, '/') || '0'
    AND (path = :path OR path >= rtrim(:path, '/') || '/'))"""
"""Whether `path` is `:path` or below it, as a range of `files_by_path`: "0" follows "/"."""

_FORMAT_1 = """
CREATE TABLE details (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    started TEXT NOT NULL,
    finished TEXT,
    outcome TEXT,
    examiner TEXT,
    settings TEXT NOT NULL,
    versions TEXT NOT NULL
);
CREATE TABLE evidence (
    id INTEGER PRIMARY KEY,
    path BLOB NOT NULL,
    label TEXT NOT NULL,
    walked INTEGER NOT NULL,
    run_id INTEGER NOT NULL REFERENCES runs,
    UNIQUE (path, label)
);
CREATE TABLE models (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    concept TEXT NOT NULL,
    description TEXT NOT NULL,
    threshold REAL NOT NULL,
    sha256 TEXT NOT NULL UNIQUE,
    manifest TEXT NOT NULL,
    location TEXT NOT NULL,
    superseded INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE contents (
    id INTEGER PRIMARY KEY,
    md5 TEXT NOT NULL,
    sha1 TEXT NOT NULL,
    sha256 TEXT NOT NULL UNIQUE,
    status TEXT,
    reason TEXT,
    duration REAL,
    analysed_seconds REAL,
    facts TEXT
);
CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    path TEXT NOT NULL,
    locator TEXT,
    container_id INTEGER REFERENCES files,
    label TEXT NOT NULL,
    kind TEXT NOT NULL,
    size INTEGER,
    modified REAL,
    stamp TEXT,
    deleted INTEGER NOT NULL,
    caveat TEXT,
    status TEXT NOT NULL,
    reason TEXT,
    retry INTEGER NOT NULL,
    content_id INTEGER REFERENCES contents,
    run_id INTEGER NOT NULL REFERENCES runs,
    replaced_run_id INTEGER REFERENCES runs
);
CREATE INDEX files_by_path ON files (path);
CREATE INDEX files_by_status ON files (status, kind, retry, content_id, replaced_run_id);
CREATE INDEX files_by_content ON files (content_id) WHERE content_id IS NOT NULL;
CREATE INDEX files_by_container ON files (container_id) WHERE container_id IS NOT NULL;
CREATE TABLE results (
    content_id INTEGER NOT NULL REFERENCES contents,
    model_id INTEGER NOT NULL REFERENCES models,
    status TEXT NOT NULL,
    score REAL,
    run_id INTEGER NOT NULL REFERENCES runs,
    PRIMARY KEY (content_id, model_id)
) WITHOUT ROWID;
CREATE TABLE timelines (
    content_id INTEGER NOT NULL REFERENCES contents,
    model_id INTEGER NOT NULL REFERENCES models,
    seconds BLOB NOT NULL,
    labels TEXT NOT NULL,
    PRIMARY KEY (content_id, model_id)
);
CREATE TABLE embeddings (
    content_id INTEGER NOT NULL REFERENCES contents,
    weights TEXT NOT NULL,
    track INTEGER NOT NULL,
    first INTEGER NOT NULL,
    status TEXT NOT NULL,
    engine TEXT NOT NULL,
    spans BLOB NOT NULL,
    vectors BLOB NOT NULL,
    PRIMARY KEY (content_id, weights, track, first)
);
CREATE TABLE matches (
    content_id INTEGER NOT NULL REFERENCES contents,
    role TEXT NOT NULL,
    list TEXT NOT NULL,
    category TEXT,
    run_id INTEGER NOT NULL REFERENCES runs,
    PRIMARY KEY (content_id, role, list)
) WITHOUT ROWID;
CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    details TEXT NOT NULL,
    hash TEXT NOT NULL
);
CREATE TRIGGER audit_is_not_changed BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
CREATE TRIGGER audit_is_not_shortened BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
CREATE TABLE decisions (
    audit_id INTEGER PRIMARY KEY REFERENCES audit,
    content_id INTEGER NOT NULL REFERENCES contents,
    subject TEXT NOT NULL,
    concept TEXT NOT NULL,
    value,
    spans TEXT NOT NULL,
    examiner TEXT NOT NULL,
    time TEXT NOT NULL
);
CREATE INDEX decisions_by_content ON decisions (content_id, subject, concept);
CREATE VIEW current_decisions AS
SELECT * FROM decisions AS this WHERE value IS NOT NULL AND audit_id = (
    SELECT max(audit_id) FROM decisions
    WHERE (content_id, subject, concept) = (this.content_id, this.subject, this.concept)
);
"""

# A format-1 case may already have the index `files_by_size`.
_FORMAT_2 = """
ALTER TABLE files ADD COLUMN reason_codes TEXT;
ALTER TABLE files ADD COLUMN caveat_codes TEXT;
ALTER TABLE contents ADD COLUMN reason_codes TEXT;
ALTER TABLE results ADD COLUMN mode TEXT NOT NULL DEFAULT 'approximate';
ALTER TABLE results ADD COLUMN max_gap_seconds REAL;
CREATE INDEX results_by_score ON results (model_id, score);
ALTER TABLE models ADD COLUMN lower_threshold REAL;
UPDATE files SET reason_codes = derive_reason_codes(reason) WHERE reason IS NOT NULL;
UPDATE files SET caveat_codes = derive_reason_codes(caveat) WHERE caveat IS NOT NULL;
UPDATE contents SET reason_codes = derive_reason_codes(reason) WHERE reason IS NOT NULL;
CREATE TABLE exhibits (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    label TEXT NOT NULL
);
CREATE UNIQUE INDEX exhibits_by_label ON exhibits (label) WHERE label != '';
ALTER TABLE evidence RENAME TO format_1_evidence;
CREATE TABLE evidence (
    id INTEGER PRIMARY KEY,
    path BLOB NOT NULL,
    label TEXT NOT NULL,
    walked INTEGER NOT NULL,
    run_id INTEGER NOT NULL REFERENCES runs,
    exhibit_id INTEGER REFERENCES exhibits,
    location BLOB NOT NULL,
    UNIQUE (exhibit_id, path)
);
INSERT INTO evidence SELECT *, NULL, path FROM format_1_evidence;
DROP TABLE format_1_evidence;
-- `derive_exhibits` fills the `exhibit_id` columns, and then adds one to this index.
DROP INDEX files_by_status;
ALTER TABLE files ADD COLUMN exhibit_id INTEGER REFERENCES exhibits;
ALTER TABLE files ADD COLUMN absent_run_id INTEGER REFERENCES runs;
ALTER TABLE files ADD COLUMN sparse_hash TEXT;
CREATE INDEX files_absent ON files (content_id, path)
    WHERE absent_run_id IS NOT NULL AND replaced_run_id IS NULL;
CREATE INDEX files_replaced ON files (content_id)
    WHERE replaced_run_id IS NOT NULL AND content_id IS NOT NULL;
ALTER TABLE files ADD COLUMN carved_offset INTEGER;
ALTER TABLE files ADD COLUMN searched INTEGER NOT NULL DEFAULT 0;
ALTER TABLE files ADD COLUMN unexamined TEXT;
ALTER TABLE files ADD COLUMN unexamined_codes TEXT;
CREATE INDEX files_unsearched
    ON files (kind, status, exhibit_id, searched, replaced_run_id, absent_run_id)
    WHERE searched = 0;
CREATE INDEX files_icons ON files (exhibit_id, replaced_run_id, reason_codes)
    WHERE reason_codes = 'icon';
CREATE TABLE remainders (
    file_id INTEGER PRIMARY KEY REFERENCES files,
    origin TEXT NOT NULL,
    extents BLOB NOT NULL,
    listed_extents BLOB NOT NULL,
    carved_bytes INTEGER NOT NULL,
    carved_file_count INTEGER NOT NULL,
    dense_range_count INTEGER NOT NULL,
    open_items TEXT NOT NULL
);
ALTER TABLE decisions ADD COLUMN account TEXT;
ALTER TABLE decisions ADD COLUMN batch_id INTEGER;
ALTER TABLE decisions ADD COLUMN tier INTEGER NOT NULL DEFAULT 0;
ALTER TABLE decisions ADD COLUMN source TEXT;
ALTER TABLE decisions ADD COLUMN origin TEXT;
DROP VIEW current_decisions;
-- In format 1, whose rows have no account, a NULL value withdrew every examiner's decision.
CREATE VIEW standing_decisions AS
SELECT * FROM decisions AS this WHERE value IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM decisions
    WHERE (content_id, subject, concept) = (this.content_id, this.subject, this.concept)
    AND audit_id > this.audit_id AND (value IS NULL AND account IS NULL
        OR examiner = this.examiner AND (tier < 2 OR this.tier = 2))
);
CREATE VIEW current_decisions AS
SELECT * FROM decisions AS outermost WHERE audit_id = (
    SELECT audit_id FROM standing_decisions WHERE (content_id, subject, concept)
        = (outermost.content_id, outermost.subject, outermost.concept)
    ORDER BY tier, iif(tier, audit_id, -audit_id) LIMIT 1
);
CREATE VIEW conflicting_decisions AS
SELECT other.* FROM standing_decisions AS other
CROSS JOIN current_decisions AS chosen USING (content_id, subject, concept)
WHERE (other.subject != 'note' OR other.tier) AND (other.value != chosen.value
    OR other.spans != chosen.spans AND '[]' NOT IN (other.spans, chosen.spans));
ALTER TABLE matches ADD COLUMN distance INTEGER;
ALTER TABLE matches ADD COLUMN time REAL;
CREATE TABLE fingerprints (
    content_id INTEGER PRIMARY KEY REFERENCES contents,
    run_id INTEGER NOT NULL REFERENCES runs,
    linked INTEGER NOT NULL,
    triaged INTEGER NOT NULL,
    pixel_count INTEGER NOT NULL,
    content_fraction REAL NOT NULL,
    moving_seconds REAL,
    keys BLOB NOT NULL,
    frames BLOB NOT NULL
);
CREATE INDEX fingerprints_unlinked ON fingerprints (content_id) WHERE NOT linked;
CREATE TABLE similar_links (
    first_id INTEGER NOT NULL REFERENCES contents,
    second_id INTEGER NOT NULL REFERENCES contents,
    overlap_seconds REAL,
    PRIMARY KEY (first_id, second_id)
) WITHOUT ROWID;
CREATE TABLE similar_groups (
    content_id INTEGER PRIMARY KEY REFERENCES contents,
    group_id INTEGER NOT NULL,
    original_id INTEGER NOT NULL REFERENCES contents,
    overlap_seconds REAL
);
CREATE INDEX similar_groups_by_group ON similar_groups (group_id);
INSERT INTO similar_groups
SELECT content_id, row_number() OVER (ORDER BY min(path)), content_id, duration
FROM files JOIN contents ON contents.id = content_id
WHERE kind IN ('video', 'picture') AND size AND replaced_run_id IS NULL
GROUP BY content_id HAVING count(*) > 1;
ALTER TABLE files ADD COLUMN created REAL;
ALTER TABLE files ADD COLUMN accessed REAL;
ALTER TABLE files ADD COLUMN time_zone TEXT;
ALTER TABLE files ADD COLUMN inode INTEGER;
ALTER TABLE files ADD COLUMN first_sector INTEGER;
ALTER TABLE files ADD COLUMN original_path TEXT;
ALTER TABLE files ADD COLUMN recycled REAL;
ALTER TABLE files ADD COLUMN acquisition TEXT;
ALTER TABLE files ADD COLUMN is_volume INTEGER NOT NULL DEFAULT 0;
-- Format 1 did not record which members have local times.
UPDATE files SET time_zone = 'unknown' WHERE container_id IS NOT NULL AND modified IS NOT NULL;
CREATE INDEX files_acquired ON files (exhibit_id) WHERE acquisition IS NOT NULL;
CREATE INDEX files_volumes ON files (is_volume) WHERE is_volume = 1;
CREATE INDEX contents_with_duration ON contents (duration) WHERE duration IS NOT NULL;
CREATE INDEX IF NOT EXISTS files_by_size ON files (size) WHERE kind = 'video';
"""

MIGRATIONS = [_FORMAT_1, _FORMAT_2]
"""Script N migrates a case from format N to N + 1. Append only: never edit a released script."""
