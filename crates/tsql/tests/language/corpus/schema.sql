CREATE SCHEMA sales

CREATE TABLE sales.[Order Lines] (
    [Order] int NOT NULL, [a]]b] int NOT NULL, "Price" money CONSTRAINT df_price DEFAULT (0),
    Made datetime2(3) NOT NULL DEFAULT SYSUTCDATETIME(), Token uniqueidentifier DEFAULT NEWID(),
    CONSTRAINT pk_lines PRIMARY KEY CLUSTERED ([Order] ASC, [a]]b] DESC) WITH (PAD_INDEX = OFF) ON [PRIMARY]
) ON [PRIMARY]
CREATE TABLE dbo.[Order Lines] (other int)
INSERT SALES.[order lines] ([order], [a]]b]) VALUES (1, 1), (1, 2)
SELECT COUNT(DISTINCT token), SUM(price), COUNT(DISTINCT made) FROM schema_sql.sales.[Order Lines] WHERE made > DATEADD(hour, -1, GETDATE())
SELECT COUNT(*) FROM schema_sql..[Order Lines]
----
2 | 0.0000 | 1
0

CREATE TABLE [ORDER LINES] (x int)
CREATE TABLE missing.t (x int)
CREATE TABLE twice (x int, X int)
DROP SCHEMA sales
DROP TABLE nothing
DROP TABLE IF EXISTS nothing, sales.[Order Lines]
DROP SCHEMA sales
----
error 2714
error 2760
error 2705
error 3729
error 3701

-- A key ignores case and trailing spaces, and takes one NULL.
CREATE TABLE names (name varchar(9) PRIMARY KEY, nick nvarchar(9), amount decimal(5,2), exact varchar(3) COLLATE Latin1_General_BIN2)
CREATE UNIQUE INDEX ix_nick ON names (nick)
CREATE UNIQUE NONCLUSTERED INDEX ix_amount ON names (amount DESC) INCLUDE (nick) WHERE amount IS NOT NULL
INSERT names VALUES ('Éa', NULL, NULL, 'a'), ('b', 'n', NULL, 'B')
INSERT names (name, nick) VALUES ('éA ', 'x')
INSERT names (name, nick) VALUES ('c', 'N ')
INSERT names (name) VALUES ('c')
UPDATE names SET amount = 1
SELECT exact FROM names ORDER BY exact
SELECT COUNT(*) FROM names WHERE exact = 'A'
DROP INDEX ix_nick ON names
INSERT names (name) VALUES ('c')
CREATE UNIQUE INDEX ix_nick ON names (nick)
CREATE INDEX ix_amount ON names (nick)
----
error 2627: PRIMARY KEY
error 2601: 'ix_nick'
error 2601: 'ix_nick'
error 2601: 'ix_amount'
B
a
0
error 1505
error 1913

CREATE TABLE grow (id int IDENTITY PRIMARY KEY, a varchar(3))
INSERT grow VALUES ('12'), ('7')
ALTER TABLE grow ADD b int NULL DEFAULT 5, c nvarchar(4) NOT NULL CONSTRAINT df_c DEFAULT 'new'
ALTER TABLE grow ADD d int NOT NULL
----
error 4901

INSERT grow (a) VALUES ('1')
ALTER TABLE grow ALTER COLUMN a int NOT NULL
ALTER TABLE grow ADD CONSTRAINT ck_a CHECK (a > 1)
ALTER TABLE grow ADD CONSTRAINT ck_a CHECK (a > 0 AND c IN ('NEW', 'old') AND c LIKE '[a-z]%' AND LEN(c) = 3)
ALTER TABLE grow DROP COLUMN c
ALTER TABLE grow ALTER COLUMN c nvarchar(2) NOT NULL
----
error 547
error 5074
error 8152

INSERT grow (a) VALUES (0)
SELECT * FROM grow ORDER BY a
ALTER TABLE grow DROP CONSTRAINT ck_a, df_c
ALTER TABLE grow DROP COLUMN c
----
error 547
types: id int, a int, b int, c nvarchar(4)
3 | 1 | 5 | new
2 | 7 | NULL | new
1 | 12 | NULL | new

