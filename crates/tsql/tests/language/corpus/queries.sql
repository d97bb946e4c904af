CREATE TABLE dept (id int PRIMARY KEY, name varchar(10) NOT NULL)
CREATE TABLE emp (id int PRIMARY KEY, name nvarchar(10), dept int, pay decimal(7,2), boss int, tags varchar(20))
INSERT dept VALUES (1, 'Sales'), (2, 'ops'), (3, 'Empty')
INSERT emp VALUES (1, 'Ann', 1, 100, NULL, 'a,b'), (2, 'bob', 1, 9.5, 1, 'b'), (3, 'Cy', 2, 20, 1, NULL),
    (4, 'ANN ', 2, 20, 3, ''), (5, NULL, NULL, NULL, 4, NULL)

-- NULL sorts first, and decimals sort as numbers.
SELECT id FROM emp ORDER BY pay, id DESC
SELECT TOP 2 id FROM emp ORDER BY name DESC
----
5
2
4
3
1
3
2

SELECT e.id, Label = d.name, 'x y' = 1, e.pay * 2 [twice] FROM dbo.emp e JOIN dept AS d ON d.id = e.dept WHERE emp.id = 1
----
error 4104

SELECT e.id, Label = d.name, 'x y' = 1, e.pay * 2 [twice] FROM dbo.emp e JOIN dept AS d ON d.id = e.dept WHERE e.id = 1
----
types: id int, Label varchar(10), x y int, twice decimal(9,2)
1 | Sales | 1 | 200.00

SELECT d.*, e.id FROM dept d LEFT JOIN emp e ON e.dept = d.id AND e.pay > 50 ORDER BY e.id, 1
SELECT d.id, e.id FROM dept d FULL JOIN emp e ON e.dept = d.id WHERE d.id IS NULL OR e.id IS NULL ORDER BY 1
SELECT COUNT(*) FROM dept RIGHT JOIN emp ON dept.id = emp.dept CROSS JOIN dept x, dept y
----
2 | ops | NULL
3 | Empty | NULL
1 | Sales | 1
NULL | 5
3 | NULL
45

-- ON sees only the sources of its own join.
SELECT COUNT(*) FROM dept a, dept b JOIN emp e ON e.dept = a.id
----
error 4104

SELECT COUNT(*) FROM dept a, dept b RIGHT JOIN emp e ON e.dept = b.id
----
15

SELECT name FROM emp, dept
----
error 209

SELECT nothing FROM emp
----
error 207: Invalid column name 'nothing'.

SELECT * FROM queries_sql.dbo.nowhere
----
error 208: Invalid object name 'queries_sql.dbo.nowhere'.

SELECT COUNT(*), COUNT(name), COUNT(DISTINCT name), COUNT_BIG(*), SUM(id), AVG(boss), SUM(pay), AVG(pay), MIN(pay), MAX(name) FROM emp
----
types: int, int, int, bigint, int, int, decimal(38,2), decimal(38,6), decimal(7,2), nvarchar(10)
5 | 4 | 3 | 5 | 15 | 2 | 149.50 | 37.375000 | 9.50 | Cy

SELECT COUNT(*), SUM(pay), AVG(id), MAX(name), SUM(DISTINCT pay) FROM emp WHERE id < 0
SELECT SUM(DISTINCT pay), AVG(DISTINCT boss) FROM emp
SELECT VAR(id), VARP(id), ROUND(STDEV(id), 4), ROUND(STDEVP(id), 4) FROM emp
SELECT VAR(id), VARP(id) FROM emp WHERE id = 1
----
0 | NULL | NULL | NULL | NULL
129.50 | 2
2.5 | 2.0 | 1.5811 | 1.4142
NULL | 0.0

SELECT SUM(v) FROM (VALUES (2147483647), (1)) t(v)
----
error 8115

SELECT MIN(b), MAX(b), MIN(g), MAX(o) FROM (VALUES
    (0x02, CAST('ff000000-0000-0000-0000-000000000001' AS uniqueidentifier), CAST('2024-01-01 10:00 +05:00' AS datetimeoffset(0))),
    (0x01FF, '00000000-0000-0000-0000-000000000002', '2024-01-01 08:00 +00:00')) t(b, g, o)
----
0x01FF | 0x02 | FF000000-0000-0000-0000-000000000001 | 2024-01-01 08:00:00 +00:00

SELECT UPPER(RTRIM(name)), COUNT(*) FROM emp GROUP BY name HAVING COUNT(*) > 1
SELECT id % 2 AS odd, SUM(pay) FROM emp GROUP BY id % 2 ORDER BY odd
SELECT dept, STRING_AGG(id, '+') WITHIN GROUP (ORDER BY pay, id DESC) FROM emp WHERE dept > 0 GROUP BY dept ORDER BY dept
SELECT dept, (SELECT name FROM dept WHERE id = dept) FROM emp GROUP BY dept ORDER BY MAX(id)
SELECT 1 FROM emp HAVING COUNT(*) = 5
SELECT (SELECT COUNT(*) FROM dept WHERE dept.name > e.name) FROM emp e WHERE id = 3 GROUP BY name
----
ANN | 2
0 | 29.50
1 | 120.00
1 | 2+1
2 | 4+3
1 | Sales
2 | ops
NULL | NULL
1
3

