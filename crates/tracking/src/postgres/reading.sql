-- What the queries of sql.rs read from. These run with the caller's rights.

CREATE FUNCTION rowtide.tracking_entries(id int, baseline bigint)
RETURNS TABLE (version bigint, seq timestamptz, op text, key text[], columns text, context text)
LANGUAGE plpgsql STABLE :pinned AS $$
BEGIN
    RETURN QUERY
    SELECT commits.version, entry.at, entry.op::text, coalesce(entry.key, ARRAY[entry.key_hash::text]),
           nullif(entry.columns, ''), entry.context
    FROM rowtide.tracking_commits(id, baseline) AS commits,
         LATERAL (SELECT * FROM rowtide.readable_tracking_log WHERE table_id = id AND xid = commits.xid OFFSET 0) AS entry;
END $$;

-- For each [id, version] in a list: false only if reading the table from there would succeed with no rows.
CREATE FUNCTION rowtide.tracking_have_news(tables json) RETURNS SETOF boolean
LANGUAGE plpgsql STABLE :pinned AS $$
BEGIN
    RETURN QUERY
    SELECT EXISTS (SELECT FROM rowtide.tracking_beyond(asked.id, base.top, base.running))
        OR EXISTS (SELECT FROM rowtide.tracking_beyond(-asked.id, base.top, base.running))
        OR NOT EXISTS (SELECT FROM rowtide.tracked_tables WHERE id = asked.id AND min_valid_version <= since)
        OR rowtide.tracking_problem(asked.id) IS NOT NULL
    FROM json_array_elements(tables) AS pair,
         LATERAL (SELECT (pair ->> 0)::int, (pair ->> 1)::bigint) AS asked (id, since),
         rowtide.tracking_tick(since) AS base;
END $$;

-- The last change of a present row. The log has no index by key alone, which would slow every
-- writer: the row's own xmin nearly always names the transaction, and otherwise bounds the search.
CREATE FUNCTION rowtide.tracking_last_change(id int, baseline bigint, row_key text[], hash bigint, row_xmin xid)
RETURNS TABLE (version bigint, context text) LANGUAGE plpgsql STABLE :pinned AS $$
#variable_conflict use_column
DECLARE
    horizon bigint := pg_snapshot_xmax(pg_current_snapshot())::text;
    age bigint := ((horizon - row_xmin::text::bigint + 2147483648) & 4294967295) - 2147483648;
    writer xid8 := greatest(horizon - age, 0)::text;
    me xid8 := pg_current_xact_id_if_assigned();
    entries rowtide.readable_tracking_log[] := ARRAY(
        SELECT entry FROM rowtide.readable_tracking_log entry
        WHERE table_id = id AND xid = writer AND key_hash = hash AND (key = row_key) IS NOT FALSE
          AND xid IS DISTINCT FROM me);
BEGIN
    IF cardinality(entries) = 0 THEN
        IF row_xmin IS NULL OR writer >= coalesce(me, horizon::text::xid8) THEN
            writer := horizon::text;
        END IF;
        entries := ARRAY(
            SELECT entry FROM rowtide.readable_tracking_log entry
            WHERE table_id = id AND xid <= writer AND key_hash = hash AND (key = row_key) IS NOT FALSE
              AND xid IS DISTINCT FROM me);
    END IF;
    RETURN QUERY
    SELECT version, context FROM (
        SELECT coalesce(rowtide.tracking_version_of(xid), rowtide.tracking_pending_version(xid)) AS version, at, context
        FROM unnest(entries) AS entry OFFSET 0) AS changes
    WHERE version > baseline ORDER BY version DESC, at DESC LIMIT 1;
END $$;

-- What a per-table function needs to find its table under today's names: the table, xmin, and the key.
CREATE FUNCTION rowtide.tracking_names(table_id int) RETURNS text[] LANGUAGE plpgsql STABLE :pinned AS $$
BEGIN
    RETURN (
        SELECT ARRAY[source::text, CASE WHEN has_table_privilege(source, 'SELECT') THEN 'source.xmin' ELSE 'NULL' END]
               || ARRAY(SELECT quote_ident(attname) FROM unnest(key_columns) WITH ORDINALITY AS part (number, place)
                        JOIN pg_attribute ON attrelid = source AND attnum = number ORDER BY place)
        FROM rowtide.tracked_tables WHERE id = table_id);
END $$;

-- Any session may set the context to any text, which counts as its own bytes unless it is hex.
CREATE FUNCTION rowtide.tracking_context(setting text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN setting OPERATOR(pg_catalog.~) E'^\\\\x([0-9a-fA-F]{2})*$'
                THEN pg_catalog.decode(pg_catalog.substr(setting, 3), 'hex')
                WHEN setting OPERATOR(pg_catalog.<>) ''
                THEN pg_catalog.substr(pg_catalog.convert_to(setting, 'UTF8'), 1, 128) END
$$;

-- SQL Server's layout: four zero bytes, then each column's number as a little-endian int32.
CREATE FUNCTION rowtide.tracking_mask(numbers text) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT string_agg(int4send((number & 255) << 24 | ((number >> 8) << 16)), '' ORDER BY number)
            FROM (SELECT DISTINCT unnest(0 || string_to_array(numbers, ',')::int[]) AS number) AS listed);
END $$;

CREATE FUNCTION sys.change_tracking_is_column_in_mask(column_id int, mask bytea) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF length(mask) < 8 OR length(mask) % 4 <> 0 THEN
        RAISE 'this is no value of sys_change_columns' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN mask IS NULL OR EXISTS (SELECT FROM generate_series(4, length(mask) - 4, 4) AS place
                                   WHERE get_byte(mask, place) + get_byte(mask, place + 1) * 256 = column_id);
END $$;
