-- What the triggers call. Nothing here may raise an error, whatever was done to the table.

-- A column's name as it is now, and not as the caller's snapshot has it. IMMUTABLE, so that it runs
-- once for each plan; a plan that names the table ends with its next ALTER.
CREATE FUNCTION rowtide.tracking_column_name(source regclass, number int) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (pg_identify_object_as_address('pg_class'::regclass, source, number)).object_names[3];

-- All of them by number, with NULL for dropped ones.
CREATE FUNCTION rowtide.tracking_column_names(source regclass) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[] := '{}';
    next text;
BEGIN
    LOOP
        next := rowtide.tracking_column_name(source, cardinality(names) + 1);
        EXIT WHEN next IS NULL;
        names := names || CASE WHEN next NOT LIKE '........pg.dropped.%' THEN next END;
    END LOOP;
    RETURN names;
END $$;

-- A row's key, for a trigger whose table has been altered since it was written.
CREATE FUNCTION rowtide.tracking_key(source_row anyelement, names text[], key_columns int[], OUT key text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp :display AS $$
BEGIN
    EXECUTE (SELECT 'SELECT ARRAY[' || string_agg(
                 'concat(' || coalesce('($1).' || quote_ident(names[number]), 'NULL') || ')', ', ' ORDER BY place) || ']'
             FROM unnest(key_columns) WITH ORDINALITY AS part (number, place))
    INTO key USING source_row;
END $$;

-- Folded when planned, if it is given a NULL of the type in question.
CREATE FUNCTION rowtide.tracking_is_integer(anyelement) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT pg_catalog.pg_typeof($1) OPERATOR(pg_catalog.=) ANY ('{21, 23, 20}'::pg_catalog.oid[])
$$;

-- The hash of a key that was an integer when the trigger was written, and may no longer be one.
CREATE FUNCTION rowtide.tracking_number(key text[]) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN key[1] COLLATE "C" !~ '^-?[0-9]{1,19}$' THEN 0
            WHEN key[1]::numeric BETWEEN -9223372036854775808 AND 9223372036854775807 THEN key[1]::bigint ELSE 0 END;

-- The numbers of the columns that differ, likewise.
CREATE FUNCTION rowtide.tracking_differences(old_row anyelement, new_row anyelement, names text[], OUT columns text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE (SELECT format('SELECT array_to_string(ARRAY[%s]::int[], '','')', string_agg(format(
                 'CASE WHEN record_image_ne(ROW(($1).%1$I), ROW(($2).%1$I)) THEN %2$s END', name, number), ', '))
             FROM unnest(names) WITH ORDINALITY AS part (name, number) WHERE name IS NOT NULL)
    INTO columns USING old_row, new_row;
END $$;

CREATE FUNCTION rowtide.tracking_break(id int, cause text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO rowtide.tracking_log (xid, ended_below, at, table_id, key_hash, context)
    VALUES (pg_current_xact_id(), pg_snapshot_xmin(pg_current_snapshot()), clock_timestamp(), -id, 0, cause)
$$;

-- Labels the changes that this transaction makes from here on.
CREATE FUNCTION sys.change_tracking_context(context bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF length(context) > 128 THEN
        RAISE 'a change context holds at most 128 bytes' USING ERRCODE = 'string_data_right_truncation';
    END IF;
    PERFORM set_config('rowtide.change_context', coalesce(E'\\x' || encode(context, 'hex'), ''), true);
END $$;
