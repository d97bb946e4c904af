CREATE SCHEMA sales

CREATE TABLE sales.Items (Id int PRIMARY KEY, Name nvarchar(9), Price decimal(6,2))
EXEC sp_cdc_enable_db
EXEC sp_cdc_enable_table 'sales', 'Items', @role_name = NULL
INSERT sales.Items VALUES (1, N'Käse', 7.1), (2, 'Tea', 3)
WAITFOR DELAY '0:0:0.02'
BEGIN TRAN
UPDATE sales.Items SET Price = 8 WHERE Id = 1
DELETE sales.Items WHERE Id = 2
COMMIT
WAITFOR DELAY '0:0:0.02'
UPDATE sales.Items SET Name = 'Cheese'
EXEC sp_cdc_scan

SELECT TOP 0 * FROM cdc.SALES_items_ct
SELECT DENSE_RANK() OVER (ORDER BY __$start_lsn), __$command_id, __$operation, __$update_mask, Id, Name, Price
FROM cdc.sales_Items_CT WHERE Name <> 'CHEESE' ORDER BY __$start_lsn, __$command_id, __$operation
----
types: __$start_lsn binary(10), __$end_lsn binary(10), __$seqval binary(10), __$operation int, __$update_mask varbinary(128), Id int, Name nvarchar(9), Price decimal(6,2), __$command_id int
types: bigint, __$command_id int, __$operation int, __$update_mask varbinary(128), Id int, Name nvarchar(9), Price decimal(6,2)
1 | 1 | 2 | 0x07 | 1 | Käse | 7.10
1 | 2 | 2 | 0x07 | 2 | Tea | 3.00
2 | 1 | 3 | 0x04 | 1 | Käse | 7.10
2 | 1 | 4 | 0x04 | 1 | Käse | 8.00
2 | 2 | 1 | 0x07 | 2 | Tea | 3.00
3 | 1 | 3 | 0x02 | 1 | Käse | 8.00

DECLARE @from binary(10) = sys.fn_cdc_get_min_lsn('SALES_ITEMS'), @to binary(10) = sys.fn_cdc_get_max_lsn()
DECLARE @second binary(10) = sys.fn_cdc_increment_lsn((SELECT MIN(__$start_lsn) FROM cdc.sales_Items_CT))
SELECT __$operation, Id, sys.fn_cdc_has_column_changed('sales_Items', 'price', __$update_mask)
FROM cdc.fn_cdc_get_all_changes_sales_Items(@from, @to, ' ALL ')
SELECT COUNT(*) FROM cdc.fn_cdc_get_all_changes_sales_Items(@from, @to, 'all update old')
SELECT __$operation, __$update_mask, Id, Name, Price FROM cdc.fn_cdc_get_net_changes_sales_Items(@from, @to, 'all')
SELECT __$operation, __$update_mask, Id FROM cdc.fn_cdc_get_net_changes_sales_Items(@second, @to, 'all with mask') ORDER BY Id
SELECT __$operation, Id FROM cdc.fn_cdc_get_net_changes_sales_Items(@second, @to, 'all with merge') ORDER BY Id
SELECT COUNT(*) FROM cdc.fn_cdc_get_all_changes_sales_Items(sys.fn_cdc_increment_lsn(@to), @to, 'all')
----
2 | 1 | 1
2 | 2 | 1
4 | 1 | 1
1 | 2 | 1
4 | 1 | 0
7
2 | NULL | 1 | Cheese | 8.00
4 | 0x06 | 1
1 | NULL | 2
5 | 1
1 | 2
0

DECLARE @from binary(10) = sys.fn_cdc_get_min_lsn('sales_Items'), @to binary(10) = sys.fn_cdc_get_max_lsn()
BEGIN TRAN
SELECT 1 FROM cdc.fn_cdc_get_all_changes_sales_Items(NULL, @to, 'all')
SELECT 1 FROM cdc.fn_cdc_get_all_changes_sales_Items(sys.fn_cdc_decrement_lsn(@from), @to, 'all')
SELECT 1 FROM cdc.fn_cdc_get_net_changes_sales_Items(@from, sys.fn_cdc_increment_lsn(@to), 'all')
SELECT 1 FROM cdc.fn_cdc_get_all_changes_sales_Items(@to, @from, 'all')
SELECT 1 FROM cdc.fn_cdc_get_all_changes_sales_Items(@from, @to, 'all with mask')
COMMIT
----
error 313: for the procedure or function cdc.fn_cdc_get_all_changes_ ... .
error 313: below the minimum
error 313: cdc.fn_cdc_get_net_changes_ ... .
error 313: is above to_lsn
error 313: row filter