SELECT name, COUNT(*) FROM emp GROUP BY dept
----
error 8120: 'emp.name'

SELECT id FROM emp WHERE COUNT(*) > 1
----
error 147

SELECT dept FROM emp GROUP BY ROLLUP (dept)
----
error 40514: ROLLUP (line 1, column 31)

SELECT COUNT(*) FROM (SELECT DISTINCT name FROM emp) d
SELECT DISTINCT TOP 2 pay FROM emp ORDER BY pay DESC
----
4
100.00
20.00

SELECT DISTINCT dept FROM emp ORDER BY id
----
error 145

DECLARE @n int = 1
SELECT TOP (@n + 1) id FROM emp ORDER BY id DESC
SELECT TOP 2 WITH TIES pay FROM emp ORDER BY pay DESC
SELECT TOP 21 PERCENT id FROM emp ORDER BY id
SELECT id FROM emp ORDER BY id OFFSET @n ROWS FETCH NEXT 1 ROW ONLY
SELECT id FROM emp ORDER BY id OFFSET 4 ROWS
SELECT TOP (0) * FROM emp WITH (TABLOCKX)
SELECT MAX(id) FROM (SELECT TOP (@n + 2) id FROM emp WITH (NOLOCK) ORDER BY id) t OPTION (RECOMPILE)
----
5
4
100.00
20.00
20.00
1
2
2
5
3

DECLARE @n int = -1 SELECT TOP (@n) id FROM emp
----
error 1014

SELECT SUM(id) OVER (ORDER BY ROW_NUMBER() OVER (ORDER BY id)) FROM emp
----
error 4109

-- The usual way to get one row of each group.
SELECT SUM(n), COUNT(*) FROM (
    SELECT TOP 1 WITH TIES n FROM (VALUES ('a', 1), ('A', 2), ('b', 10), ('b', 20)) v (g, n)
    ORDER BY ROW_NUMBER() OVER (PARTITION BY g ORDER BY n DESC)) t
----
22 | 2

DECLARE @share int = 101 SELECT TOP (@share) PERCENT id FROM emp
----
error 1031

DECLARE @share int = -1 DELETE TOP (@share) PERCENT FROM emp
----
error 1031

SELECT * FROM (SELECT id FROM emp ORDER BY id) t
----
error 1033

SELECT 1 AS v UNION SELECT 1.0 UNION ALL SELECT NULL UNION ALL SELECT 10 ORDER BY v DESC
----
10.0
1.0
NULL

SELECT id FROM dept EXCEPT SELECT dept FROM emp
SELECT COUNT(*) FROM (SELECT name FROM emp INTERSECT SELECT 'ann') t
SELECT 1 UNION SELECT 2 INTERSECT SELECT 3
SELECT e.id AS x FROM emp e WHERE id = 1 UNION ALL SELECT 0 ORDER BY x
----
3
1
1
0
1

SELECT 1 UNION SELECT 1, 2
----
error 205

SELECT id FROM dept d WHERE NOT EXISTS (SELECT 1 / 0 FROM emp WHERE dept = d.id)
SELECT COUNT(*) FROM dept WHERE id NOT IN (SELECT dept FROM emp)
SELECT COUNT(*) FROM emp WHERE name IN (SELECT 'aNN')
SELECT id FROM emp WHERE pay > ALL (SELECT pay FROM emp WHERE dept = 2)
SELECT COUNT(*) FROM emp WHERE pay >= ALL (SELECT pay FROM emp)
SELECT COUNT(*) FROM emp WHERE NOT pay < ANY (SELECT pay FROM emp WHERE id < 0)
SELECT id, (SELECT MAX(pay) FROM emp WHERE dept = d.id) FROM dept d ORDER BY id
----
3
0
2
1
0
5
1 | 100.00
2 | 20.00
3 | NULL

SELECT id FROM dept WHERE id = (SELECT dept FROM emp)
----
error 512

