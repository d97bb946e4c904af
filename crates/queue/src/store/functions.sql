-- Transactions that NOTIFY commit one at a time, server-wide. So an enqueuer rings only while a worker
-- sleeps, which two advisory locks for each server make safe:
--
--   an enqueuer takes "enqueuing" until it ends, and then tests "sleeping";
--   a worker takes "sleeping", tests "enqueuing", and then looks for work.
--
-- One of the two sees the other. Either the enqueuer rings, or the worker polls until it has ended.

CREATE FUNCTION rowtide.enqueue(
    server text, "procedure" text = NULL, args jsonb = NULL, "database" text = NULL, program text = NULL,
    priority int = 0, run_at timestamptz = NULL, key text = NULL, order_key text = NULL,
    max_attempts int = {max attempts}, timeout interval = '{timeout} ms', retry_delay interval = '{retry delay} ms',
    cron text = NULL
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz := clock_timestamp();
    arguments text := coalesce(enqueue.args, '{}')::text;
    server_key text := (SELECT key FROM rowtide.servers WHERE key = lower(enqueue.server) OR name = enqueue.server);
    flaw text := CASE
        WHEN server_key IS NULL THEN format('there is no linked server %s', enqueue.server)
        WHEN (enqueue.procedure IS NULL) = (enqueue.program IS NULL) THEN 'a task has either a procedure or a program'
        WHEN left(arguments, 1) NOT IN ('{', '[') THEN 'the arguments are neither a JSON object nor an array'
        WHEN octet_length(arguments) > {argument bytes} THEN 'a task''s arguments take at most {argument bytes} bytes'
        WHEN '' IN (enqueue.procedure, enqueue.program, enqueue.database, enqueue.key, enqueue.order_key)
            OR greatest(octet_length(enqueue.procedure), octet_length(enqueue.program), octet_length(enqueue.database),
                        octet_length(enqueue.key), octet_length(enqueue.order_key)) > {name bytes}
            THEN 'a task''s names and keys have 1 to {name bytes} bytes'
        WHEN enqueue.priority NOT BETWEEN -32768 AND 32767 THEN 'a task''s priority is from -32768 to 32767'
        WHEN enqueue.max_attempts NOT BETWEEN 1 AND 65535 THEN 'a task has 1 to 65535 attempts'
        WHEN enqueue.timeout NOT BETWEEN '1 ms' AND '{duration} ms' OR enqueue.retry_delay NOT BETWEEN '0' AND '{duration} ms'
            THEN 'a task''s timeout is above zero, and neither it nor the retry delay is above a year'
        WHEN enqueue.run_at NOT BETWEEN '0001-01-01Z' AND '9999-12-30Z' THEN 'run_at is out of range'
        WHEN enqueue.cron IS NOT NULL AND enqueue.run_at IS NULL THEN 'a schedule needs run_at, the time of its first task'
    END;
    task bigint;
BEGIN
    IF flaw IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = flaw;
    END IF;
    INSERT INTO rowtide.live_tasks AS old ({new columns})
    VALUES (CASE WHEN enqueue.cron IS NOT NULL THEN 'recurring'
                 WHEN enqueue.run_at > moment OR coalesce(enqueue.order_key, enqueue.key) IS NOT NULL THEN 'scheduled'
                 ELSE 'ready' END,
            server_key, enqueue.database, enqueue.procedure, enqueue.program, arguments, coalesce(enqueue.priority, 0),
            enqueue.key, coalesce(enqueue.order_key, enqueue.key), enqueue.cron,
            coalesce(enqueue.max_attempts, {max attempts}),
            coalesce(date_part('epoch', enqueue.timeout) * 1000, {timeout}),
            coalesce(date_part('epoch', enqueue.retry_delay) * 1000, {retry delay}),
            moment, coalesce(enqueue.run_at, moment))
    {replace waiting} INTO task;
    IF NOT (CASE WHEN NOT pg_try_advisory_xact_lock_shared(hashtext('rowtide enqueuing'), hashtext(server_key)) THEN false
            WHEN NOT pg_try_advisory_lock(hashtext('rowtide sleeping'), hashtext(server_key)) THEN false
            ELSE pg_advisory_unlock(hashtext('rowtide sleeping'), hashtext(server_key)) END)
    THEN
        PERFORM pg_notify('{channel}', server_key);
    END IF;
    RETURN task;
END $$;

-- A queue's statistics are always out of date, so the plans here are not left to them.
CREATE FUNCTION rowtide.claim_tasks(
    _server text, _worker bigint, _modified_at timestamptz, _suspects boolean, _wanted int,
    _after_rank int, _after_id bigint, _is_sleeping boolean
) RETURNS TABLE (
    id bigint, nonce bigint, attempts int, priority int, timeout_ms bigint, "database" text, "procedure" text,
    program text, args text
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
  SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_column
BEGIN
    -- A claim that a crash undoes is no worse than a worker that dies.
    PERFORM set_config('synchronous_commit', 'off', true) FROM rowtide.workers w, rowtide.servers s
    WHERE w.id = _worker AND s.key = _server AND s.modified_at = _modified_at FOR KEY SHARE OF w;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY
        UPDATE rowtide.live_tasks SET state = 'running', worker = _worker, attempts = attempts + 1, started_at = now()
        WHERE ctid = ANY (ARRAY(
            SELECT place FROM (
                SELECT place, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
                    SELECT ctid AS place, octet_length(args) AS size FROM rowtide.live_tasks
                    WHERE server = _server AND state = 'ready' AND is_suspect = _suspects
                      AND (-priority, id) > (_after_rank, _after_id) AND {is for this worker}
                    ORDER BY -priority, id LIMIT _wanted FOR UPDATE SKIP LOCKED) locked) sized
            WHERE bytes_before < {argument bytes}))
        RETURNING {claimed columns};
    IF FOUND AND _is_sleeping THEN
        PERFORM pg_advisory_unlock_shared(hashtext('rowtide sleeping'), hashtext(_server));
    END IF;
END $$;

-- All that a worker needs to know, in the one statement that an idle worker sends.
CREATE FUNCTION rowtide.look_for_tasks(
    _server text, _worker bigint, _wants_ready boolean, _lease_ms bigint, _falls_asleep boolean,
    OUT moment timestamptz, OUT has_lease boolean, OUT fell_asleep boolean, OUT is_enqueuing boolean,
    OUT server_modified_at timestamptz, OUT has_ready boolean, OUT has_suspects boolean, OUT has_cancelled boolean,
    OUT has_turns boolean, OUT next_due timestamptz, OUT next_expiry timestamptz
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
  SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    has_lease := true;
    IF _lease_ms IS NOT NULL THEN
        UPDATE rowtide.workers SET expires_at = clock_timestamp() + _lease_ms * interval '1 ms' WHERE id = _worker;
        has_lease := FOUND;
    END IF;
    fell_asleep := CASE WHEN _falls_asleep
        THEN pg_try_advisory_lock_shared(hashtext('rowtide sleeping'), hashtext(_server)) ELSE false END;
    is_enqueuing := CASE WHEN pg_try_advisory_lock(hashtext('rowtide enqueuing'), hashtext(_server))
        THEN NOT pg_advisory_unlock(hashtext('rowtide enqueuing'), hashtext(_server)) ELSE true END;
    SELECT {findings} INTO server_modified_at, has_ready, has_suspects, has_cancelled, has_turns, next_due, next_expiry;
    moment := clock_timestamp();
END $$;

ALTER TABLE rowtide.live_tasks SET (
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

-- It appends, since the versions of one counter would pile up behind any old snapshot. Every so many
-- rows it adds them up, where that can neither wait for another transaction nor fail because of one.
CREATE FUNCTION rowtide.tally_tasks() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    is_time_to_add boolean;
BEGIN
    WITH tallied AS (
        INSERT INTO rowtide.task_tallies (server, state, tasks)
        SELECT server, state, CASE TG_OP WHEN 'INSERT' THEN count(*) ELSE -count(*) END
        FROM moved GROUP BY server, state RETURNING id)
    SELECT bool_or(id % 1000 = 0) INTO is_time_to_add FROM tallied;
    IF is_time_to_add AND current_setting('transaction_isolation') = 'read committed' THEN
        WITH added AS (
            DELETE FROM rowtide.task_tallies
            WHERE id = ANY (ARRAY(SELECT id FROM rowtide.task_tallies FOR UPDATE SKIP LOCKED)) RETURNING *)
        INSERT INTO rowtide.task_tallies (server, state, tasks)
        SELECT server, state, sum(tasks) FROM added GROUP BY server, state HAVING sum(tasks) <> 0;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER tally_added AFTER INSERT ON rowtide.finished_tasks REFERENCING NEW TABLE AS moved
    EXECUTE FUNCTION rowtide.tally_tasks();
CREATE TRIGGER tally_removed AFTER DELETE ON rowtide.finished_tasks REFERENCING OLD TABLE AS moved
    EXECUTE FUNCTION rowtide.tally_tasks();