SELECT sys.fn_cdc_get_min_lsn('nothing'), sys.fn_cdc_increment_lsn(0x000100000000000000FF), sys.fn_cdc_decrement_lsn(NULL),
    sys.fn_cdc_is_bit_set(9, 0x0100), sys.fn_cdc_is_bit_set(1, 0x0100), sys.fn_cdc_get_column_ordinal('sales_Items', 'nothing')
SELECT sys.fn_cdc_increment_lsn(l), sys.fn_cdc_decrement_lsn(l), sys.fn_cdc_is_bit_set(n, 0x0100),
    sys.fn_cdc_get_column_ordinal('sales_Items', c), sys.fn_cdc_get_min_lsn(c)
FROM (VALUES (0x000100000000000000FF, 9, 'PRICE')) v (l, n, c)
SELECT COUNT(*) FROM cdc.change_tables WHERE start_lsn = sys.fn_cdc_get_min_lsn(capture_instance)
----
0x00000000000000000000 | 0x00010000000000000100 | NULL | 1 | 0 | NULL
0x00010000000000000100 | 0x000100000000000000FE | 1 | 3 | 0x00000000000000000000
1

DECLARE @lsn binary(10) = (SELECT __$start_lsn FROM cdc.sales_Items_CT WHERE __$operation = 1)
DECLARE @time datetime = sys.fn_cdc_map_lsn_to_time(@lsn)
SELECT COUNT(*) FROM cdc.sales_Items_CT WHERE sys.fn_cdc_map_lsn_to_time(__$start_lsn) = @time
SELECT COUNT(*) FROM cdc.lsn_time_mapping WHERE tran_id <> 0x00 AND tran_end_time >= @time
SELECT IIF(sys.fn_cdc_map_time_to_lsn('largest less than', @time) < @lsn, 1, 0),
    IIF(sys.fn_cdc_map_time_to_lsn('largest less than or equal', @time) = @lsn, 1, 0),
    IIF(sys.fn_cdc_map_time_to_lsn('smallest greater than or equal', @time) = @lsn, 1, 0),
    IIF(sys.fn_cdc_map_time_to_lsn('smallest greater than', @time) > @lsn, 1, 0),
    sys.fn_cdc_map_time_to_lsn('smallest greater than', '9999-12-31'), sys.fn_cdc_map_time_to_lsn('nearest', @time),
    IIF(sys.fn_cdc_map_time_to_lsn('smallest greater than', '1753-01-01') = sys.fn_cdc_get_min_lsn('sales_Items'), 1, 0)
----
3
2
1 | 1 | 1 | 1 | NULL | NULL | 1

DECLARE @wrappers TABLE (name nvarchar(145), script nvarchar(max))
DECLARE @script nvarchar(max)
INSERT @wrappers EXEC sp_cdc_generate_wrapper_function 'sales_Items', 1, 'name, id', 'Price'
SELECT @script = script FROM @wrappers WHERE name = 'fn_all_changes_sales_Items'
EXEC (@script)
DELETE @wrappers
INSERT @wrappers EXEC sp_cdc_generate_wrapper_function @closed_high_end_point = 0
SELECT @script = script FROM @wrappers WHERE name = 'fn_net_changes_sales_Items'
EXEC (@script)
EXEC sp_cdc_generate_wrapper_function 'nothing'
EXEC sp_cdc_generate_wrapper_function 'sales_Items', 1, 'nothing'
EXEC sp_cdc_generate_wrapper_function 'sales_Items', 1, NULL, 'nothing'
EXEC sp_cdc_generate_wrapper_function NULL, 1, 'Id'
----
error 22920
error 22918
error 22919
error 22921

DECLARE @time datetime = (SELECT sys.fn_cdc_map_lsn_to_time(__$start_lsn) FROM cdc.sales_Items_CT WHERE __$operation = 1)
SELECT __CDC_OPERATION, Id, Name, Price_uflag FROM fn_all_changes_sales_Items(NULL, @time, 'all')
SELECT __CDC_OPERATION, Id, Name, Price_uflag FROM fn_all_changes_sales_Items(@time, NULL, 'all update old')
SELECT __CDC_OPERATION, Id, Price FROM fn_net_changes_sales_Items(NULL, @time, 'all with merge') ORDER BY Id
SELECT 1 FROM fn_all_changes_sales_Items(@time, '2999-01-01', 'all')
SELECT 1 FROM fn_all_changes_sales_Items('2001-01-01', NULL, 'all')
----
I | 1 | Käse | NULL
I | 2 | Tea | NULL
UN | 1 | Käse | 1
D | 2 | Tea | NULL
UO | 1 | Käse | NULL
UN | 1 | Cheese | 0
M | 1 | 7.10
M | 2 | 3.00
error 313
error 313

