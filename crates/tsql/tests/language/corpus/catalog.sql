CREATE SCHEMA hr

CREATE TABLE hr.Staff (
    Id int IDENTITY CONSTRAINT StaffKey PRIMARY KEY,
    Mail varchar(40) NOT NULL CONSTRAINT OneMail UNIQUE,
    Name nvarchar(max) DEFAULT N'new',
    Pay decimal(8,2) CONSTRAINT NoPay DEFAULT ((0)),
    Hired datetime2(3) DEFAULT SYSUTCDATETIME())
CREATE INDEX ByPay ON hr.Staff (Pay DESC, Hired) INCLUDE (Mail)
CREATE TABLE Log_1 (Line binary(4))
CREATE TABLE LogX1 (Line bit)
INSERT hr.Staff (Mail) VALUES ('a'), ('b')

CREATE VIEW Mails AS SELECT Mail, Pay * 2 AS Double_ FROM hr.Staff

CREATE FUNCTION Twice (@n int) RETURNS int AS BEGIN RETURN 2 * @n END

SELECT SCHEMA_NAME(schema_id), name, type FROM sys.objects WHERE type <> 'D' ORDER BY name
SELECT OBJECT_NAME(OBJECT_ID('[HR].[staff]', 'U')), OBJECT_ID('hr.Staff', 'V'), OBJECT_ID('Staff'), OBJECT_ID('nowhere.dbo.t'),
    OBJECT_NAME(OBJECT_ID('hr.NoPay')), OBJECT_SCHEMA_NAME(OBJECT_ID('catalog_sql..Twice', 'FN'), DB_ID('CATALOG_SQL')),
    DB_NAME(DB_ID()), DB_ID('nowhere'), COL_NAME(OBJECT_ID('hr.Staff'), 2), TYPE_NAME(TYPE_ID('int'))
CREATE TABLE #work (a int)
SELECT IIF(OBJECT_ID('tempdb..#work') IS NULL, 0, 1), OBJECT_ID('tempdb..#other')
----
dbo | Log_1 | 'U '
dbo | LogX1 | 'U '
dbo | Mails | 'V '
hr | OneMail | UQ
hr | Staff | 'U '
hr | StaffKey | PK
dbo | Twice | FN
Staff | NULL | NULL | NULL | NoPay | dbo | catalog_sql | NULL | Mail | int
1 | NULL

SELECT c.name, t.name, c.max_length, c.precision, c.scale, c.is_nullable, c.is_identity
FROM sys.columns c JOIN sys.types t ON t.user_type_id = c.user_type_id
WHERE c.object_id IN (OBJECT_ID('hr.Staff'), OBJECT_ID('Mails')) ORDER BY OBJECT_NAME(c.object_id) DESC, c.column_id
----
Id | int | 4 | 10 | 0 | 0 | 1
Mail | varchar | 40 | 0 | 0 | 0 | 0
Name | nvarchar | -1 | 0 | 0 | 1 | 0
Pay | decimal | 5 | 8 | 2 | 1 | 0
Hired | datetime2 | 7 | 23 | 3 | 1 | 0
Mail | varchar | 40 | 0 | 0 | 0 | 0
Double_ | decimal | 9 | 10 | 2 | 1 | 0

SELECT i.name, i.index_id, i.is_unique, i.is_primary_key, COL_NAME(c.object_id, c.column_id), c.key_ordinal, c.is_descending_key
FROM sys.indexes i JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id
ORDER BY i.index_id, c.index_column_id
SELECT name, type, unique_index_id FROM sys.key_constraints WHERE parent_object_id = OBJECT_ID('hr.Staff') ORDER BY 3
SELECT OBJECT_NAME(object_id), index_id FROM sys.partitions WHERE index_id < 2 AND rows >= 0 ORDER BY 1
----
StaffKey | 1 | 1 | 1 | Id | 1 | 0
OneMail | 2 | 1 | 0 | Mail | 1 | 0
ByPay | 3 | 0 | 0 | Pay | 1 | 1
ByPay | 3 | 0 | 0 | Hired | 2 | 0
ByPay | 3 | 0 | 0 | Mail | 0 | 0
StaffKey | PK | 1
OneMail | UQ | 2
Log_1 | 0
LogX1 | 0
Staff | 1

SELECT TABLE_NAME, TABLE_TYPE, OBJECTPROPERTY(OBJECT_ID(TABLE_SCHEMA + '.' + TABLE_NAME), 'TableHasPrimaryKey')
FROM information_schema.tables WHERE table_name NOT LIKE 'log%' ORDER BY 1
SELECT COLUMN_NAME, COLUMN_DEFAULT, IS_NULLABLE, DATA_TYPE, CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, NUMERIC_SCALE,
    COLUMNPROPERTY(OBJECT_ID(QUOTENAME(TABLE_SCHEMA) + '.' + QUOTENAME(TABLE_NAME)), COLUMN_NAME, 'IsIdentity')
FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_NAME = 'STAFF' ORDER BY ORDINAL_POSITION
SELECT c.CONSTRAINT_TYPE, k.COLUMN_NAME, k.ORDINAL_POSITION FROM INFORMATION_SCHEMA.TABLE_CONSTRAINTS c
JOIN INFORMATION_SCHEMA.KEY_COLUMN_USAGE k ON k.CONSTRAINT_NAME = c.CONSTRAINT_NAME AND k.TABLE_SCHEMA = c.TABLE_SCHEMA
JOIN INFORMATION_SCHEMA.CONSTRAINT_COLUMN_USAGE u ON u.CONSTRAINT_NAME = c.CONSTRAINT_NAME ORDER BY 1
----
Mails | VIEW | 0
Staff | BASE TABLE | 1
Id | NULL | NO | int | NULL | 10 | 0 | 1
Mail | NULL | NO | varchar | 40 | NULL | NULL | 0
Name | (N'new') | YES | nvarchar | -1 | NULL | NULL | 0
Pay | ((0)) | YES | decimal | NULL | 8 | 2 | 0
Hired | (SYSUTCDATETIME()) | YES | datetime2 | NULL | NULL | NULL | 0
PRIMARY KEY | Id | 1
UNIQUE | Mail | 1

EXEC sp_tables 'log[_]1'
EXEC sys.sp_tables NULL, 'dbo', 'catalog_sql', '''''VIEW'',''MATERIALIZED VIEW'''''
EXEC sp_tables 'Log_1', @fUsePattern = 0, @table_qualifier = 'other'
EXEC sp_columns_100 'Staff', 'hr', NULL, '[IP]%', 2, 3
EXEC sp_columns 'Staff', @column_name = 'Hired'
EXEC sp_pkeys 'Staff', 'hr'
EXEC sp_statistics_100 'Staff', 'hr', NULL, '%', 'Y', 'Q'
EXEC sp_datatype_info_100 -9, 3
EXEC sp_tablecollations_100 '[dbo].[Log_1]'
----
catalog_sql | dbo | Log_1 | TABLE | NULL
catalog_sql | dbo | Mails | VIEW | NULL
error 15250
catalog_sql | hr | Staff | Id | 4 | int identity | 10 | 4 | 0 | 10 | 0 | NULL | NULL | 4 | NULL | NULL | 1 | NO | 0 | 0 | 0 | 1 | NULL | NULL | NULL | NULL | NULL | NULL | 56
catalog_sql | hr | Staff | Pay | 3 | decimal | 8 | 10 | 2 | 10 | 1 | NULL | ((0)) | 3 | NULL | NULL | 4 | YES | 0 | 0 | 0 | 0 | NULL | NULL | NULL | NULL | NULL | NULL | 106
catalog_sql | hr | Staff | Hired | 11 | datetime2 | 23 | 16 | 3 | NULL | 1 | NULL | (SYSUTCDATETIME()) | 9 | 3 | NULL | 5 | YES | 42
catalog_sql | hr | Staff | Id | 1 | StaffKey
catalog_sql | hr | Staff | NULL | NULL | NULL | 0 | NULL | NULL | NULL | NULL | NULL | NULL
catalog_sql | hr | Staff | 0 | Staff | StaffKey | 1 | 1 | Id | A | NULL | NULL | NULL
catalog_sql | hr | Staff | 0 | Staff | OneMail | 3 | 1 | Mail | A | NULL | NULL | NULL
nvarchar | -9 | 4000 | N' | ' | max length | 1 | 0 | 3 | NULL | 0 | NULL | nvarchar | NULL | NULL | -9 | NULL | NULL | NULL | 0
1 | Line | NULL | NULL

SELECT SERVERPROPERTY('EngineEdition'), SERVERPROPERTY('productversion'), IIF(SERVERPROPERTY('ServerName') = @@SERVERNAME, 1, 0),
    DATABASEPROPERTYEX(DB_NAME(), 'Updateability'), DATABASEPROPERTYEX('nowhere', 'Status'), IIF(@@VERSION LIKE '%2022%', 1, 0)
----
types: int, nvarchar(128), int, nvarchar(128), nvarchar(128), int
3 | 16.0.1000.0 | 1 | READ_WRITE | NULL | 1

SELECT snapshot_isolation_state_desc, is_read_committed_snapshot_on, DATABASEPROPERTYEX(name, 'Status') FROM sys.databases WHERE name = 'CATALOG_SQL'
SELECT encrypt_option FROM sys.dm_exec_connections WHERE session_id = @@SPID
SELECT COUNT(*) FROM sys.dm_hadr_database_replica_states WHERE is_local = 1
SELECT COUNT(*) FROM sys.fn_helpcollations() WHERE name = DATABASEPROPERTYEX(DB_NAME(), 'Collation')
SELECT USER_NAME(), IS_ROLEMEMBER('db_owner'), IS_SRVROLEMEMBER('sysadmin'), IS_MEMBER('nobody'), HAS_PERMS_BY_NAME('hr.Staff', 'OBJECT', 'SELECT')
----
ON | 1 | ONLINE
FALSE
0
1
dbo | 1 | 1 | NULL | 1

SELECT SERVERPROPERTY('LicenseType')
----
error 40514: LicenseType
