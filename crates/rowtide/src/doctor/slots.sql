-- Whether it is a problem, what is wrong, and the fix.
WITH slots AS (
    SELECT *, slot_name = 'rowtide_' || datoid AND database = current_database() AS is_ours,
           CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() - restart_lsn END AS retained
    FROM pg_replication_slots
), ours AS (SELECT * FROM slots WHERE is_ours)

SELECT false, 'max_slot_wal_keep_size is not set, so the disk fills if capture stops',
       'ALTER SYSTEM SET max_slot_wal_keep_size = ''20GB''; SELECT pg_reload_conf()'
FROM ours WHERE current_setting('max_slot_wal_keep_size') = '-1'

UNION ALL
SELECT true, format('the slot keeps %s of WAL, and is lost after %s more',
                    pg_size_pretty(retained), pg_size_pretty(greatest(safe_wal_size, 0))),
       format('run `rowtide capture`, or ALTER SYSTEM SET max_slot_wal_keep_size = ''%sGB''; SELECT pg_reload_conf()',
              ceil(retained * 4 / 1e9))
FROM ours WHERE safe_wal_size < retained / 4

UNION ALL
SELECT false, format('the slot is lost once capture has been stopped for %s', current_setting(name)),
       'ALTER SYSTEM RESET idle_replication_slot_timeout; SELECT pg_reload_conf()'
FROM ours, pg_settings WHERE name = 'idle_replication_slot_timeout' AND setting <> '0'

UNION ALL
SELECT false, format('nothing reads the slot %s, which keeps %s of WAL', slot_name, pg_size_pretty(retained)),
       format('start its reader or, if it has none: SELECT pg_drop_replication_slot(%L)', slot_name)
FROM slots WHERE is_ours IS NOT TRUE AND NOT active AND retained > pg_size_bytes(current_setting('max_wal_size'))

UNION ALL
SELECT NOT EXISTS (SELECT FROM ours),
       format('all %s replication slots are taken; capture needs one, and a second to read a backlog quickly', setting),
       format('ALTER SYSTEM SET max_replication_slots = %s, and restart the server', setting::int + 10)
FROM pg_settings WHERE name = 'max_replication_slots' AND setting::int <= (SELECT count(*) FROM slots WHERE NOT temporary)

UNION ALL
SELECT false, 'a standby follows this server, and a failover to it would leave a gap',
       CASE WHEN current_setting('server_version_num')::int < 170000 THEN 'upgrade to PostgreSQL 17, or plan for a reload'
            ELSE 'name its slot in synchronized_standby_slots here, and set sync_replication_slots = on there' END
FROM ours
WHERE coalesce(current_setting('synchronized_standby_slots', true), '') = ''
  AND EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walsender' AND datid IS NULL)
