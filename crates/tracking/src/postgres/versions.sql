-- How transactions get versions. The argument is in mod.rs.

CREATE FUNCTION rowtide.tracking_identity(OUT fingerprint text, OUT timeline text)
LANGUAGE plpgsql STABLE SECURITY DEFINER :pinned AS $$
BEGIN
    SELECT * INTO fingerprint, timeline FROM (:fingerprint) AS own;
END $$;

-- Whether commits may be counted: not on a standby, nor between a recovery and `tracking_resume`.
CREATE FUNCTION rowtide.tracking_is_continuous() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER :pinned AS $$
DECLARE
    own record := rowtide.tracking_identity();
BEGIN
    IF own.fingerprint <> (SELECT fingerprint FROM rowtide.binding) THEN
        RAISE 'this database is a restored or moved copy, so its change tracking versions are void'
            USING ERRCODE = :passive, HINT = 'run `rowtide adopt`, then reload each consumer';
    ELSIF own.timeline IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM rowtide.tracking_timelines WHERE timeline = own.timeline);
END $$;

-- Goes on after a recovery, from a version that no other line of history has reached.
CREATE FUNCTION rowtide.tracking_resume() RETURNS void LANGUAGE plpgsql :pinned AS $$
DECLARE
    newest rowtide.tracking_ticks;
    fresh bigint;
BEGIN
    IF pg_try_advisory_xact_lock(hashtext('rowtide'), hashtext('tracking_resume')) THEN
        INSERT INTO rowtide.tracking_timelines SELECT timeline FROM rowtide.tracking_identity();
        PERFORM rowtide.tracking_promote();
        newest := rowtide.tracking_tick(NULL);
        fresh := greatest(newest.version + 1, extract(epoch FROM clock_timestamp()) * 1000000);
        INSERT INTO rowtide.tracking_voids VALUES (newest.version, fresh);
        INSERT INTO rowtide.tracking_ticks VALUES (fresh, newest.top, newest.running, now(), true);
    END IF;
EXCEPTION WHEN unique_violation THEN
    -- Another session has done it since this one's snapshot.
END $$;

-- The greatest tick that is at most this version, or the newest.
CREATE FUNCTION rowtide.tracking_tick(at_most bigint) RETURNS rowtide.tracking_ticks
LANGUAGE plpgsql STABLE :pinned AS $$
BEGIN
    RETURN (SELECT tick FROM rowtide.tracking_ticks tick
            WHERE version <= coalesce(at_most, 9223372036854775807) ORDER BY version DESC LIMIT 1);
END $$;

CREATE FUNCTION rowtide.tracking_settled_version() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT version FROM rowtide.tracking_ticks WHERE is_settled ORDER BY top DESC, version DESC LIMIT 1);
END $$;

-- A table's committed entries that a tick does not cover. Neither branch reads what is sure to be uncommitted.
CREATE FUNCTION rowtide.tracking_beyond(id int, top xid8, running xid8[]) RETURNS SETOF rowtide.tracking_log
LANGUAGE sql STABLE AS $$
    SELECT * FROM rowtide.tracking_log
    WHERE table_id = id AND xid > top AND xid < (SELECT pg_snapshot_xmax(pg_current_snapshot()))
      AND xid IS DISTINCT FROM (SELECT pg_current_xact_id_if_assigned())
    UNION ALL
    SELECT * FROM rowtide.tracking_log
    WHERE table_id = id AND xid = ANY (ARRAY(
        SELECT ended FROM unnest(running) AS ended
        WHERE pg_visible_in_snapshot(ended, (SELECT pg_current_snapshot()))
          AND ended IS DISTINCT FROM pg_current_xact_id_if_assigned()))
$$;

-- The commits after the newest tick. One gets a version of its own if all the later ones saw it
-- end; the others, and all but the last 10,000, share the next such version.
CREATE FUNCTION rowtide.tracking_pending() RETURNS TABLE (xid xid8, at timestamptz, version bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER :pinned AS $$
#variable_conflict use_column
DECLARE
    newest rowtide.tracking_ticks := rowtide.tracking_tick(NULL);
BEGIN
    RETURN QUERY
    WITH commits AS (
        SELECT xid, max(at) AS at, max(ended_below) AS ended_below
        FROM rowtide.tracked_tables, unnest(ARRAY[id, -id]) AS log_id,
             LATERAL (SELECT xid, at, ended_below
                      FROM rowtide.tracking_beyond(log_id, newest.top, newest.running) OFFSET 0) AS entry
        GROUP BY xid
    ), placed AS (
        SELECT xid, at, count(*) OVER later AS followers, count(*) OVER () AS total,
               coalesce(min(ended_below) OVER later > xid, true) AS was_seen
        FROM commits WINDOW later AS (ORDER BY xid DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
    SELECT xid, at, newest.version + total
           - max(followers) FILTER (WHERE was_seen AND followers < 10000) OVER (ORDER BY xid DESC)
    FROM placed;
END $$;

-- The ticks that would record the pending commits.
CREATE FUNCTION rowtide.tracking_new_ticks() RETURNS SETOF rowtide.tracking_ticks
LANGUAGE plpgsql STABLE :pinned AS $$
DECLARE
    newest rowtide.tracking_ticks := rowtide.tracking_tick(NULL);
    -- A snapshot does not list its own transaction.
    uncommitted xid8[] := ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())) || pg_current_xact_id_if_assigned();
BEGIN
    RETURN QUERY
    SELECT version, greatest(newest.top, last),
           ARRAY(SELECT other FROM unnest(uncommitted) AS other WHERE other < greatest(newest.top, last)
                 UNION SELECT other FROM unnest(newest.running) AS other WHERE other > last),
           at, false
    FROM (SELECT version, max(xid) AS last, max(at) AS at FROM rowtide.tracking_pending() GROUP BY version) AS batch;
END $$;

-- A transaction's version, or NULL while it is pending. Its callers pin the settings.
CREATE FUNCTION rowtide.tracking_version_of(writer xid8) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT version FROM rowtide.tracking_ticks
         WHERE is_settled AND top >= writer AND writer <> ALL (running) ORDER BY top, version LIMIT 1),
        (SELECT version FROM rowtide.tracking_ticks
         WHERE NOT is_settled AND top >= writer AND writer <> ALL (running)
           AND version + 0 > (SELECT rowtide.tracking_settled_version())
         ORDER BY top, version LIMIT 1));
