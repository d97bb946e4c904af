ALTER TABLE rowtide.tracked_tables
    ADD source regclass,
    ADD key_columns smallint[],
    -- Every trigger that is known to have been in place all along.
    ADD triggers oid[],
    -- For a partitioned table: the version at which its partitions were last accounted for.
    ADD verified_version bigint,
    -- What follows `changetable_` in the names of its functions.
    ADD function_name text;
CREATE INDEX ON rowtide.tracked_tables (source);

-- Keys are text, so that no change of a column's type can make a write fail.
-- An entry under a table's negated id is a break: all history before it is void, and `context` says why.
CREATE TABLE rowtide.tracking_log (
    xid xid8,
    -- Every transaction below this one had ended when the entry was written.
    ended_below xid8,
    at timestamptz,
    -- A lone integer key is its own hash, and then `key` may be NULL.
    key_hash bigint,
    table_id int,
    partition oid,
    op "char",
    key text[] COLLATE "C",
    columns text,
    context text
);
CREATE INDEX ON rowtide.tracking_log (table_id, xid, key_hash);

-- A tick is the set of transactions that a version stands for: those up to `top`, less those in `running`.
CREATE TABLE rowtide.tracking_ticks (
    version bigint NOT NULL,
    top xid8 NOT NULL,
    running xid8[] NOT NULL,
    at timestamptz NOT NULL,
    -- Settled ticks are recorded one after another, so the row versions that they give never change.
    is_settled boolean NOT NULL
);
CREATE INDEX ON rowtide.tracking_ticks (version);
CREATE INDEX ON rowtide.tracking_ticks (is_settled, top, version);
INSERT INTO rowtide.tracking_ticks VALUES (0, '0', '{}', now(), true);

-- The versions between these two may stand for commits that a recovery lost.
CREATE TABLE rowtide.tracking_voids (above bigint PRIMARY KEY, below bigint NOT NULL);

-- PostgreSQL empties an unlogged table in every recovery: crash, base backup, disk snapshot or standby.
CREATE UNLOGGED TABLE rowtide.tracking_timelines (timeline text PRIMARY KEY);

-- Else a publication FOR ALL TABLES would forbid cleanup.
ALTER TABLE rowtide.tracking_log REPLICA IDENTITY FULL;
ALTER TABLE rowtide.tracking_ticks REPLICA IDENTITY FULL;
