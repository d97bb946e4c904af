-- Where a plain translation would give another answer than SQL Server's.
CREATE TABLE t (id int PRIMARY KEY, name varchar(9), at datetime2(0), exact datetime2, flag bit, g uniqueidentifier, o datetimeoffset(0))
INSERT t VALUES
    (1, 'a', '2024-01-01 10:00', '2024-12-31 23:59:59.999999', 1, 'ff000000-0000-0000-0000-000000000001', '2024-01-01 10:00 +02:00'),
    (2, 'B ', '2024-01-01 10:00:01', '2025-01-01', 0, '00000000-0000-0000-0000-000000000002', '2024-01-01 08:00 +00:00'),
    (3, NULL, NULL, NULL, NULL, NULL, NULL)

-- A time is compared with all of its digits.
SELECT id FROM t WHERE at >= '2024-01-01 10:00:00.4'
SELECT id FROM t WHERE exact BETWEEN '2024-01-01' AND '2024-12-31 23:59:59.9999999'
SELECT id FROM t WHERE '2024-12-31 23:59:59.9999991' <= exact
----
2
1
2

SELECT id FROM t ORDER BY g
SELECT id FROM t ORDER BY flag DESC
SELECT COUNT(DISTINCT o), COUNT(*) FROM t WHERE o = '2024-01-01 09:00 +01:00'
SELECT COUNT(*) FROM t GROUP BY o HAVING o IS NOT NULL
----
3
1
2
1
2
3
1 | 2
2

-- An alias hides a column only where it stands alone in ORDER BY.
SELECT -id AS id FROM t ORDER BY id
SELECT TOP 1 -id AS id FROM t ORDER BY id + 0
SELECT TOP 1 id FROM t ORDER BY CASE WHEN name IS NULL THEN 0 ELSE 1 END, 1
----
-3
-2
-1
-1
3

SELECT '[' + name + ']', LEN(name), DATALENGTH(MAX(name)) FROM t WHERE id = 2 GROUP BY name
SELECT '[' + x + ']' FROM (SELECT DISTINCT name x FROM t UNION SELECT 'b ' WHERE 1 = 0) u WHERE x > 'A'
SELECT '[' + (SELECT TOP 1 name FROM t ORDER BY name DESC) + ']'
SELECT COUNT(*) FROM t a JOIN t b ON UPPER(a.name) = LOWER(b.name) + ' '
----
[B ] | 1 | 2
[B ]
[B ]
2

-- An explicit collation outlasts a function.
SELECT COUNT(*) FROM t WHERE LEFT(name COLLATE Latin1_General_BIN2, 1) = 'b'
SELECT COUNT(*) FROM t WHERE name COLLATE Latin1_General_BIN2 LIKE 'b%'
SELECT COUNT(*) FROM t WHERE name IN ('b' COLLATE Latin1_General_BIN2, 'a')
SELECT 1 FROM (SELECT 'A' COLLATE Latin1_General_BIN2 x) s WHERE LOWER(x COLLATE DATABASE_DEFAULT) = x
----
0
0
1
1

UPDATE t SET name = name OUTPUT IIF(inserted.name LIKE 'b%', 'yes', 'no'), FORMAT(deleted.id, 'D2') WHERE id = 2
----
yes | 02

-- A guard keeps a conversion from failing.
SELECT SUM(CASE WHEN v NOT LIKE '%[^0-9]%' THEN CAST(v AS int) END) FROM (VALUES ('1'), ('x'), ('20')) s(v)
SELECT COUNT(*) FROM (VALUES ('1'), ('x'), ('1.5')) s(v) WHERE ISNUMERIC(v) = 1
SELECT COUNT(*) FROM (VALUES ('2024-02-29'), ('2023-02-29'), ('x'), (''), (NULL)) s(v) WHERE ISDATE(v) = 1
DECLARE @text varchar(9) = 'x'
SELECT COUNT(*) FROM t WHERE id = CASE WHEN id < 0 THEN CAST(@text AS int) ELSE 1 END
SELECT COUNT(*) FROM t WHERE id = CASE WHEN id < 0 THEN (SELECT id FROM t) ELSE 1 END
----
21
2
1
1
1

SELECT id FROM t WHERE id IN ((SELECT 1) UNION (SELECT 9))
SELECT id FROM t WHERE id IN ((SELECT 2), 9)
SELECT id FROM t WHERE id IN ((SELECT id FROM t WHERE id > 2 UNION SELECT 7))
SELECT x FROM ((SELECT 4 x) UNION ALL (SELECT 4)) u GROUP BY x
SELECT a.id FROM (t a JOIN t b ON a.id = b.id + 2) LEFT JOIN (t c JOIN t d ON c.id = d.id) ON c.id = a.id
----
1
2
3
4
3

-- Each row gets its own new value, and every row the same time.
CREATE TABLE stamped (n int, id uniqueidentifier DEFAULT NEWSEQUENTIALID(), r uniqueidentifier, at datetime2 DEFAULT SYSDATETIME())
INSERT stamped (n) SELECT TOP 50 value FROM GENERATE_SERIES(1, 50) ORDER BY value
UPDATE stamped SET r = NEWID()
SELECT COUNT(DISTINCT r), COUNT(DISTINCT at), SUM(ABS(n - place)) FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY id) place FROM stamped) s
----
50 | 1 | 0

