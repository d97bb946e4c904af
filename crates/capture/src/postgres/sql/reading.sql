-- What any role may call. Each runs with its caller's rights. Rust fills in the names in braces.

-- Whether a role has the gating role and may select every captured column of the source.
CREATE FUNCTION rowtide.holds_rights(who oid, instance int) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM rowtide.instances i JOIN pg_class source ON source.oid = i.source_id
        WHERE i.id = instance
          AND (i.role_name IS NULL OR (SELECT pg_has_role(who, oid, 'MEMBER') FROM pg_roles WHERE rolname = i.role_name))
          AND has_schema_privilege(who, source.relnamespace, 'USAGE')
          AND (has_table_privilege(who, source.oid, 'SELECT') OR NOT EXISTS (
              SELECT FROM rowtide.instance_columns c
              LEFT JOIN pg_attribute ON (attrelid, attnum, attname) = (source.oid, c.source_id, c.source_name)
              WHERE c.instance_id = instance AND has_column_privilege(who, source.oid, attnum, 'SELECT') IS NOT TRUE)));
END $$;

-- The rights that count are those that the caller has on the source at this moment.
CREATE FUNCTION rowtide.may_read_changes(instance int) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = 'rowtide') OR EXISTS (
        SELECT FROM rowtide.instances JOIN pg_roles me ON rolname = current_user
        WHERE id = instance AND rowtide.holds_rights(me.oid, instance) AND NOT row_security_active(source_id::oid));
END $$;

-- A view holds against BYPASSRLS, as a policy would not. With no policy, pg_read_all_data is kept out too.
CREATE VIEW rowtide.readable_ddl WITH (security_barrier) AS
    SELECT * FROM rowtide.ddl WHERE rowtide.may_read_changes(instance_id);
ALTER TABLE rowtide.ddl ENABLE ROW LEVEL SECURITY;

CREATE FUNCTION sys.fn_cdc_increment_lsn(lsn_value bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOR place IN REVERSE length(lsn_value) - 1 .. 0 LOOP
        lsn_value := set_byte(lsn_value, place, (get_byte(lsn_value, place) + 1) % 256);
        EXIT WHEN get_byte(lsn_value, place) <> 0;
    END LOOP;
    RETURN lsn_value;
END $$;

CREATE FUNCTION sys.fn_cdc_decrement_lsn(lsn_value bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOR place IN REVERSE length(lsn_value) - 1 .. 0 LOOP
        lsn_value := set_byte(lsn_value, place, (get_byte(lsn_value, place) + 255) % 256);
        EXIT WHEN get_byte(lsn_value, place) <> 255;
    END LOOP;
    RETURN lsn_value;
END $$;

CREATE FUNCTION rowtide.range_problems(instance int, from_lsn bytea, to_lsn bytea, after_to bytea)
RETURNS TABLE (out_of_range text, gap text)
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    instance_name text := (SELECT name FROM rowtide.instances WHERE id = instance);
    change_table regclass := to_regclass('cdc.' || quote_ident(lower(instance_name COLLATE "C") || '_ct'));
BEGIN
    IF change_table IS NULL THEN
        RETURN;
    ELSIF NOT rowtide.may_read_changes(instance) THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for the changes of ' || instance_name,
            HINT = 'A reader needs SELECT on every captured column, the gating role if there is one, '
                   'and no row security on the source table.';
    END IF;
    -- A table that was rewritten after the snapshot was taken looks empty. The lock keeps it from happening now.
    EXECUTE format('SELECT FROM %s LIMIT 0', change_table);
    IF (SELECT relfilenode FROM pg_class WHERE oid = change_table) IS DISTINCT FROM pg_relation_filenode(change_table) THEN
        RAISE serialization_failure USING MESSAGE = change_table || ' was rewritten during this transaction',
            HINT = 'Try again.';
    END IF;
    RETURN QUERY {range_problems};
END $$;

-- Not strict, and free of the table's columns: it runs once for each query, also with a NULL bound.
CREATE FUNCTION rowtide.check_range(instance int, from_lsn bytea, to_lsn bytea, option text, options text[])
RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    problems record;
BEGIN
    SELECT * INTO STRICT problems FROM rowtide.range_problems(instance, from_lsn, to_lsn, sys.fn_cdc_increment_lsn(to_lsn));
    IF (option = ANY (options)) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('error 313: %L is no row filter option', option),
            HINT = 'Choose from: ' || array_to_string(options, ', ');
    ELSIF problems.out_of_range IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'error 313: ' || problems.out_of_range, HINT = {range_fix};
    ELSIF problems.gap IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'error 313: ' || problems.gap, HINT = {gap_fix};
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION sys.fn_cdc_get_min_lsn(capture_instance text) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE RETURN coalesce(
    (SELECT start_lsn FROM rowtide.instances
     WHERE lower(name COLLATE "C") = lower(rtrim(capture_instance) COLLATE "C") AND rowtide.may_read_changes(id)),
    decode(repeat('00', 10), 'hex'));

CREATE FUNCTION sys.fn_cdc_get_max_lsn() RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE RETURN ({max_lsn});

CREATE FUNCTION sys.fn_cdc_map_lsn_to_time(lsn_value bytea) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE RETURN (SELECT end_time FROM rowtide.transactions WHERE start_lsn = lsn_value);

CREATE FUNCTION sys.fn_cdc_map_time_to_lsn(relational_operator text, tracking_time timestamptz) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE RETURN CASE lower(btrim(relational_operator)) {time_relations} END;

CREATE FUNCTION sys.fn_cdc_get_column_ordinal(capture_instance text, column_name text) RETURNS int
LANGUAGE sql STABLE PARALLEL SAFE RETURN (
    SELECT ordinal FROM rowtide.instance_columns c JOIN rowtide.instances i ON i.id = c.instance_id
    WHERE lower(i.name COLLATE "C") = lower(rtrim(capture_instance) COLLATE "C")
      AND lower(c.name COLLATE "C") = lower(column_name COLLATE "C")
    ORDER BY c.name <> column_name, ordinal LIMIT 1);

-- A mask from before a column was added has no room for its bit.
CREATE FUNCTION sys.fn_cdc_is_bit_set(bit_position int, update_mask bytea) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN CASE
    WHEN bit_position BETWEEN 1 AND 8 * length(update_mask)
        THEN get_byte(update_mask, length(update_mask) - 1 - (bit_position - 1) / 8) & (1 << ((bit_position - 1) % 8)) <> 0
    WHEN bit_position IS NOT NULL AND update_mask IS NOT NULL THEN false END;

CREATE FUNCTION sys.fn_cdc_has_column_changed(capture_instance text, column_name text, update_mask bytea) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN sys.fn_cdc_is_bit_set(sys.fn_cdc_get_column_ordinal(capture_instance, column_name), update_mask);
