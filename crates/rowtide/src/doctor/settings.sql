-- Whether it is a problem, what is wrong, and the fix.
SELECT false, format('%s is off, so a power cut can corrupt the database', name),
       format('ALTER SYSTEM SET %s = on; SELECT pg_reload_conf()', name)
FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'

UNION ALL
SELECT false, 'autovacuum is off, so the space of cleaned-up changes is never used again',
       'ALTER SYSTEM SET autovacuum = on; SELECT pg_reload_conf()'
WHERE current_setting('autovacuum') = 'off'

UNION ALL
SELECT false, format('the event trigger %s is disabled, so DDL is noticed late, and can cause a gap', evtname),
       format('ALTER EVENT TRIGGER %I ENABLE', evtname)
FROM pg_event_trigger WHERE evtname IN ('rowtide_ddl', 'rowtide_drop') AND evtenabled IN ('D', 'R')