END $$;

-- The version of a pending commit. A query may ask for each of its rows, so the answers are kept for its
-- duration, as the lowest version and then `,xid=version` for each commit that has a higher one.
CREATE FUNCTION rowtide.tracking_pending_version(writer xid8) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    moment text := statement_timestamp()::text || pg_current_snapshot() || ';';
    known text := current_setting('rowtide.pending_versions', true);
BEGIN
    IF starts_with(known, moment) IS NOT TRUE THEN
        SELECT concat(moment, min(version), string_agg(concat(',', xid, '=', version), '') FILTER (WHERE version > lowest))
        INTO known FROM (SELECT *, min(version) OVER () AS lowest FROM rowtide.tracking_pending()) AS pending;
        PERFORM set_config('rowtide.pending_versions', known, true);
    END IF;
    known := coalesce(nullif(split_part(known, concat(',', writer, '='), 2), ''), split_part(known, ';', 2));
    RETURN nullif(split_part(left(known, 21), ',', 1), '');
END $$;

-- The version of the caller's snapshot, without recording it.
CREATE FUNCTION rowtide.tracking_version() RETURNS bigint LANGUAGE plpgsql STABLE :pinned AS $$
BEGIN
    RETURN coalesce(
        CASE WHEN rowtide.tracking_is_continuous() THEN (SELECT max(version) FROM rowtide.tracking_pending()) END,
        (rowtide.tracking_tick(NULL)).version);
END $$;

CREATE FUNCTION rowtide.tracking_record(ticks rowtide.tracking_ticks[]) RETURNS void
LANGUAGE plpgsql :pinned AS $$
BEGIN
    INSERT INTO rowtide.tracking_ticks SELECT * FROM unnest(ticks);
END $$;

-- STABLE although it records: it must count by the snapshot of the statement that calls it.
CREATE FUNCTION sys.change_tracking_current_version() RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER :pinned AS $$
DECLARE
    -- A query may call this for each of its rows.
    moment text := statement_timestamp()::text || pg_current_snapshot() || '=';
    known text := current_setting('rowtide.known_version', true);
    ticks rowtide.tracking_ticks[];
    answer bigint;
BEGIN
    IF NOT (SELECT is_on FROM rowtide.tracking) THEN
        RETURN NULL;
    ELSIF starts_with(known, moment) THEN
        RETURN substr(known, length(moment) + 1);
    -- Serializable readers that recorded would make each other fail.
    ELSIF current_setting('transaction_read_only')::boolean
          OR current_setting('transaction_isolation') = 'serializable' THEN
        answer := rowtide.tracking_version();
    ELSIF NOT rowtide.tracking_is_continuous() THEN
        PERFORM rowtide.tracking_resume();
        RETURN (rowtide.tracking_tick(NULL)).version;
    ELSE
        ticks := ARRAY(SELECT tick FROM rowtide.tracking_new_ticks() tick ORDER BY version DESC);
        PERFORM rowtide.tracking_record(ticks);
        answer := coalesce(ticks[1].version, (rowtide.tracking_tick(NULL)).version);
    END IF;
    PERFORM set_config('rowtide.known_version', moment || answer, true);
    RETURN answer;
END $$;

CREATE FUNCTION rowtide.tracking_promote() RETURNS void LANGUAGE plpgsql :pinned AS $$
BEGIN
    UPDATE rowtide.tracking_ticks SET is_settled = true WHERE version > (SELECT rowtide.tracking_settled_version());
END $$;

-- Settles all that one snapshot sees, and exports that snapshot. Callers take turns until they
-- commit. NULLs mean: commit, and call again.
CREATE FUNCTION rowtide.tracking_settle(OUT snapshot_id text, OUT settled bigint)
LANGUAGE plpgsql SECURITY DEFINER :pinned AS $$
BEGIN
    PERFORM set_config('idle_in_transaction_session_timeout', '7s', true);
    PERFORM set_config('lock_timeout', '60s', true);
    PERFORM pg_advisory_xact_lock(hashtext('rowtide'), hashtext('tracking_settle'));
    IF NOT rowtide.tracking_is_continuous() THEN
        PERFORM rowtide.tracking_resume();
        RETURN;
    END IF;
    -- One statement, so one snapshot.
    WITH promoted AS (
        UPDATE rowtide.tracking_ticks SET is_settled = true
        WHERE version > (SELECT rowtide.tracking_settled_version())
    ), added AS (
        INSERT INTO rowtide.tracking_ticks
        SELECT version, top, running, at, true FROM rowtide.tracking_new_ticks() RETURNING version
    )
    SELECT pg_export_snapshot(), coalesce(max(version), (rowtide.tracking_tick(NULL)).version)
    INTO snapshot_id, settled FROM added;
END $$;
