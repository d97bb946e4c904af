-- What tells capture of the things that logical decoding leaves out. Only rowtide's owner may call these.
--
-- They write *signals* into the WAL, so that capture meets each at its exact place among the row
-- changes. Anyone may write such a message, so ours carry a secret prefix.

CREATE TABLE rowtide.signal_prefix AS SELECT 'rowtide_' || replace(gen_random_uuid()::text, '-', '') AS prefix;
-- Also against pg_read_all_data.
ALTER TABLE rowtide.signal_prefix ENABLE ROW LEVEL SECURITY;

-- The tables and partitions that we have altered, with the replica identity that they had.
CREATE TABLE rowtide.watched (
    relation regclass PRIMARY KEY,
    root regclass NOT NULL,
    identity "char" NOT NULL,
    identity_index text
);

-- It has no key, and someone may publish all tables.
ALTER TABLE rowtide.capture_state REPLICA IDENTITY FULL;

-- These start over with the server, as in SQL Server, and are not part of a base backup.
ALTER TABLE rowtide.scan_sessions SET UNLOGGED;
ALTER TABLE rowtide.scan_errors SET UNLOGGED;

CREATE FUNCTION rowtide.slot_name() RETURNS text LANGUAGE sql STABLE
RETURN (SELECT 'rowtide_' || oid FROM pg_database WHERE datname = current_database());

CREATE FUNCTION rowtide.as_sent(body text) RETURNS bytea LANGUAGE sql STABLE
RETURN convert_to(body, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END);

CREATE FUNCTION rowtide.signal(body jsonb) RETURNS bigint LANGUAGE sql
RETURN (SELECT pg_logical_emit_message(true, prefix, rowtide.as_sent(body::text)) - '0/0' FROM rowtide.signal_prefix);

-- A table and its partitions, and whether each is as capture needs it.
CREATE FUNCTION rowtide.tree(root oid)
RETURNS TABLE (relation oid, is_leaf boolean, is_logged boolean, is_full boolean, has_trigger boolean)
LANGUAGE sql STABLE BEGIN ATOMIC
    -- Unlike pg_partition_tree, this takes no locks.
    WITH RECURSIVE tree (oid) AS (
        SELECT root
        UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
        JOIN pg_class child ON child.oid = inhrelid AND child.relispartition)
    SELECT c.oid, relkind <> 'p', relkind <> 'f' AND relpersistence = 'p', relreplident = 'f',
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'rowtide_truncate' AND tgenabled = 'A')
    FROM tree JOIN pg_class c USING (oid);
END;

