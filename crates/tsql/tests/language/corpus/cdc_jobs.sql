CREATE TABLE t (a int PRIMARY KEY)
EXEC sp_cdc_enable_db
EXEC sp_cdc_scan
EXEC sp_cdc_enable_table 'dbo', 't', @role_name = NULL

CREATE PROCEDURE Jobs AS
DECLARE @jobs TABLE (id uniqueidentifier, type nvarchar(20), name sysname, maxtrans int, maxscans int, continuous bit,
    pollinginterval bigint, retention bigint, threshold bigint)
INSERT @jobs EXEC sp_cdc_help_jobs
SELECT name, j.maxtrans, j.maxscans, j.continuous, j.pollinginterval, j.retention, j.threshold
FROM @jobs h JOIN msdb.dbo.cdc_jobs j ON j.job_id = h.id AND j.database_id = DB_ID() ORDER BY type

EXEC Jobs
EXEC sp_cdc_change_job @maxtrans = 2, @maxscans = 1, @continuous = 0
EXEC sp_cdc_change_job ' Cleanup', @retention = 60, @threshold = 7
EXEC Jobs
----
cdc.cdc_jobs_sql_capture | 500 | 10 | 1 | 0 | 0 | 0
cdc.cdc_jobs_sql_cleanup | 0 | 0 | 0 | 0 | 4320 | 5000
cdc.cdc_jobs_sql_capture | 2 | 1 | 0 | 0 | 0 | 0
cdc.cdc_jobs_sql_cleanup | 0 | 0 | 0 | 0 | 60 | 7

EXEC sp_cdc_add_job 'sweep'
EXEC sp_cdc_add_job 'cleanup', @maxtrans = 1
EXEC sp_cdc_change_job 'capture', @retention = 1
EXEC sp_cdc_change_job @pollinginterval = 86401
EXEC sp_cdc_change_job 'cleanup', @retention = 52594801
EXEC sp_cdc_change_job 'cleanup', @threshold = 0
EXEC sp_cdc_change_job @maxtrans = 0
EXEC sp_cdc_change_job @maxscans = 0
EXEC sp_cdc_drop_job NULL
EXEC sp_cdc_scan @continuous = 2
EXEC sp_cdc_scan @pollinginterval = 1
EXEC sp_cdc_scan 0
EXEC sp_replcmds
EXEC sp_repltrans
EXEC sp_repldone @xactid = NULL, @xact_segno = NULL, @numtrans = 0, @time = 0, @reset = 1
----
error 22992
error 22996
error 22995
error 22990
error 22994
error 22850
error 22991
error 22970
error 22992
error 22998
error 22999
error 22991
error 40514: log reader stands in
error 40514: log reader stands in
error 40514: log reader stands in

DECLARE @n int = 0
WHILE @n < 7 BEGIN SET @n += 1 INSERT t VALUES (@n) END
EXEC sp_cdc_scan @maxtrans = 1, @maxscans = 3
SELECT COUNT(*) FROM cdc.dbo_t_CT
EXEC sp_MScdc_capture_job
SELECT COUNT(*) FROM cdc.dbo_t_CT
EXEC sp_cdc_stop_job
EXEC sp_cdc_stop_job
EXEC sp_cdc_scan
SELECT COUNT(*) FROM cdc.dbo_t_CT
SELECT scan_phase, tran_count, command_count, SIGN(duration) FROM sys.dm_cdc_log_scan_sessions
WHERE session_id = 0 AND last_commit_time = sys.fn_cdc_map_lsn_to_time((SELECT MAX(__$start_lsn) FROM cdc.dbo_t_CT))
SELECT COUNT(*) FROM sys.dm_cdc_errors
EXEC sp_MScdc_cleanup_job
----
3
5
7
Aggregate | 7 | 7 | 1
0

EXEC sp_cdc_drop_job 'capture'
EXEC sp_cdc_start_job
EXEC sp_MScdc_capture_job
EXEC Jobs
EXEC sp_cdc_add_job 'capture', @maxscans = 4, @pollinginterval = 9
DECLARE @interval bigint, @continuous bit, @scans int, @transactions int
EXEC sp_cdc_get_job_parameters @interval OUTPUT, @continuous OUTPUT, @scans OUTPUT, @transactions OUTPUT
SELECT @interval, @continuous, @scans, @transactions
----
error 22997
error 22864: 22997
cdc.cdc_jobs_sql_cleanup | 0 | 0 | 0 | 0 | 60 | 7
9 | 1 | 4 | 500