ALTER TABLE sales.Items ADD Stock int NOT NULL DEFAULT 5
INSERT sales.Items (Id, Name, Price) VALUES (3, 'Bread', 2)
ALTER TABLE sales.Items ALTER COLUMN Name nvarchar(30)
ALTER TABLE sales.Items DROP COLUMN Price
INSERT sales.Items (Id, Name) VALUES (4, 'A much longer name')
EXEC sp_cdc_scan

SELECT required_column_update, ddl_command FROM cdc.ddl_history WHERE source_object_id = OBJECT_ID('sales.Items') ORDER BY ddl_lsn
SELECT Id, Name, Price FROM cdc.fn_cdc_get_all_changes_sales_Items(sys.fn_cdc_get_min_lsn('sales_Items'), sys.fn_cdc_get_max_lsn(), 'all')
WHERE Id > 2
SELECT COL_LENGTH('cdc.sales_Items_CT', 'Name'), COL_LENGTH('cdc.sales_Items_CT', 'Stock'), (SELECT COUNT(*) FROM cdc.gaps)
DECLARE @history TABLE (s sysname, t sysname, i sysname, required bit, command nvarchar(max), lsn binary(10), at datetime)
INSERT @history EXEC sp_cdc_get_ddl_history 'sales_Items'
SELECT s, t, i FROM @history WHERE required = 1
----
0 | ALTER TABLE sales.Items ADD Stock int NOT NULL DEFAULT 5
1 | ALTER TABLE sales.Items ALTER COLUMN Name nvarchar(30)
0 | ALTER TABLE sales.Items DROP COLUMN Price
3 | Bread | 2.00
4 | A much longer name | NULL
60 | NULL | 0
sales | Items | sales_Items

DECLARE @mark binary(10) = (SELECT __$start_lsn FROM cdc.sales_Items_CT WHERE __$operation = 1), @failed bit = 1
DECLARE @first binary(10) = sys.fn_cdc_get_min_lsn('sales_Items'), @none binary(10) = 0xFF
EXEC sp_cdc_cleanup_change_table 'sales_Items', @none
EXEC sp_cdc_cleanup_change_table 'sales_Items', @mark, 0
EXEC sp_cdc_cleanup_change_table 'sales_Items', @mark, 1, @failed OUTPUT
EXEC sp_cdc_cleanup_change_table 'sales_Items', @first
SELECT @failed, COUNT(*), IIF(MIN(__$start_lsn) = sys.fn_cdc_get_min_lsn('sales_Items'), 1, 0) FROM cdc.sales_Items_CT
----
error 22964
error 22850
error 22957
0 | 7 | 1

CREATE TABLE Kinds (
    k uniqueidentifier PRIMARY KEY, b bit, t tinyint, f real, m money, c char(3), v varchar(max), x binary(2),
    d date, h time(3), s smalldatetime, dt datetime, d2 datetime2(4), o datetimeoffset(2))
EXEC sp_cdc_enable_table 'dbo', 'Kinds', @role_name = NULL
INSERT Kinds VALUES ('6F9619FF-8B86-D011-B42D-00C04FC964FF', 1, 200, 0.5, 1.25, 'a', 'é ', 0x01, '2024-02-29', '1:02:03.456',
    '2024-01-01 10:11', '2024-01-01 10:11:12.997', '2024-01-01 10:11:12.1234', '2024-01-01 10:11:12.5 +02:00')
EXEC sp_cdc_scan

SELECT k, b, t, f, m, c, v, x, d, h, s, dt, d2, o FROM cdc.dbo_Kinds_CT
----
types: k uniqueidentifier, b bit, t tinyint, f real, m money, c char(3), v varchar(max), x binary(2), d date, h time(3), s smalldatetime, dt datetime, d2 datetime2(4), o datetimeoffset(2)
6F9619FF-8B86-D011-B42D-00C04FC964FF | 1 | 200 | 0.5 | 1.2500 | 'a  ' | 'é ' | 0x0100 | 2024-02-29 | 01:02:03.456 | 2024-01-01 10:11:00 | 2024-01-01 10:11:12.997 | 2024-01-01 10:11:12.1234 | 2024-01-01 10:11:12.50 +02:00
