-- Capture format 1. SQLite takes these type names too.

CREATE TABLE rowtide.capture_state (
    -- Rises when settings change or another process takes over. A scan that began before is void.
    generation bigint NOT NULL,
    is_logging boolean NOT NULL,
    -- All below this LSN is stored, as is all up to the newest of the transactions.
    position bytea NOT NULL,
    -- SQLite: an entry's position in the log is this plus its number.
    log_base bigint NOT NULL,
    -- The catalog's fingerprint when tables were last compared with it, and the LSN of that moment.
    catalog text NOT NULL,
    verified_lsn bytea NOT NULL,
    -- The maximum LSN when an instance was last disabled.
    disabled_lsn bytea NOT NULL,
    last_instance_id int NOT NULL
);

CREATE TABLE rowtide.instances (
    id int PRIMARY KEY,
    name text NOT NULL UNIQUE,
    source_schema text NOT NULL,
    source_table text NOT NULL,
    -- A regclass, so that a dump names the table.
    source_id regclass,
    is_attached boolean NOT NULL,
    start_lsn bytea NOT NULL,
    role_name text,
    index_name text,
    key_is_deferrable boolean NOT NULL,
    wants_net_changes boolean NOT NULL,
    tablespace_name text,
    follows_columns boolean NOT NULL,
    on_truncate text NOT NULL,
    created_at timestamptz NOT NULL,
    enabled_schema text NOT NULL,
    enabled_table text NOT NULL,
    capture_from bytea NOT NULL,
    -- JSON: the source table as of the stored position.
    shape text NOT NULL,
    -- SQLite: the rows that the source has as of the stored position.
    row_count bigint
);

CREATE TABLE rowtide.instance_columns (
    instance_id int NOT NULL,
    ordinal int NOT NULL,
    name text NOT NULL,
    source_name text,
    source_id int NOT NULL,
    declared_type text NOT NULL,
    portable_type text NOT NULL,
    storage_type text NOT NULL,
    is_binary boolean NOT NULL,
    is_generated boolean NOT NULL,
    key_ordinal int,
    PRIMARY KEY (instance_id, ordinal)
);

CREATE INDEX rowtide_transactions_by_time ON rowtide.transactions (end_time);

CREATE TABLE rowtide.ddl (
    instance_id int NOT NULL,
    lsn bytea NOT NULL,
    place int NOT NULL,
    happened_at timestamptz NOT NULL,
    command text NOT NULL,
    changes_type boolean NOT NULL,
    changes_values boolean NOT NULL,
    PRIMARY KEY (instance_id, lsn, place)
);

CREATE TABLE rowtide.gaps (
    instance_id int NOT NULL,
    after_lsn bytea NOT NULL,
    until_lsn bytea,
    cause text NOT NULL,
    found_at timestamptz NOT NULL,
    PRIMARY KEY (instance_id, after_lsn, cause)
);

-- JSON, since nothing queries it.
CREATE TABLE rowtide.capture_patterns (pattern text PRIMARY KEY, rule text NOT NULL);

CREATE TABLE rowtide.jobs (
    job_type text PRIMARY KEY,
    job_id text NOT NULL,
    is_started boolean NOT NULL,
    maxtrans int NOT NULL,
    maxscans int NOT NULL,
    continuous boolean NOT NULL,
    pollinginterval bigint NOT NULL,
    retention bigint NOT NULL,
    threshold bigint NOT NULL,
    consumer_limit bigint NOT NULL,
    schedule text,
    last_run timestamptz,
    is_dropped boolean NOT NULL
);

CREATE TABLE rowtide.scan_sessions (
    session_id bigint PRIMARY KEY,
    start_time timestamptz NOT NULL,
    end_time timestamptz NOT NULL,
    duration_us bigint NOT NULL,
    latency_us bigint NOT NULL,
    first_lsn bytea NOT NULL,
    last_lsn bytea NOT NULL,
    last_commit_time timestamptz,
    tran_count bigint NOT NULL,
    log_record_count bigint NOT NULL,
    schema_change_count bigint NOT NULL,
    command_count bigint NOT NULL,
    empty_scan_count bigint NOT NULL,
    error_count bigint NOT NULL
);

CREATE TABLE rowtide.scan_errors (
    session_id bigint PRIMARY KEY,
    entry_time timestamptz NOT NULL,
    message text NOT NULL
);
