CREATE TABLE t (id int IDENTITY(10, 5) PRIMARY KEY, code char(3) CONSTRAINT uq_code UNIQUE, qty int NOT NULL DEFAULT 1 CHECK (qty >= 0), note varchar(5))

INSERT t (code) VALUES ('a'), ('b')
SELECT @@ROWCOUNT, SCOPE_IDENTITY(), @@IDENTITY
INSERT t DEFAULT VALUES
INSERT INTO t VALUES ('c', DEFAULT, 'long     ')
INSERT t (code, qty) SELECT TOP 1 'd', id FROM t ORDER BY id
SELECT SCOPE_IDENTITY()
SELECT * FROM t ORDER BY id
----
2 | 15 | 15
30
10 | 'a  ' | 1 | NULL
15 | 'b  ' | 1 | NULL
20 | NULL | 1 | NULL
25 | 'c  ' | 1 | 'long '
30 | 'd  ' | 10 | NULL

-- Each error ends its statement, which then has changed nothing.
INSERT t (code) VALUES ('e'), ('A')
INSERT t (code) VALUES (NULL)
INSERT t (code, qty) VALUES ('e', NULL)
INSERT t (code, qty) VALUES ('e', -1)
INSERT t (code, note) VALUES ('e', 'longer')
UPDATE t SET note = code + 'xyz'
UPDATE t SET qty = qty - 5
SELECT COUNT(*), SUM(qty) FROM t
----
error 2627: UNIQUE KEY constraint 'uq_code'
error 2627
error 515: 'qty'
error 547: CHECK
error 8152
error 8152
error 547
5 | 14

INSERT t (id, code) VALUES (1, 'x')
----
error 544

INSERT t VALUES ('x')
----
error 213

UPDATE t SET id = 1
----
error 8102

SET IDENTITY_INSERT t ON
INSERT t (id, code) VALUES (100, 'x')
INSERT t (id, code) VALUES (100, 'y')
SET IDENTITY_INSERT t OFF
INSERT t (code) OUTPUT inserted.id, inserted.qty VALUES ('y')
----
error 2627: PRIMARY KEY constraint
105 | 1

DECLARE @log TABLE (id int, old int, new int)
UPDATE t SET qty += 1 OUTPUT inserted.id, deleted.qty, inserted.qty INTO @log WHERE id > 99
SELECT * FROM @log ORDER BY id
DELETE t OUTPUT deleted.* WHERE id = 105
DELETE TOP (1) FROM t WHERE id >= 30
SELECT @@ROWCOUNT, COUNT(*) FROM t
----
100 | 1 | 2
105 | 1 | 2
105 | 'y  ' | 2 | NULL
1 | 5

TRUNCATE TABLE t
INSERT t (code) OUTPUT inserted.id VALUES ('a')
----
10

CREATE TABLE a (k int PRIMARY KEY, x int, y int)
CREATE TABLE b (k int, v int)
INSERT a VALUES (1, 1, 10), (2, 2, 20), (3, 3, 30)
INSERT b VALUES (1, 100), (1, 100), (4, 400)

-- Every value is computed from the rows as they were.
UPDATE a SET x = y, y = x WHERE k = 1
UPDATE a SET y = (SELECT SUM(y) FROM a)
UPDATE a SET k = k + 1
SELECT * FROM a ORDER BY k
UPDATE a SET k = k - 1
----
2 | 10 | 51
3 | 2 | 51
4 | 3 | 51

UPDATE a SET k = 3 - k WHERE k < 3
----
error 40514: exchange

UPDATE a SET k = k / 2
----
error 2627

-- A row that a join finds twice is changed once.
UPDATE z SET x = x + b.v FROM a z JOIN b ON b.k = z.k
SELECT @@ROWCOUNT, x FROM a WHERE k = 1
UPDATE a SET y = v FROM b WHERE b.k = a.k + 1
SELECT y FROM a WHERE k = 3
UPDATE a SET y = ISNULL(b.v, 0) OUTPUT b.v FROM a LEFT JOIN b ON b.k = a.k WHERE a.k = 2
DECLARE @v int
UPDATE a SET @v = x = x + 1 WHERE k = 2
SELECT @v
----
1 | 110
400
NULL
3

DECLARE @v int
UPDATE a SET @v = x WHERE k = 2
SELECT @@ROWCOUNT, @v
----
1 | 3

WITH numbered AS (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v) n FROM b) DELETE numbered WHERE n > 1
SELECT @@ROWCOUNT;
WITH last AS (SELECT TOP 1 * FROM a ORDER BY k DESC) UPDATE last SET x = 0 OUTPUT inserted.k
----
1
3

