DECLARE @i int = 0, @s varchar(3) = 'abcdef', @one varchar = 'xy', @none int
WHILE 1 = 1 BEGIN
    SET @i += 1
    IF @i % 2 = 0 CONTINUE ELSE IF @i > 5 BREAK
    PRINT @i
END
IF @none = 1 PRINT 'true' ELSE PRINT 'unknown'
SELECT @s, @one, @I
RETURN
PRINT 'never'
----
print: 1
print: 3
print: 5
print: unknown
abc | x | 7

PRINT 'never' SELECT @i
----
error 137

PRINT 'never' SELECT FROM
----
error 156

/* a /* nested */ comment */ SELECT 1--, 2
----
1

CREATE TABLE t (id int PRIMARY KEY, v varchar(5))
INSERT t VALUES (1, 'a'), (2, 'b'), (3, 'c')

DECLARE @v varchar(20) = 'kept', @all varchar(20) = ''
SELECT @v = v FROM t WHERE id = 9
SELECT @v, @@ROWCOUNT
SET @v = (SELECT v FROM t WHERE id = 9)
SELECT @all += v FROM t ORDER BY id DESC
SELECT @v, @all, @@ROWCOUNT
SELECT @v = v FROM t ORDER BY id
IF EXISTS (SELECT * FROM t WHERE v = @v) AND (SELECT COUNT(*) FROM t) = 3 PRINT @v
----
kept | 0
NULL | cba | 3
print: c

SELECT 1 / 0
SELECT @@ERROR
SELECT @@ERROR
SELECT CAST('x' AS int)
PRINT 'never'
----
error 8134
8134
0
error 245

BEGIN TRY
    PRINT 'before'
    INSERT t VALUES (1, 'again')
    PRINT 'never'
END TRY
BEGIN CATCH
    SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_LINE(), ERROR_PROCEDURE()
    BEGIN TRY THROW 50001, 'inner', 7 END TRY BEGIN CATCH SELECT ERROR_MESSAGE(), ERROR_STATE() END CATCH;
    THROW
END CATCH
PRINT 'never'
----
print: before
2627 | 14 | 3 | NULL
inner | 7
error 2627

RAISERROR('%s has %d rows, %5.2s|%-3d|%x, 100%%', 10, 1, 't', 3, 'abc', 7, 255) WITH NOWAIT
RAISERROR('bad', 16, 2)
SELECT @@ERROR, ERROR_NUMBER();
THROW 1, 'low', 1
----
print: t has 3 rows,    ab|7  |ff, 100%
error 50000: bad
50000 | NULL
error 35100

-- A missing table is caught only from outside its own scope.
BEGIN TRY EXEC ('SELECT * FROM missing') END TRY BEGIN CATCH PRINT ERROR_NUMBER() END CATCH
EXEC ('SELECT * FROM missing PRINT ''never''')
BEGIN TRY SELECT * FROM missing END TRY BEGIN CATCH PRINT 'never' END CATCH
----
print: 208
error 208
error 208

CREATE PROC dbo.Describe (@id int, @prefix varchar(5) = 'no.', @text varchar(20) = NULL OUT) AS
SET NOCOUNT ON
IF @id < 0 THROW 50002, 'negative', 1
SELECT @text = @prefix + v FROM t WHERE id = @id
SELECT @text AS text, @@NESTLEVEL AS level
RETURN @id

DECLARE @text varchar(20), @status int, @name sysname = 'dbo.describe'
EXEC @status = Describe 2, DEFAULT, @text OUTPUT
SELECT @status, @text
EXEC @name @prefix = bare, @id = '1'
EXEC Describe
EXEC Describe 1, 'a', NULL, 4
EXEC Describe @nothing = 1
EXEC Describe 'x'
EXEC Nothing
BEGIN TRY EXEC Describe -1 END TRY BEGIN CATCH SELECT ERROR_PROCEDURE(), ERROR_LINE() END CATCH
----
no.b | 1
2 | no.b
barea | 1
error 201
error 8144
error 8145
error 8114
error 2812
Describe | 3

Describe 3
----
no.c | 1

DECLARE @rows TABLE (n int IDENTITY, text varchar(20), level int)
INSERT @rows EXEC Describe 1
INSERT @rows (level, text) EXEC ('SELECT 5, ''x'' SELECT 6, ''y''')
SELECT @@ROWCOUNT
SELECT * FROM @rows ORDER BY n
----
2
1 | no.a | 1
2 | x | 5
3 | y | 6