-- The table's `Shape`, or NULL if it is gone.
CREATE FUNCTION rowtide.describe_table(source oid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT jsonb_build_object(
        'id', c.oid::int8, 'schema', nspname, 'name', relname, 'owner', pg_get_userbyid(relowner),
        'membership', (SELECT concat(r.oid, '/', p.xmin) FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
                       WHERE pubname = 'rowtide' AND prrelid = c.oid AND prqual IS NULL AND prattrs IS NULL),
        'files', tree.files, 'leaves', tree.leaves, 'attachments', tree.attachments, 'is_watched', tree.is_watched,
        'problem', CASE
            WHEN NOT tree.is_logged THEN 'it or one of its partitions is unlogged or foreign'
            WHEN relispartition THEN 'it has become a partition'
            WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)
                THEN 'it has a virtual generated column' END,
        'columns', (SELECT coalesce(jsonb_agg(jsonb_build_object(
                'id', attnum, 'name', attname, 'type_id', atttypid::int8, 'modifier', atttypmod,
                'is_generated', attgenerated <> '', 'version', a.xmin::text,
                'is_filled', EXISTS (SELECT FROM pg_attribute
                                     WHERE attrelid = ANY (tree.leaves::oid[]) AND attname = a.attname AND atthasmissing),
                'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid ORDER BY oid)) ORDER BY attnum), '[]')
            FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        'last_column', relnatts,
        'keys', (SELECT coalesce(jsonb_agg(jsonb_build_object(
                'index', (SELECT relname FROM pg_class WHERE oid = indexrelid), 'columns', indkey[0:indnkeyatts - 1],
                'is_primary', indisprimary, 'is_deferrable', NOT indimmediate) ORDER BY indexrelid), '[]')
            FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
                AND NOT EXISTS (SELECT FROM pg_attribute
                                WHERE attrelid = c.oid AND attnum = ANY (indkey[0:indnkeyatts - 1]) AND NOT attnotnull)))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
    LATERAL (SELECT coalesce(sum(relfilenode::int8), 0) AS files, bool_and(is_logged) AS is_logged,
                    coalesce(array_agg(relation::int8 ORDER BY relation) FILTER (WHERE is_leaf), '{}') AS leaves,
                    coalesce(jsonb_object_agg(relation, i.xmin::text) FILTER (WHERE relation <> c.oid), '{}') AS attachments,
                    bool_and(is_full AND (has_trigger OR NOT is_leaf)) AS is_watched
             FROM rowtide.tree(c.oid) JOIN pg_class ON oid = relation
             LEFT JOIN pg_inherits i ON inhrelid = relation AND relation <> c.oid) AS tree
    WHERE c.oid = source AND relkind IN ('r', 'p'));
END $$;

-- Runs DDL of our own, which the event trigger must not report.
CREATE FUNCTION rowtide.alter_quietly(statement text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('rowtide.is_altering', 'on', true);
    EXECUTE statement;
    PERFORM set_config('rowtide.is_altering', '', true);
END $$;

-- Puts back the root's tables as they were, but for those in `kept`.
CREATE FUNCTION rowtide.unwatch(source oid, kept oid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was rowtide.watched;
    identity_index text;
BEGIN
    -- First, since a published table with no identity refuses updates.
    IF source <> ALL (kept) AND EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
                                        WHERE pubname = 'rowtide' AND prrelid = source) THEN
        PERFORM rowtide.alter_quietly(format('ALTER PUBLICATION rowtide DROP TABLE ONLY %s', source::regclass));
    END IF;
    FOR was IN DELETE FROM rowtide.watched WHERE root = source AND relation::oid <> ALL (kept) RETURNING * LOOP
        IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = was.relation AND tgname = 'rowtide_truncate') THEN
            PERFORM rowtide.alter_quietly(format('DROP TRIGGER rowtide_truncate ON %s', was.relation));
        END IF;
        CONTINUE WHEN was.identity = 'f' OR NOT EXISTS (SELECT FROM pg_class WHERE oid = was.relation AND relreplident = 'f');
        SELECT 'USING INDEX ' || quote_ident(relname) INTO identity_index FROM pg_index JOIN pg_class c ON c.oid = indexrelid
        WHERE indrelid = was.relation AND relname = was.identity_index;
        PERFORM rowtide.alter_quietly(format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', was.relation,
            coalesce(identity_index, CASE was.identity WHEN 'n' THEN 'NOTHING' ELSE 'DEFAULT' END)));
    END LOOP;
END $$;

-- Whether we can read all rows of a table safely. Planning a query runs the functions in the table's
-- indexes and statistics, which would give their authors our rights.
CREATE FUNCTION rowtide.may_read_rows(relation oid) RETURNS boolean LANGUAGE sql STABLE
RETURN has_table_privilege(relation, 'SELECT') AND NOT row_security_active(relation) AND NOT EXISTS (
    SELECT FROM pg_depend part JOIN pg_depend used USING (classid, objid)
    LEFT JOIN pg_operator o ON (used.refclassid, used.refobjid) = ('pg_operator'::regclass, o.oid)
    JOIN pg_proc f ON f.oid = CASE used.refclassid WHEN 'pg_proc'::regclass THEN used.refobjid ELSE oprcode::oid END
    WHERE (part.refclassid, part.refobjid) = ('pg_class'::regclass, relation)
      AND classid IN ('pg_class'::regclass, 'pg_statistic_ext'::regclass) AND NOT pg_has_role(proowner, current_user, 'USAGE'));

-- Whether a partition that is new to us can have had rows that were not published as its root's.
CREATE FUNCTION rowtide.brings_rows(leaf oid) RETURNS boolean LANGUAGE plpgsql SET constraint_exclusion = off AS $$
DECLARE
    created xid := (SELECT t.xmin FROM pg_class c JOIN pg_type t ON t.oid = reltype WHERE c.oid = leaf);
    was_filled_at_once boolean;
BEGIN
    IF pg_relation_filenode(leaf) <> leaf THEN
        RETURN true;
    ELSIF pg_relation_size(leaf) = 0 THEN
        RETURN false;
    ELSIF NOT rowtide.may_read_rows(leaf) THEN
        RETURN true;
    END IF;
    EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE xmin = $1)', leaf::regclass) INTO was_filled_at_once USING created;
    RETURN was_filled_at_once OR NOT (SELECT xmin FROM pg_inherits WHERE inhrelid = leaf) = created;
END $$;

-- Gives a table and its partitions whole before-images and the TRUNCATE trigger. Returns whether a
-- partition's rows may have come or gone unseen. `is_prompt` says that no time has passed since the DDL.
CREATE FUNCTION rowtide.watch(source oid, is_prompt boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    part record;
    has_strays boolean := false;
BEGIN
    PERFORM rowtide.unwatch(source, ARRAY(SELECT relation FROM rowtide.tree(source)));
    FOR part IN SELECT t.*, w.relation IS NULL AS is_new
                FROM rowtide.tree(source) t LEFT JOIN rowtide.watched w ON (w.relation, w.root) = (t.relation, source) LOOP
        IF part.is_leaf AND part.relation <> source AND NOT has_strays
                AND EXISTS (SELECT FROM rowtide.instances WHERE source_id = source) THEN
            has_strays := CASE WHEN part.is_new THEN rowtide.brings_rows(part.relation)
                               ELSE NOT (part.has_trigger OR is_prompt) END;
        END IF;
        IF part.is_new THEN
            INSERT INTO rowtide.watched
            SELECT oid, source, relreplident, (SELECT relname FROM pg_index JOIN pg_class i ON i.oid = indexrelid
                                               WHERE indrelid = part.relation AND indisreplident)
            FROM pg_class WHERE oid = part.relation ON CONFLICT (relation) DO UPDATE SET root = source;
        END IF;
        IF NOT part.is_full THEN
            PERFORM rowtide.alter_quietly(format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', part.relation::regclass));
        END IF;
        IF part.is_leaf AND NOT part.has_trigger THEN
            PERFORM rowtide.alter_quietly(format(
                'CREATE OR REPLACE TRIGGER rowtide_truncate BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION rowtide.on_truncate();
                 ALTER TABLE %1$s ENABLE ALWAYS TRIGGER rowtide_truncate', part.relation::regclass));
        END IF;
    END LOOP;
    RETURN has_strays;
END $$;

CREATE FUNCTION rowtide.publish(source oid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF rowtide.describe_table(source) ->> 'membership' IS NULL THEN
        -- It may be a member with a row filter or a column list.
        PERFORM rowtide.alter_quietly(format('ALTER PUBLICATION rowtide DROP TABLE ONLY %s', source::regclass))
        FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE pubname = 'rowtide' AND prrelid = source;
        PERFORM rowtide.alter_quietly(format('ALTER PUBLICATION rowtide ADD TABLE ONLY %s', source::regclass));
    END IF;
END $$;

-- Mends what DDL has undone, and signals the table's shape. `command` is NULL unless the DDL is in this
-- transaction. `attach` is an instance that the table takes over. The caller holds a lock on the table.
CREATE FUNCTION rowtide.announce(source oid, command text, attach int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    shape jsonb := rowtide.describe_table(source);
    has_strays boolean := false;
BEGIN
    IF shape IS NULL OR shape ->> 'problem' IS NOT NULL THEN
        -- With a virtual column, staying published would make the application's updates fail.
        PERFORM rowtide.unwatch(source, '{}');
    ELSE
        has_strays := rowtide.watch(source, command IS NOT NULL);
        PERFORM rowtide.publish(source) WHERE attach IS NOT NULL;
    END IF;
    PERFORM rowtide.signal(jsonb_build_object('kind', 'shape', 'table', source::int8, 'shape', rowtide.describe_table(source),
        'command', command, 'attach', attach, 'has_strays', has_strays));
END $$;

-- Signals each row of `relation`, which is `source` or one of its partitions, as inserted or truncated.
CREATE FUNCTION rowtide.signal_rows(source oid, relation regclass, are_inserted boolean) RETURNS void
LANGUAGE plpgsql SET row_security = off SET constraint_exclusion = off {display_settings} AS $$
BEGIN
    PERFORM rowtide.signal(jsonb_build_object('kind', 'rows', 'shape', rowtide.describe_table(source), 'are_inserted', are_inserted));
    EXECUTE format('SELECT count(pg_logical_emit_message(true, $1, rowtide.as_sent(ROW(%s)::text))) FROM ONLY %s',
        (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
         WHERE attrelid = source AND attnum > 0 AND NOT attisdropped AND attgenerated = ''), relation)
    USING (SELECT prefix FROM rowtide.signal_prefix);
END $$;

CREATE FUNCTION rowtide.on_truncate() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source oid := (SELECT root FROM rowtide.watched WHERE relation = TG_RELID);
    modes text[] := ARRAY(SELECT on_truncate FROM rowtide.instances WHERE source_id = source);
    cause text := 'it was truncated';
BEGIN
    -- A restored copy has no slot, and a detached partition is no longer part of its root.
    IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = rowtide.slot_name())
            OR NOT EXISTS (SELECT FROM rowtide.tree(source) WHERE relation = TG_RELID) THEN
        RETURN NULL;
    ELSIF 'refuse' = ANY (modes) THEN
        RAISE object_in_use USING HINT = 'Use DELETE, or enable the table with another --on-truncate.',
            MESSAGE = format('error 4711: cannot truncate %s, because it is enabled for Change Data Capture', TG_RELID::regclass);
    ELSIF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        cause := cause || ' under a snapshot that may not see all its rows';
    ELSIF 'gap' = ALL (modes) AND modes <> '{}' THEN
        NULL;
    ELSIF NOT rowtide.may_read_rows(TG_RELID) THEN
        cause := cause || ', and its rows could not be read safely';
    ELSE
        BEGIN
            PERFORM rowtide.signal_rows(source, TG_RELID, false);
            RETURN NULL;
        EXCEPTION WHEN OTHERS THEN
            cause := format('%s, and its rows could not be read (SQLSTATE %s)', cause, SQLSTATE);
        END;
    END IF;
    PERFORM rowtide.signal(jsonb_build_object('kind', 'truncated', 'table', source::int8, 'cause', cause));
    RETURN NULL;
END $$;

-- The running query's statements that define this table. The rest of it may hold anyone's data.
CREATE FUNCTION rowtide.ddl_text(table_name text) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT coalesce(nullif(current_setting('rowtide.ddl_text', true), ''), string_agg(statement, '; '), '')
        FROM (VALUES ($re$--[^\n]*(?:\n|$)|/\*(?:[^*]|\*+[^*/])*\*+/$re$, '[\s".,()]+')) AS pattern (remark, word_break),
             regexp_matches(left(current_query(), 100000), $re$(?:[^;'"/-]|'[^']*'|"[^"]*"|-(?!-)|/(?!\*)|$re$ || remark || ')+', 'g') AS piece,
             regexp_replace(piece[1], '^(?:\s|' || remark || ')+|\s+$', '', 'g') AS statement
        WHERE statement ~* '^(alter|create|drop)\s+table\s'
          AND regexp_split_to_array(lower(table_name), word_break) <@ regexp_split_to_array(lower(statement), word_break));

CREATE FUNCTION rowtide.on_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    touched oid[];
    source record;
BEGIN
    IF current_setting('rowtide.is_altering', true) = 'on' OR TG_EVENT = 'sql_drop' AND TG_TAG = 'ALTER TABLE' THEN
        RETURN;
    ELSIF TG_EVENT = 'sql_drop' THEN
        touched := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects() WHERE classid = 'pg_class'::regclass);
    ELSE
        touched := ARRAY(SELECT unnest(ARRAY[objid, pg_partition_root(objid)::oid])
                         FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass);
    END IF;
    FOR source IN SELECT DISTINCT root, coalesce((SELECT relname::text FROM pg_class WHERE oid = root),
                                                 (SELECT min(source_table) FROM rowtide.instances WHERE source_id = root)) AS name
                  FROM rowtide.watched WHERE relation = ANY (touched::regclass[]) LOOP
        PERFORM rowtide.announce(source.root, rowtide.ddl_text(source.name), NULL)
        FROM pg_replication_slots WHERE slot_name = rowtide.slot_name();
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    -- The application's DDL must go through. Capture finds the change in the catalog.
    RETURN;
END $$;

-- Fills a change table's column, which someone's view reads, from the column that has replaced it.
CREATE FUNCTION rowtide.feed_old_column() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    converted jsonb;
BEGIN
    EXECUTE (SELECT format('SELECT jsonb_build_object(%L, ($1).%I::text::%s)', was.attname, heir.attname, format_type(was.atttypid, -1))
             FROM pg_attribute was JOIN pg_attribute heir USING (attrelid)
             WHERE attrelid = TG_RELID AND was.attnum = TG_ARGV[0]::int AND heir.attnum = TG_ARGV[1]::int) INTO converted USING NEW;
    RETURN jsonb_populate_record(NEW, converted);
EXCEPTION WHEN data_exception THEN
    RETURN NEW;
END $$;
