CREATE TABLE dbo.People (
    Id int IDENTITY PRIMARY KEY,
    Name nvarchar(20) NOT NULL,
    Balance decimal(9,2) DEFAULT 0,
    Born date
)

INSERT People (Name, Born) VALUES ('Ada', '1815-12-10'), (N'Émile', NULL)
INSERT INTO people (name, balance) VALUES ('bob', 12.345)
SELECT * FROM People ORDER BY Name
----
types: Id int, Name nvarchar(20), Balance decimal(9,2), Born date
1 | Ada | 0.00 | 1815-12-10
3 | bob | 12.35 | NULL
2 | Émile | 0.00 | NULL

DECLARE @id int, @name nvarchar(20) = 'BOB  '
SELECT @id = Id FROM People WHERE Name = @name
UPDATE People SET Balance += 1 WHERE Id = @id
PRINT CONCAT(@id, ' ', @@ROWCOUNT)
DELETE People WHERE Born IS NOT NULL
SELECT COUNT(*), SUM(Balance) FROM People
----
print: 3 1
types: int, decimal(38,2)
2 | 13.35

CREATE PROCEDURE Pay @id int, @amount money = 5, @balance money OUTPUT AS
BEGIN
    UPDATE People SET Balance = Balance + @amount WHERE Id = @id
    SELECT @balance = Balance FROM People WHERE Id = @id
    RETURN 7
END

DECLARE @status int, @balance money
BEGIN TRAN
EXEC @status = Pay 3, @balance = @balance OUTPUT
ROLLBACK
SELECT @status, @balance, Balance FROM People WHERE Id = 3
----
7 | 18.3500 | 13.35

EXEC sp_executesql N'SELECT Name FROM People WHERE Id = @id', N'@id int', 2
----
Émile