CREATE PROCEDURE Down @n int AS IF @n > 0 BEGIN SET @n -= 1 EXEC Down @n END

EXEC Down 31
EXEC Down 32
----
error 217

DECLARE @count int, @sql nvarchar(max) = N'SELECT @count = COUNT(*) FROM t WHERE v > @after'
EXEC sp_executesql @sql, N'@after varchar(5), @count int OUTPUT', @count = @count OUTPUT, @after = 'A'
DECLARE @table sysname = 't'
EXEC ('SELECT MAX(id) FROM ' + @table)
SELECT @count
DECLARE @handle int
EXEC sp_prepexec @handle OUTPUT, N'@id int', N'SELECT v FROM t WHERE id = @id', 1
EXEC sp_execute @handle, 2
EXEC sp_unprepare @handle
EXEC sp_execute @handle, 2
----
3
2
a
b
error 8179

CREATE TABLE #work (id int PRIMARY KEY, v varchar(5) DEFAULT 'd')
INSERT #work (id) VALUES (1)
EXEC ('INSERT #work VALUES (2, ''X'') SELECT 1 AS x INTO #inner')
ALTER TABLE #work ADD extra int
CREATE INDEX ix ON #work (v)

SELECT id, extra FROM #work WHERE v = 'x'
DROP TABLE #work
SELECT * FROM #inner
----
2 | NULL
error 208

CREATE FUNCTION dbo.Twice (@n int) RETURNS int AS BEGIN RETURN @n * 2 END

CREATE FUNCTION dbo.Factorial (@n int) RETURNS bigint AS BEGIN
    IF @n <= 1 RETURN 1
    RETURN @n * dbo.Factorial(@n - 1)
END

CREATE FUNCTION dbo.Above (@id int) RETURNS TABLE AS RETURN (SELECT id FROM t WHERE id > @id)

CREATE FUNCTION dbo.UpTo (@n int) RETURNS @r TABLE (n int) AS BEGIN
    WHILE @n > 0 BEGIN INSERT @r VALUES (@n) SET @n -= 1 END
    RETURN
END

SELECT dbo.Twice(4), dbo.Factorial(5)
SELECT id, dbo.Factorial(id) FROM t WHERE dbo.Twice(id) > 2 ORDER BY id
SELECT COUNT(*) FROM t CROSS APPLY dbo.Above(t.id) a
SELECT SUM(n) FROM dbo.UpTo(4)
----
8 | 120
2 | 2
3 | 6
3
10

SELECT id FROM t WHERE dbo.Factorial(id) = 2
----
error 40514: dbo.Factorial

DECLARE @start datetime2 = SYSDATETIME()
WAITFOR DELAY '0:0:0.02'
SELECT IIF(DATEDIFF(ms, @start, SYSDATETIME()) >= 19, 'waited', 'did not')
SET DATEFIRST 1
SELECT @@DATEFIRST, DATEPART(weekday, '2024-01-01')
SET LOCK_TIMEOUT 500
EXEC ('SET LOCK_TIMEOUT 7')
SELECT @@LOCK_TIMEOUT
----
waited
1 | 1
500

DECLARE @id int, @v varchar(5)
DECLARE c CURSOR LOCAL FAST_FORWARD FOR SELECT id, v FROM t WHERE id > 1 ORDER BY id DESC
OPEN c
FETCH NEXT FROM c INTO @id, @v
WHILE @@FETCH_STATUS = 0 BEGIN
    PRINT CONCAT(@id, @v)
    FETCH c INTO @id, @v
END
SELECT @@FETCH_STATUS, @id
CLOSE c
FETCH c
DEALLOCATE c
OPEN c
----
print: 3c
print: 2b
-1 | 2
error 16917
error 16916

DECLARE fixed CURSOR STATIC FOR SELECT id FROM t ORDER BY id
DECLARE live CURSOR FOR SELECT id FROM t ORDER BY id
OPEN fixed
OPEN live
FETCH NEXT FROM live
DELETE t WHERE id < 3
----
1

FETCH NEXT FROM fixed
FETCH NEXT FROM live
----
1
error 40514: STATIC

SET ANSI_NULLS OFF
----
error 40514: SET ANSI_NULLS OFF

GOTO done
----
error 40514: GOTO