-- Identity values follow ORDER BY.
CREATE TABLE ranked (place int IDENTITY, n int)
INSERT ranked (n) SELECT id FROM t ORDER BY id DESC
SELECT n FROM ranked WHERE place = 1
INSERT ranked (n) SELECT COUNT(*) FROM t GROUP BY flag HAVING flag = 1
INSERT ranked (n) SELECT 1 WHERE NOT EXISTS (SELECT * FROM ranked WHERE n = 1)
SELECT @@ROWCOUNT
INSERT ranked (n) VALUES ((SELECT MAX(n) FROM ranked) + 1), ((SELECT MAX(n) FROM ranked) + 1)
SELECT COUNT(*) FROM ranked WHERE n = 4
----
3
0
2

DECLARE @a int = 1, @b int = 2, @count int
SELECT @a = @b, @b = @a
SELECT @count = COUNT(*) FROM t WHERE id > @a
DECLARE @rows int = @@ROWCOUNT, @error int = @@ERROR
SELECT @a, @count, @rows
----
2 | 1 | 1

-- A declaration inside a loop makes nothing anew.
DECLARE @i int = 0
WHILE @i < 2 BEGIN
    DECLARE @seen TABLE (i int)
    DECLARE @total int
    INSERT @seen VALUES (@i)
    SELECT @total = ISNULL(@total, 0) + 1, @i += 1
END
SELECT @total, COUNT(*) FROM @seen s WHERE s.i < 5
----
2 | 2

-- A name in the text is never taken for our own.
CREATE TABLE [s0] ([c0] int, [value] int, [{0}] int, [$1] int, [?1] varchar(30), [rowid] int, [#row] int, ["] int)
INSERT [s0] VALUES (1, 2, 3, 4, 'pg_temp.tsql_blind', 6, 7, 8), (9, 9, 9, 9, '{0} $1 ?1 ''', 9, 9, 9)
UPDATE TOP (2) [s0] SET [#row] = [{0}] + ["] OUTPUT inserted.[#row] WHERE [?1] LIKE 'pg%'
UPDATE TOP (2) [s0] SET [#row] = [#row] + 1
ALTER TABLE [s0] ADD CHECK ([?1] <> 'pg_temp.tsql_blind ''' AND [{0}] > 0)
SELECT c0, [$1], [?1], [#row] FROM [s0] ORDER BY [rowid]
----
11
1 | 4 | pg_temp.tsql_blind | 12
9 | 9 | {0} $1 ?1 ' | 10

CREATE TABLE odd (id int, v varchar(30) DEFAULT 'pg_temp.tsql_blind' CHECK (v IN ('pg_temp.tsql_blind', 'x')))
INSERT odd (id) VALUES (1)

CREATE TABLE checked (at datetime CHECK (at < DATEADD(year, 1, '2024-01-01')), ends datetime, CHECK (ends > at), code varchar(5) CHECK (CAST(code AS varchar(2)) <> 'no'))
INSERT checked VALUES ('2024-06-01', '2024-06-02', 'yes')
INSERT checked VALUES ('2024-06-01', '2024-06-01', 'yes')
INSERT checked VALUES (NULL, NULL, 'NOPE')
----
error 547
error 547

-- An error inside a function or a view is the statement's.
CREATE VIEW ratios AS SELECT 10 / (id - 2) AS r, id FROM t

SELECT r FROM ratios WHERE id = 1
BEGIN TRY SELECT SUM(r) FROM ratios END TRY BEGIN CATCH PRINT ERROR_NUMBER() END CATCH
----
-10
print: 8134

CREATE PROC Fails AS BEGIN
    CREATE TABLE #own (x int)
    RAISERROR('first', 16, 1)
    PRINT 'goes on'
END

DECLARE @status int
EXEC @status = Fails
SELECT @status
BEGIN TRY EXEC Fails END TRY BEGIN CATCH PRINT ERROR_MESSAGE() END CATCH
----
error 50000: first
print: goes on
-6
print: first

DECLARE @t TABLE (id int PRIMARY KEY, n int)
BEGIN TRAN
INSERT @t VALUES (1, 1)
INSERT @t VALUES (2, 1), (1, 1)
MERGE @t AS t USING (SELECT 1 id) s ON s.id = t.id WHEN MATCHED THEN UPDATE SET n = 5;
DELETE t WHERE id = 3
UPDATE x SET n += 1 FROM @t x
ROLLBACK
SELECT *, (SELECT COUNT(*) FROM t) FROM @t
----
error 2627
1 | 6 | 3

SELECT CAST(1 AS bit) AS b, NULL AS n INTO #literal
SELECT SUM(CAST(b AS int)), MAX(n) FROM #literal
SELECT AVG(v), AVG(CAST(v AS money)), SUM(CAST(v AS tinyint)) FROM (VALUES (200), (201)) s(v)
SELECT LEN(STRING_AGG(CAST(name AS varchar(max)), '')), STRING_AGG(CAST(NULL AS varchar), ',') FROM t
----
1 | NULL
200 | 200.5000 | 401
2 | NULL

CREATE TABLE batch (value int, place int)
INSERT batch VALUES (1, 1), (2, 2)
UPDATE TOP (2) batch SET place = 0 OUTPUT inserted.value * 0, inserted.place
DELETE TOP (2) batch
----
0 | 0
0 | 0