DECLARE @done TABLE (action nvarchar(10), old int, new int, v int)
MERGE a WITH (HOLDLOCK) AS target USING b AS source ON target.k = source.k
WHEN MATCHED THEN UPDATE SET x = source.v
WHEN NOT MATCHED THEN INSERT (k, x) VALUES (source.k, source.v)
WHEN NOT MATCHED BY SOURCE AND target.k = 2 THEN DELETE
OUTPUT $action, deleted.k, inserted.k, source.v INTO @done;
SELECT @@ROWCOUNT
SELECT * FROM @done ORDER BY action
SELECT k, x FROM a ORDER BY k
----
3
DELETE | 2 | NULL | NULL
INSERT | NULL | 4 | 400
UPDATE | 1 | 1 | 100
1 | 100
3 | 0
4 | 400

MERGE INTO a USING (VALUES (1, 0), (3, 5)) s(k, d) ON a.k = s.k
WHEN MATCHED AND d = 0 THEN DELETE
WHEN MATCHED THEN UPDATE SET x = 10 / d;
SELECT k, x FROM a ORDER BY k
----
3 | 2
4 | 400

MERGE a USING (VALUES (3), (3)) s(k) ON a.k = s.k WHEN MATCHED THEN UPDATE SET x = 1;
----
error 8672

DELETE a FROM a JOIN b ON b.k = a.k
INSERT a SELECT k + 10, x, y FROM a
SELECT k FROM a ORDER BY k
DELETE FROM a WHERE k < (SELECT MAX(k) FROM a)
SELECT @@ROWCOUNT
----
3
13
1

INSERT a (k) SELECT MAX(k) FROM a WHERE k < 0
UPDATE a SET k = NULL
----
error 515
error 515

-- Functions that only this process has also serve changes.
CREATE TABLE labels (n int, label varchar(9))
INSERT labels SELECT k, FORMAT(k, 'D3') FROM a
UPDATE labels SET label = label + STR(n, 3)
SELECT label FROM labels
----
013 13

CREATE TABLE parent (id int PRIMARY KEY, up int REFERENCES parent)
CREATE TABLE child (id int REFERENCES parent (id) ON DELETE CASCADE)
INSERT parent VALUES (2, 1), (1, NULL), (3, NULL)
INSERT child VALUES (3)
INSERT child VALUES (9)
DELETE parent WHERE id = 1
DELETE parent WHERE id = 3
SELECT @@ROWCOUNT, COUNT(*) FROM child
DROP TABLE parent
TRUNCATE TABLE parent
----
error 547
error 547
1 | 0
error 3726
error 4712

CREATE TABLE every (
    a bit, b tinyint, c smallint, d int, e bigint, f real, g float, h decimal(38,10), i smallmoney, j money,
    k char(2), l varchar(max), m nchar(2), n nvarchar(5), o binary(2), p varbinary(max), q date, r time(3),
    s smalldatetime, t datetime, u datetime2(6), v datetimeoffset(2), w uniqueidentifier)
INSERT every VALUES (1, 255, -32768, -2147483648, 9223372036854775807, 0.1, 1.7976931348623157e308,
    -9999999999999999999999999999.9999999999, 214748.3647, -922337203685477.5808, 'é', 'a''\', N'中', N'😀 ', 0x01, 0x,
    '0001-01-01', '23:59:59.999', '2079-06-06 23:59', '9999-12-31 23:59:59.997', '0001-01-01 00:00:00.000001',
    '2024-01-01 01:02:03.45 -14:00', '6f9619ff-8b86-d011-b42d-00c04fc964ff')
INSERT every SELECT * FROM every
UPDATE every SET a = a OUTPUT deleted.h, inserted.v WHERE 1 = 0
DECLARE @copy TABLE (g float, h decimal(38,10), n nvarchar(5), p varbinary(max), v datetimeoffset(2))
DELETE TOP (1) every OUTPUT deleted.g, deleted.h, deleted.n, deleted.p, deleted.v INTO @copy
SELECT * FROM every
SELECT * FROM @copy
----
1 | 255 | -32768 | -2147483648 | 9223372036854775807 | 0.1 | 1.7976931348623157e308 | -9999999999999999999999999999.9999999999 | 214748.3647 | -922337203685477.5808 | 'é ' | a'\ | '中 ' | '😀 ' | 0x0100 | 0x | 0001-01-01 | 23:59:59.999 | 2079-06-06 23:59:00 | 9999-12-31 23:59:59.997 | 0001-01-01 00:00:00.000001 | 2024-01-01 01:02:03.45 -14:00 | 6F9619FF-8B86-D011-B42D-00C04FC964FF
1.7976931348623157e308 | -9999999999999999999999999999.9999999999 | '😀 ' | 0x | 2024-01-01 01:02:03.45 -14:00

INSERT every (q) VALUES (1)
----
error 206

INSERT every (p) VALUES ('text')
----
error 257
