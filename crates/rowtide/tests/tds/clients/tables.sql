CREATE TABLE every_type (
    id int PRIMARY KEY,
    c_bit bit, c_tinyint tinyint, c_smallint smallint, c_int int, c_bigint bigint,
    c_real real, c_float float, c_decimal decimal(12, 3), c_wide numeric(38, 10),
    c_smallmoney smallmoney, c_money money,
    c_char char(4), c_varchar varchar(10), c_varchar_max varchar(max),
    c_nchar nchar(3), c_nvarchar nvarchar(20), c_nvarchar_max nvarchar(max),
    c_binary binary(3), c_varbinary varbinary(8), c_varbinary_max varbinary(max),
    c_date date, c_time time, c_smalldatetime smalldatetime, c_datetime datetime,
    c_datetime2 datetime2, c_datetimeoffset datetimeoffset, c_guid uniqueidentifier
)
CREATE TABLE items (id int PRIMARY KEY, name nvarchar(20))
GO
CREATE PROCEDURE greet @name nvarchar(20), @greeting nvarchar(40) OUTPUT AS
BEGIN
    SET @greeting = N'hello ' + @name
    RETURN 7
END
