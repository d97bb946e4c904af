-- Who may read a table's changes, and since when they are complete.

CREATE FUNCTION rowtide.tracking_may_read(source regclass, key_columns smallint[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((SELECT has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(source)
                            AND bool_and(coalesce(has_column_privilege(source, number, 'SELECT'),
                                                  has_table_privilege(source, 'SELECT')))
                     FROM pg_class, unnest(key_columns) AS number WHERE oid = source GROUP BY relnamespace), false);
END $$;

-- Readers get a view, which holds against BYPASSRLS as a policy would not. Row security with no policy
-- keeps pg_read_all_data off the log itself.
ALTER TABLE rowtide.tracking_log ENABLE ROW LEVEL SECURITY;
CREATE VIEW rowtide.readable_tracking_log WITH (security_barrier) AS
SELECT * FROM rowtide.tracking_log
WHERE (SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = 'rowtide') OR table_id = ANY (ARRAY(
    SELECT id FROM rowtide.tracked_tables WHERE NOT is_retired AND rowtide.tracking_may_read(source, key_columns)));

-- What logged keys mean.
CREATE FUNCTION rowtide.tracking_key_shape(source regclass) RETURNS text LANGUAGE plpgsql STABLE :pinned AS $$
BEGIN
    RETURN (SELECT string_agg(concat_ws(' ', attnum, format_type(atttypid, NULL), attcollation), ', ' ORDER BY attnum)
            FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
            WHERE conrelid = source AND contype = 'p');
END $$;

-- A table and its partitions, by the caller's snapshot and with no lock.
CREATE FUNCTION rowtide.tracking_tree(source regclass) RETURNS SETOF pg_class LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree AS (
        SELECT * FROM pg_class WHERE oid = source
        UNION ALL
        SELECT child.* FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class child ON child.oid = inhrelid
        WHERE tree.relkind = 'p')
    SELECT * FROM tree
$$;

CREATE FUNCTION rowtide.tracking_triggers(id int, source regclass) RETURNS SETOF pg_trigger
LANGUAGE sql STABLE AS $$
    SELECT pg_trigger.* FROM rowtide.tracking_tree(source) AS member JOIN pg_trigger ON tgrelid = member.oid
    WHERE tgname IN ('rowtide_track_' || id, 'rowtide_track_truncate_' || id)
$$;

-- Partitions come and go without a trigger. One that came is harmless if the log explains all its rows.
CREATE FUNCTION rowtide.tracking_partition_problem(tracked rowtide.tracked_tables) RETURNS text
LANGUAGE plpgsql STABLE :pinned AS $$
DECLARE
    verified rowtide.tracking_ticks := rowtide.tracking_tick(tracked.verified_version);
    leaf record;
    held bigint;
BEGIN
    FOR leaf IN
        SELECT tgrelid::regclass AS name, tgenabled, present.oid = ANY (tracked.triggers) AS is_known, logged
        FROM (SELECT oid, tgrelid, tgenabled FROM rowtide.tracking_triggers(tracked.id, tracked.source)
              WHERE tgparentid <> 0) AS present
        FULL JOIN (SELECT partition, sum(CASE op WHEN 'I' THEN 1 WHEN 'D' THEN -1 ELSE 0 END) AS logged
                   FROM (SELECT partition, op FROM rowtide.tracking_beyond(tracked.id, verified.top, verified.running)
                         UNION ALL SELECT partition, op FROM rowtide.tracking_log
                         WHERE table_id = tracked.id AND xid = (SELECT pg_current_xact_id_if_assigned())) AS entry
                   GROUP BY partition) AS written ON partition = tgrelid
    LOOP
        IF leaf.name IS NULL THEN
            RETURN 'a partition was detached or dropped';
        ELSIF NOT leaf.is_known THEN
            EXECUTE format('SELECT count(*) FROM ONLY %s', leaf.name) INTO held;
            IF held <> coalesce(leaf.logged, 0) OR leaf.tgenabled <> 'A' THEN
                RETURN format('the partition %s was attached with rows, or changed without its trigger', leaf.name);
            END IF;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Why a table's log cannot be trusted until tracking starts afresh, or NULL.
CREATE FUNCTION rowtide.tracking_problem(table_id int) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER :pinned AS $$
DECLARE
    tracked rowtide.tracked_tables := (SELECT t FROM rowtide.tracked_tables t WHERE id = table_id);
    present bigint;
    firing bigint;
BEGIN
    -- Our triggers fire ALWAYS. One that was disabled and enabled again does not.
    SELECT count(*), count(*) FILTER (WHERE tgenabled = 'A') INTO present, firing
    FROM pg_trigger WHERE oid = ANY (tracked.triggers);
    RETURN CASE
        WHEN present = 0 THEN 'the table was replaced, or rowtide''s triggers were dropped'
        WHEN present < cardinality(tracked.triggers) AND tracked.verified_version IS NOT NULL
            THEN 'a partition was detached or dropped'
        WHEN firing < cardinality(tracked.triggers) THEN 'rowtide''s triggers were disabled or dropped'
        WHEN rowtide.tracking_key_shape(tracked.source) IS DISTINCT FROM tracked.shape THEN 'its primary key changed'
        WHEN tracked.verified_version IS NOT NULL THEN rowtide.tracking_partition_problem(tracked)
    END;
END $$;

-- The transactions after a version that wrote under this id, with their versions.
CREATE FUNCTION rowtide.tracking_commits(id int, since bigint) RETURNS TABLE (xid xid8, version bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER :pinned AS $$
#variable_conflict use_column
DECLARE
    base rowtide.tracking_ticks := rowtide.tracking_tick(since);
    newest rowtide.tracking_ticks := rowtide.tracking_tick(NULL);
BEGIN
    RETURN QUERY
    SELECT * FROM (
        SELECT xid, rowtide.tracking_version_of(xid) AS version
        FROM (SELECT DISTINCT xid FROM rowtide.tracking_beyond(id, base.top, base.running)) AS writers
        UNION ALL
        SELECT xid, version FROM rowtide.tracking_pending() AS pending
        WHERE EXISTS (SELECT FROM rowtide.tracking_beyond(id, newest.top, newest.running))
        OFFSET 0) AS commits
    WHERE version > since;
END $$;

-- The last break after a version.
CREATE FUNCTION rowtide.tracking_last_break(id int, since bigint, OUT version bigint, OUT cause text)
LANGUAGE plpgsql STABLE SECURITY DEFINER :pinned AS $$
BEGIN
    SELECT commits.version, context INTO version, cause
    FROM rowtide.tracking_commits(-id, since) AS commits,
         LATERAL (SELECT * FROM rowtide.tracking_log WHERE table_id = -id AND xid = commits.xid OFFSET 0) AS entry
    ORDER BY commits.version DESC, at DESC LIMIT 1;
END $$;

CREATE FUNCTION rowtide.tracking_min_valid(tracked rowtide.tracked_tables) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest(tracked.min_valid_version, version)
    FROM rowtide.tracking_last_break(tracked.id, tracked.min_valid_version)
$$;

-- The version to read from, which is the oldest for NULL. Fails unless the answer would be complete.
CREATE FUNCTION rowtide.tracking_baseline(table_id int, since bigint) RETURNS bigint
LANGUAGE plpgsql STABLE :pinned AS $$
DECLARE
    tracked rowtide.tracked_tables := (SELECT t FROM rowtide.tracked_tables t WHERE id = table_id AND NOT is_retired);
    name text := tracked.schema_name || '.' || tracked.table_name;
    reload CONSTANT text := 'reinitialize: take the current version and load the whole table again';
    problem text;
    break record;
BEGIN
    PERFORM rowtide.tracking_is_continuous();
    IF tracked.id IS NULL THEN
        RAISE 'the table is not tracked' USING ERRCODE = :gap, HINT = 'run `rowtide track` on it, then reinitialize';
    ELSIF NOT rowtide.tracking_may_read(tracked.source, tracked.key_columns)
          AND EXISTS (SELECT FROM pg_class WHERE oid = tracked.source) THEN
        RAISE 'permission denied for the changes of %', name USING ERRCODE = 'insufficient_privilege',
            HINT = 'the role needs SELECT on the primary key, and no row security may apply to it';
    END IF;
    problem := rowtide.tracking_problem(table_id);
    IF problem IS NOT NULL THEN
        RAISE 'changes of % may have been missed: %', name, problem
            USING ERRCODE = :gap, HINT = 'run `rowtide track` on it again, then reinitialize';
    -- To an older snapshot, a rewritten table looks empty.
    ELSIF EXISTS (SELECT FROM rowtide.tracking_tree(tracked.source)
                  WHERE relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)) THEN
        RAISE '% was rewritten after this transaction began', name
            USING ERRCODE = 'serialization_failure', HINT = 'try again';
    ELSIF since IS NULL THEN
        RETURN rowtide.tracking_min_valid(tracked);
    END IF;
    break := rowtide.tracking_last_break(table_id, greatest(since, tracked.min_valid_version));
    IF break.version IS NOT NULL THEN
        RAISE 'the history of % starts afresh at version %: %', name, break.version, break.cause
            USING ERRCODE = :gap, HINT = reload;
    ELSIF since < tracked.min_valid_version THEN
        RAISE 'version % is older than the history of %, whose minimum valid version is %',
            since, name, tracked.min_valid_version USING ERRCODE = :out_of_range, HINT = reload;
    ELSIF EXISTS (SELECT FROM rowtide.tracking_voids WHERE since > above AND since < below) THEN
        RAISE 'version % is void: a crash, restore or failover may have lost commits that it stands for', since
            USING ERRCODE = :gap, HINT = reload;
    ELSIF since > (rowtide.tracking_tick(NULL)).version THEN
        IF since > rowtide.tracking_version() THEN
            RAISE 'version % is above the current version %: it is void, or from another server',
                since, rowtide.tracking_version() USING ERRCODE = :out_of_range, HINT = reload;
        END IF;
    END IF;
    RETURN since;
END $$;

CREATE FUNCTION sys.change_tracking_min_valid_version(source regclass) RETURNS bigint
LANGUAGE plpgsql STABLE :pinned AS $$
BEGIN
    PERFORM rowtide.tracking_is_continuous();
    RETURN (SELECT CASE WHEN rowtide.tracking_may_read($1, key_columns) AND rowtide.tracking_problem(id) IS NULL
                        THEN rowtide.tracking_min_valid(tracked) END
            FROM rowtide.tracked_tables tracked WHERE tracked.source = $1 AND NOT is_retired);
END $$;

CREATE VIEW sys.change_tracking_databases AS
SELECT oid AS database_id, auto_cleanup AS is_auto_cleanup_on, retention_period,
       retention_unit::smallint AS retention_period_units,
       (ARRAY['MINUTES', 'HOURS', 'DAYS'])[retention_unit] AS retention_period_units_desc,
       (SELECT max(cleanup_version) FROM rowtide.tracked_tables) AS max_cleanup_version
FROM rowtide.tracking, pg_database WHERE is_on AND datname = current_database();

CREATE VIEW sys.change_tracking_tables AS
SELECT source::oid AS object_id, tracks_columns AS is_track_columns_updated_on,
       sys.change_tracking_min_valid_version(source) AS min_valid_version,
       greatest(begin_version, (rowtide.tracking_last_break(id, min_valid_version)).version) AS begin_version,
       cleanup_version
FROM rowtide.tracked_tables WHERE NOT is_retired AND rowtide.tracking_may_read(source, key_columns);