INSERT grow (a) OUTPUT inserted.* VALUES (0)
ALTER TABLE grow ADD CONSTRAINT uq_a UNIQUE (a)
INSERT grow (a) VALUES (0)
----
5 | 0 | 5
error 2627: 'uq_a'

CREATE TABLE keyless (a int NOT NULL)
INSERT keyless VALUES (5), (6)
ALTER TABLE keyless ADD n int IDENTITY
ALTER TABLE keyless ADD PRIMARY KEY (a)
ALTER TABLE keyless WITH CHECK ADD CONSTRAINT fk FOREIGN KEY (a) REFERENCES grow (id)
----
error 547

INSERT keyless VALUES (7)
SELECT SUM(n) FROM keyless
----
6

CREATE TABLE wide_key (id numeric(18,0) IDENTITY(5, 1) PRIMARY KEY, v int)
----
error 40514: identity

CREATE TABLE sums (a int, b AS a + 1)
----
error 40514: a computed column (line 1, column 29)

CREATE TRIGGER audit ON grow AFTER INSERT AS SELECT 1
----
error 40514: CREATE TRIGGER

CREATE VIEW small (n, doubled) AS SELECT a, a * 2 FROM grow WHERE a < 10

SELECT * FROM small ORDER BY n DESC
UPDATE small SET n = 8 WHERE doubled = 14
DELETE small WHERE n = 0
INSERT small (n) VALUES (9)
SELECT SUM(a) FROM grow
----
types: n int, doubled int
7 | 14
1 | 2
0 | 0
types: int
30

CREATE OR ALTER VIEW small AS SELECT 'changed' AS what

SELECT * FROM small
DROP TABLE small
DROP VIEW small
----
changed
error 3705

CREATE VIEW broken AS SELECT nothing FROM grow
----
error 207

SELECT 1 CREATE VIEW late AS SELECT 1 AS x
----
error 111

BEGIN TRAN
CREATE TABLE undone (x int)
INSERT undone VALUES (1)
ALTER TABLE keyless ADD extra int
ROLLBACK
SELECT * FROM keyless WHERE a = 5
SELECT * FROM undone
----
5 | 1
error 208

CREATE DATABASE second
CREATE DATABASE SECOND
----
error 1801

CREATE TABLE second.dbo.far (id int PRIMARY KEY, v varchar(3))
INSERT second.dbo.far SELECT a, 'x' FROM keyless
SELECT COUNT(*) FROM keyless k JOIN second.dbo.far f ON f.id = k.a AND f.v = 'X'
USE second
SELECT COUNT(*) FROM far
DROP DATABASE second
USE schema_sql
DROP DATABASE second
USE second
----
3
3
error 3702
error 911

CREATE TABLE draft (id int IDENTITY(5, 5) PRIMARY KEY, code int UNIQUE DEFAULT 3, n int CHECK (n > 0), INDEX by_code (code))
CREATE TABLE refers (id int REFERENCES draft (id))
SELECT IDENT_CURRENT('draft'), IDENT_CURRENT('refers')
INSERT draft (code) VALUES (NULL), (1)
EXEC sp_rename 'dbo.draft', 'Final'
EXEC sp_rename @objname = 'final.[code]', @newname = 'number', @objtype = 'COLUMN'
EXEC sp_rename 'final.id', 'key'
EXEC sp_rename 'final.n', 'm', 'COLUMN'
EXEC sp_rename 'final', 'refers'
EXEC sp_rename 'final.number', 'N', 'COLUMN'
EXEC sp_rename 'draft', 'other'
----
5 | NULL
error 15336
error 15335
error 15335
error 15225

CREATE TABLE draft (code int UNIQUE, INDEX by_code (code))
INSERT final (n) OUTPUT inserted.* VALUES (1)
SELECT IDENT_CURRENT('dbo.final')
DROP INDEX by_code ON final
ALTER TABLE refers ADD extra int NOT NULL DEFAULT 0
INSERT refers (id) VALUES (15)
INSERT refers (id) VALUES (16)
INSERT final (number) VALUES (NULL)
----
types: key int, number int, n int
15 | 3 | 1
types: decimal(38,0)
15
error 547
error 2627