SELECT d.id, best.name, best.third FROM dept d
OUTER APPLY (SELECT TOP 1 name, CAST(pay AS float) / 3 AS third FROM emp WHERE dept = d.id ORDER BY pay DESC, id) best
ORDER BY d.id
SELECT e.id, v.x FROM emp e CROSS APPLY (VALUES (e.id * 10), (e.boss)) v(x) WHERE e.id = 2 ORDER BY v.x
SELECT b.y FROM emp CROSS APPLY (SELECT id + 1 AS x) a CROSS APPLY (SELECT a.x * 2 AS y) b WHERE id = 1
SELECT id, s.value FROM emp CROSS APPLY STRING_SPLIT(tags, ',') s ORDER BY id, s.value
SELECT value, ordinal FROM STRING_SPLIT('x,,y', ',', 1) ORDER BY ordinal
SELECT SUM(value) FROM GENERATE_SERIES(1, 100)
SELECT value FROM GENERATE_SERIES(3, 1) ORDER BY value
----
1 | Ann | 33.333333333333336
2 | Cy | 6.666666666666667
3 | NULL | NULL
2 | 1
2 | 20
4
1 | a
1 | b
2 | b
4 | ''
x | 1
'' | 2
y | 3
5050
1
2
3

SELECT id, ROW_NUMBER() OVER (PARTITION BY dept ORDER BY pay DESC, id), RANK() OVER (ORDER BY pay),
    DENSE_RANK() OVER (ORDER BY name), NTILE(2) OVER (ORDER BY id), LAG(pay, 1, 0) OVER (ORDER BY id),
    SUM(pay) OVER (ORDER BY pay), AVG(id) OVER (ORDER BY id ROWS 1 PRECEDING), COUNT(*) OVER (PARTITION BY name),
    FIRST_VALUE(name) OVER (ORDER BY id DESC ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
FROM emp ORDER BY id
----
1 | 1 | 5 | 2 | 1 | 0.00 | 149.50 | 1 | 2 | Ann
2 | 2 | 2 | 3 | 1 | 100.00 | 9.50 | 1 | 1 | bob
3 | 1 | 3 | 4 | 1 | 9.50 | 49.50 | 2 | 1 | Cy
4 | 2 | 3 | 2 | 2 | 20.00 | 49.50 | 3 | 2 | 'ANN '
5 | 1 | 1 | 1 | 2 | 20.00 | NULL | 4 | 1 | NULL

SELECT dept, SUM(SUM(pay)) OVER (ORDER BY dept) FROM emp GROUP BY dept ORDER BY dept DESC
SELECT MAX(n) FROM (SELECT ROW_NUMBER() OVER (ORDER BY (SELECT NULL)) n FROM emp) t
----
2 | 149.50
1 | 109.50
NULL | NULL
5

SELECT id FROM emp WHERE ROW_NUMBER() OVER (ORDER BY id) = 1
----
error 4108

WITH paid AS (SELECT * FROM emp WHERE pay > 10), top_paid (n) AS (SELECT MAX(pay) FROM paid)
SELECT id FROM paid, top_paid WHERE pay = n;
WITH chain AS (
    SELECT id, 0 AS depth, CAST(name AS nvarchar(100)) AS path FROM emp WHERE boss IS NULL
    UNION ALL SELECT e.id, depth + 1, CAST(CONCAT(path, '/', e.id) AS nvarchar(100)) FROM emp e JOIN chain c ON e.boss = c.id)
SELECT TOP 1 depth, path FROM chain ORDER BY depth DESC;
WITH n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 101) SELECT COUNT(*) FROM n;
WITH n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 500) SELECT COUNT(*) FROM n OPTION (MAXRECURSION 0)
----
1
3 | Ann/3/4/5
101
500

WITH n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 102) SELECT COUNT(*) FROM n
----
error 530

-- A reader that resumes after a position.
SELECT id FROM emp WHERE (dept = 1 AND id > 1) OR dept > 1 ORDER BY dept, id
SELECT COUNT(*) FROM emp TABLESAMPLE (100 PERCENT)
SELECT COUNT(*) FROM (SELECT TOP 3 id FROM emp ORDER BY NEWID()) t
SELECT COUNT(DISTINCT g), COUNT(DISTINCT r) FROM (SELECT NEWID() g, RAND() r FROM emp) t
----
2
3
4
5
3
5 | 1

-- Rows are formatted after they are grouped, sorted and cut.
SELECT TOP 1 FORMAT(SUM(pay), 'N1'), CASE WHEN dept <> 1 THEN FORMAT(1 / (dept - 1), 'D2') END, STR(dept + 1, 2)
FROM emp GROUP BY dept ORDER BY SUM(pay) DESC
----
109.5 | NULL | ' 2'

SELECT id, name INTO copied FROM emp WHERE id < 3
SELECT @@ROWCOUNT
SELECT * FROM copied WHERE name = 'BOB'
----
types: int
2
types: id int, name nvarchar(10)
2 | bob

SELECT * FROM emp FOR XML AUTO
----
error 40514: FOR XML

SELECT * FROM emp LIMIT 1
----
error 102

SET ROWCOUNT 1 SELECT id FROM emp ORDER BY id SET ROWCOUNT 0
SET FMTONLY ON SELECT id FROM emp SET FMTONLY OFF
----
types: id int
1
types: id int
