-- Finished tasks move to a table of their own, so that this one stays small and quick to vacuum.
CREATE TABLE rowtide.live_tasks (
    id {generated id},
    nonce bigint NOT NULL DEFAULT ({random}), -- a restore hands out ids again, so receipts carry this too
    enqueued_at timestamptz NOT NULL,
    run_at timestamptz NOT NULL,
    started_at timestamptz,
    timeout_ms bigint NOT NULL,
    retry_delay_ms bigint NOT NULL,
    worker bigint, -- set while it runs; with attempts, it is the attempt's token
    priority int NOT NULL,
    attempts int NOT NULL DEFAULT 0,
    max_attempts int NOT NULL,
    is_suspect boolean NOT NULL DEFAULT false,
    is_cancelled boolean NOT NULL DEFAULT false,
    state text NOT NULL,
    server text {bytewise} NOT NULL,
    "database" text,
    "procedure" text,
    program text,
    args text NOT NULL,
    key text {bytewise},
    order_key text {bytewise},
    cron text,
    error text
);
-- Each index holds only the tasks in one state, so no claim steps over tasks that cannot run.
CREATE INDEX rowtide_tasks_ready ON rowtide.live_tasks (server, is_suspect, (-priority), id) WHERE state = 'ready';
CREATE INDEX rowtide_tasks_due ON rowtide.live_tasks (server, run_at) WHERE state IN ('scheduled', 'recurring');
CREATE INDEX rowtide_tasks_retried ON rowtide.live_tasks (server) WHERE state = 'scheduled' AND attempts > 0;
CREATE INDEX rowtide_tasks_running ON rowtide.live_tasks (worker) WHERE state = 'running';
CREATE INDEX rowtide_tasks_cancelled ON rowtide.live_tasks (worker) WHERE is_cancelled;
CREATE UNIQUE INDEX rowtide_tasks_key ON rowtide.live_tasks (server, key, (cron IS NULL))
    WHERE key IS NOT NULL AND started_at IS NULL;
CREATE INDEX rowtide_tasks_order ON rowtide.live_tasks (server, order_key, id)
    WHERE order_key IS NOT NULL AND cron IS NULL;
CREATE INDEX rowtide_tasks_turn ON rowtide.live_tasks (server, order_key)
    WHERE order_key IS NOT NULL AND state IN ('ready', 'running');

-- Every task is written here, so it has no index but its key.
CREATE TABLE rowtide.finished_tasks (
    id {given id},
    nonce bigint NOT NULL,
    enqueued_at timestamptz NOT NULL,
    run_at timestamptz NOT NULL,
    started_at timestamptz,
    finished_at timestamptz NOT NULL,
    timeout_ms bigint NOT NULL,
    retry_delay_ms bigint NOT NULL,
    priority int NOT NULL,
    attempts int NOT NULL,
    max_attempts int NOT NULL,
    state text {bytewise} NOT NULL,
    server text {bytewise} NOT NULL,
    "database" text,
    "procedure" text,
    program text,
    args text NOT NULL,
    key text {bytewise},
    order_key text {bytewise},
    cron text,
    result text,
    error text
);

-- How many finished tasks are kept: the sum of these rows, which triggers write.
CREATE TABLE rowtide.task_tallies (
    id {generated id},
    server text {bytewise} NOT NULL,
    state text {bytewise} NOT NULL,
    tasks bigint NOT NULL
);

-- Order keys whose next task could not be made ready, since an enqueuing transaction had locked it.
CREATE TABLE rowtide.task_turns (server text NOT NULL, order_key text NOT NULL, PRIMARY KEY (server, order_key));

-- One lease covers all of a worker's tasks, so a heartbeat writes one row.
CREATE TABLE rowtide.workers (
    id {generated id},
    server text NOT NULL,
    host text NOT NULL,
    process bigint NOT NULL,
    programs text NOT NULL,
    started_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE VIEW rowtide.tasks AS
    SELECT id, state, server, "database", "procedure", program, args, priority, key, order_key, cron, attempts,
           max_attempts, enqueued_at, run_at, started_at, CAST(NULL AS {time}) AS finished_at,
           CAST(NULL AS text) AS result, error
    FROM rowtide.live_tasks
    UNION ALL
    SELECT id, state, server, "database", "procedure", program, args, priority, key, order_key, cron, attempts,
           max_attempts, enqueued_at, run_at, started_at, finished_at, result, error
    FROM rowtide.finished_tasks;

-- `failing` counts the tasks that wait for a retry after as many attempts as most are given in all.
CREATE VIEW rowtide.task_counts AS
    SELECT server, state, count(*) AS tasks, min(run_at) AS oldest,
           count(CASE WHEN attempts >= {max attempts} AND state = 'scheduled' THEN 1 END) AS failing
    FROM rowtide.live_tasks GROUP BY server, state
    UNION ALL
    SELECT server, state, CAST(sum(tasks) AS bigint), NULL, 0
    FROM rowtide.task_tallies GROUP BY server, state HAVING sum(tasks) > 0;
