CREATE TABLE Orders (Id int PRIMARY KEY, Code char(3) NOT NULL, Note varchar(9), [Unit Price] money)
CREATE UNIQUE INDEX ByCode ON Orders (Code)
CREATE UNIQUE INDEX ByNote ON Orders (Note)
CREATE INDEX ByPrice ON Orders ([Unit Price])
CREATE TABLE Heap (a int, [__$seqval] int)
SELECT is_cdc_enabled FROM sys.databases WHERE database_id = DB_ID()
----
0

DECLARE @status int
EXEC @status = sys.sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL
SELECT @status
EXEC sys.sp_cdc_help_jobs
EXEC sys.sp_cdc_disable_db
EXEC sys.sp_cdc_cleanup_change_table 'x', NULL
----
error 22901
1
error 22901
error 22901
error 22910

SELECT * FROM cdc.change_tables
----
error 208

SELECT sys.fn_cdc_get_max_lsn()
----
error 208

EXEC sys.sp_cdc_enable_db
EXEC sp_cdc_enable_db
SELECT is_cdc_enabled, sys.fn_cdc_get_max_lsn(), SCHEMA_NAME(SCHEMA_ID('CDC')) FROM sys.databases WHERE name = DB_NAME()
----
print: Database 'cdc_enabling_sql' is already enabled for Change Data Capture.
1 | NULL | cdc

EXEC sp_cdc_enable_table 'dbo', 'Orders'
EXEC sp_cdc_enable_table NULL, 'Orders', @role_name = NULL
EXEC sp_cdc_enable_table 'dbo', 'Missing', @role_name = NULL
EXEC sp_cdc_enable_table 'cdc', 'change_tables', @role_name = NULL
EXEC sp_cdc_enable_table 'dbo', 'Orders', ' ', @role_name = NULL
DECLARE @long sysname = REPLICATE('x', 101)
EXEC sp_cdc_enable_table 'dbo', 'Orders', @long, @role_name = NULL
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = ''
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = 'a\b'
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL, @index_name = 'Missing'
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL, @index_name = 'ByPrice'
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL, @index_name = 'ByNote'
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL, @captured_column_list = 'Id, Missing'
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL, @captured_column_list = 'Id, [Note'
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL, @captured_column_list = 'Note'
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL, @filegroup_name = 'Elsewhere'
EXEC sp_cdc_enable_table 'dbo', 'Heap', @role_name = NULL
EXEC sp_cdc_enable_table 'dbo', 'Heap', NULL, 1, NULL, NULL, 'a'
SELECT COUNT(*) FROM cdc.change_tables
----
error 201: @role_name
error 22963
error 22931
error 22974
error 22932
error 22927
error 22907
error 22938
error 22928
error 22929
error 22838
error 22942
error 22965
error 22943
error 22973
error 22975
error 22939
0

BEGIN TRAN
INSERT Heap (a) VALUES (1)
EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = NULL
ROLLBACK
----
error 15002

EXEC sp_cdc_enable_table 'DBO', 'orders', @role_name = NULL, @filegroup_name = 'PRIMARY'
EXEC sp_cdc_enable_table 'dbo', 'Orders', 'Prices ', @role_name = 'Price readers', @index_name = 'bycode',
    @captured_column_list = '[unit price], "code"'
EXEC sp_cdc_enable_table 'dbo', 'Heap', @role_name = NULL, @captured_column_list = 'a'
EXEC sp_cdc_enable_table 'dbo', 'Heap', 'prices', @role_name = NULL, @captured_column_list = 'a'
SELECT capture_instance, OBJECT_NAME(object_id), OBJECT_SCHEMA_NAME(source_object_id, DB_ID()) + '.' + OBJECT_NAME(source_object_id),
    supports_net_changes, role_name, LEFT(index_name, 10), IIF(start_lsn <= sys.fn_cdc_get_max_lsn(), 1, 0)
FROM cdc.change_tables ORDER BY start_lsn
SELECT name, is_tracked_by_cdc, is_ms_shipped FROM sys.tables WHERE name IN ('orders', 'prices_ct') ORDER BY name
SELECT column_name, column_id, column_type, column_ordinal FROM cdc.captured_columns WHERE object_id = OBJECT_ID('cdc.Prices_CT')
SELECT column_name, index_ordinal FROM cdc.index_columns WHERE object_id = OBJECT_ID('cdc.Prices_CT', 'U')
----
error 22926
dbo_Orders | dbo_Orders_CT | dbo.Orders | 1 | NULL | PK__Orders | 1
Prices | Prices_CT | dbo.Orders | 1 | Price readers | ByCode | 1
dbo_Heap | dbo_Heap_CT | dbo.Heap | 0 | NULL | NULL | 1
Orders | 1 | 0
Prices_CT | 0 | 1
Code | 2 | char | 1
Unit Price | 4 | money | 2
Code | 1

DECLARE @help TABLE (source_schema sysname, source_table sysname, capture_instance sysname, object_id int,
    source_object_id int, start_lsn binary(10), end_lsn binary(10), supports_net_changes bit, has_drop_pending bit,
    role_name nvarchar(128), index_name nvarchar(128), filegroup_name nvarchar(128), create_date datetime,
    index_column_list nvarchar(max), captured_column_list nvarchar(max))
SET NOCOUNT ON
INSERT @help EXEC sp_cdc_help_change_data_capture 'dbo', 'ORDERS'
SELECT capture_instance, index_column_list, captured_column_list FROM @help ORDER BY 1
EXEC sp_cdc_help_change_data_capture 'dbo'
EXEC sp_cdc_get_captured_columns 'prices'
EXEC sp_cdc_get_captured_columns 'nothing'
----
dbo_Orders | [Id] | [Id], [Code], [Note], [Unit Price]
Prices | [Code] | [Code], [Unit Price]
error 22972
dbo | Orders | Prices | Code | 2 | 1 | char | 3 | NULL | NULL | NULL | NULL
dbo | Orders | Prices | Unit Price | 4 | 2 | money | NULL | 19 | 10 | 4 | NULL
error 22981

SELECT * FROM cdc.fn_cdc_get_net_changes_dbo_Heap(0x, 0x, 'all')
----
error 208: Invalid object name 'cdc.fn_cdc_get_net_changes_dbo_Heap'.

TRUNCATE TABLE Orders
DROP INDEX ByCode ON Orders
DECLARE @drop nvarchar(200) = (SELECT 'ALTER TABLE Orders DROP CONSTRAINT ' + name FROM sys.key_constraints)
EXEC (@drop)
DROP INDEX ByNote ON Orders
----
error 4711
error 22983
error 22979

EXEC sp_cdc_disable_table 'dbo', 'Orders', 'dbo_Heap'
EXEC sp_cdc_disable_table 'dbo', 'Orders', 'prices'
SELECT is_tracked_by_cdc, OBJECT_ID('cdc.Prices_CT') FROM sys.tables WHERE name = 'Orders'
EXEC sp_cdc_disable_table 'dbo', 'Orders', 'all'
EXEC sp_cdc_disable_table 'dbo', 'Orders', 'all'
TRUNCATE TABLE Orders
----
error 22960
1 | NULL
error 22985

BEGIN TRAN
DROP TABLE Heap
ROLLBACK
SELECT capture_instance FROM cdc.change_tables
DROP TABLE Heap
SELECT COUNT(*) FROM cdc.change_tables
EXEC sp_cdc_disable_db
SELECT is_cdc_enabled, SCHEMA_ID('cdc') FROM sys.databases WHERE database_id = DB_ID()
----
dbo_Heap
0
0 | NULL
