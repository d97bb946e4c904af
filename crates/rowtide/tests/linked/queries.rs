//! Reading from linked servers, and what is sent to them for that.

use crate::support::{PARTS, Rig, Sql, on_each_remote};

on_each_remote!(answers_are_those_of_local_tables, pass_through_and_calls, types_survive);

/// `{p}` and `{b}` are the tables `parts` and `bins`.
const QUERIES: &[&str] = &[
    "SELECT * FROM {p} WHERE id = 3",
    "DECLARE @w decimal(6,2) = 2; SELECT TOP 3 id, name FROM {p} WHERE weight > @w ORDER BY id DESC",
    "DECLARE @n int = 7; SELECT id / @n, COUNT(*) FROM {p} GROUP BY id / @n ORDER BY 1",
    "SELECT parts.name, bins.amount FROM {p} JOIN {b} ON part = id ORDER BY id",
    "WITH heavy AS (SELECT id FROM {p} WHERE weight > 2) SELECT SUM(id), DB_NAME() FROM heavy",
    "DECLARE @a int, @b nvarchar(30); SELECT @a = id, @b = name FROM {p} WHERE id < 4 ORDER BY id; SELECT @a, @b",
    "DECLARE @s varchar(99) = ''; SELECT @s = @s + CAST(part AS varchar) FROM {b} ORDER BY part; SELECT @s",
    "DECLARE @n int = (SELECT COUNT(*) FROM {p} WHERE name LIKE 'part 1%'); SELECT @n",
    "IF EXISTS (SELECT * FROM {p} WHERE id = 21) PRINT 'some' ELSE PRINT 'none'",
    "SELECT w.id, p.name FROM wanted w JOIN {p} p ON p.id = w.id WHERE p.weight < 2 ORDER BY 1",
    "SELECT w.id, p.id FROM wanted w LEFT JOIN {p} p ON p.id = w.id AND p.weight > 2 ORDER BY 1",
    "SELECT w.id FROM wanted w LEFT JOIN {p} p ON p.id = w.id WHERE p.id IS NULL",
    "SELECT p.id, w.id FROM {p} p LEFT JOIN wanted w ON p.id = w.id AND p.id > 2 WHERE p.id < 6 ORDER BY 1",
    "SELECT p.id, w.id FROM {p} p FULL JOIN wanted w ON p.id = w.id AND p.id > 2 WHERE w.id > 0 ORDER BY 2",
    "SELECT p.id FROM {p} p WHERE NOT EXISTS (SELECT 1 FROM wanted w WHERE w.id = 2 AND p.id > 2) ORDER BY 1",
    "SELECT w.id, (SELECT amount FROM {b} WHERE part = w.id AND amount > 5) FROM wanted w ORDER BY 1",
    "SELECT id FROM {p} WHERE id > (SELECT COUNT(*) * 6 FROM wanted) OR name = N'PART 1' ORDER BY 1",
    "SELECT t.id FROM (SELECT TOP 4 id FROM {p} ORDER BY id) t JOIN wanted w ON 1 = 1 WHERE t.id > 3",
    "SELECT t.id FROM (SELECT TOP 4 p.id FROM {p} p, wanted w WHERE w.id = 2 ORDER BY 1) t WHERE t.id > 3",
    "SELECT d.n FROM (SELECT p.id AS n FROM wanted w LEFT JOIN {p} p ON p.id = w.id) d WHERE d.n IS NULL",
    "SELECT id FROM wanted UNION SELECT part FROM {b} ORDER BY 1",
    "SELECT id, name INTO #t FROM {p} WHERE id > 18; SELECT * FROM #t ORDER BY id; DROP TABLE #t",
    "SET ROWCOUNT 2; SELECT id FROM {p} ORDER BY id; SELECT @@ROWCOUNT; SET ROWCOUNT 0",
    "SET DATEFIRST 1; SELECT DATEPART(weekday, DATEADD(day, id, '20240101')) FROM {p} WHERE id = 1; SET DATEFIRST 7",
];

const WANTED: &str = "CREATE TABLE wanted (id int); INSERT wanted VALUES (2), (5), (99)";

fn answers_are_those_of_local_tables(rig: &Rig) {
    let mut sql = rig.sql();
    sql.ok(&format!("{PARTS}; {WANTED}"));
    for query in QUERIES {
        let on = |parts: &str, bins: &str| query.replace("{p}", parts).replace("{b}", bins);
        let expected = sql.ok(&on("parts", "bins"));
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(sql.ok(&on("far.shop.dbo.parts", "[FAR]..dbo.bins")), expected, "{query}");
        let opened = "OPENQUERY(far, 'SELECT * FROM parts;')";
        if !query.contains("parts.name") {
            assert_eq!(sql.ok(&on(opened, "OPENQUERY(far, 'SELECT * FROM bins')")), expected, "{query}");
        }
    }
    sql.fails("SELECT * FROM far.shop.dbo.missing", 7314);
    sql.fails("SELECT missing FROM far.shop.dbo.parts", 207);
    sql.fails("SELECT * FROM nowhere.shop.dbo.parts", 7202);
    sql.fails("SELECT * FROM far.shop.dbo.f(1)", 4122);
    sql.fails("TRUNCATE TABLE far.shop.dbo.parts", 40514);
}

fn pass_through_and_calls(rig: &Rig) {
    let mut sql = rig.sql();
    sql.ok("EXEC ('CREATE PROCEDURE weigh @id int, @weight decimal(6,2) = 0 OUTPUT AS
                   PRINT ''weighing''; SELECT @weight = weight FROM parts WHERE id = @id;
                   SELECT name FROM parts WHERE id <= @id ORDER BY id; RETURN 7') AT far");
    let variables =
        "DECLARE @server sysname = 'far', @id int = 2, @w decimal(6,2), @status int, @text nvarchar(99);";
    for (batch, expected) in [
        ("SELECT * FROM OPENQUERY(@server, 'SELECT name FROM parts WHERE id = ? -- why?', @id)", "Part 2"),
        ("SET @text = 'SELECT COUNT(*) FROM bins'; SELECT * FROM OPENQUERY(far, @text)", "3"),
        ("SELECT name FROM OPENQUERY(far, 'weigh 3') WHERE name > 'Part 2'", "Part 3"),
        ("EXEC ('SELECT ?, ''?'' FROM bins WHERE part <= ?', N'a''b', @id) AT @server; SELECT @@ROWCOUNT", "a'b|?\na'b|?\n2"),
        ("EXEC ('SELECT ? = weight FROM parts WHERE id = 5', @w OUTPUT) AT far; SELECT @w", "9.50"),
        ("EXEC @status = far.shop.dbo.weigh 1, @weight = @w OUTPUT; SELECT @status, @w", "weighing\nPart 1\n7|1.25"),
        (
            "SET @text = QUOTENAME(@server) + '.shop.sys.sp_executesql';
             EXEC @text N'SELECT @n = COUNT(*) FROM parts WHERE id > @low', N'@low int, @n int OUTPUT', 15, @id OUTPUT;
             SELECT @id",
            "5",
        ),
        ("DECLARE @t TABLE (n int); INSERT @t EXEC ('SELECT part FROM bins') AT far; SELECT SUM(n) FROM @t", "6"),
        (
            "BEGIN TRY EXEC ('THROW 50007, ''no'', 3') AT far END TRY BEGIN CATCH SELECT ERROR_NUMBER(), ERROR_STATE() END CATCH",
            "50007|3",
        ),
    ] {
        assert_eq!(sql.ok(&format!("{variables} {batch}")), expected, "{batch}");
    }
    sql.fails("SELECT * FROM OPENQUERY(far, 'SELECT id, id FROM parts') q, sys.servers", 492);
    sql.fails("SELECT * FROM OPENQUERY(far, 'DECLARE @a int')", 7357);
    sql.fails("EXEC ('SELECT ?, ?', 1) AT far", 8178);
    sql.fails("EXEC far.shop.dbo.missing", 2812);
    // The next user of the connection finds nothing of the last one's.
    sql.fails("EXEC ('BEGIN TRAN; DELETE bins') AT far", 266);
    assert_eq!(sql.ok("EXEC ('SELECT COUNT(*), @@TRANCOUNT FROM bins') AT far"), "3|0");
}

fn types_survive(rig: &Rig) {
    let mut sql = rig.sql();
    let table = "kinds (a bit, b tinyint, c bigint, d real, e float, f decimal(38,10), g money, h char(3), i nvarchar(max),
                 j varbinary(4), k date, l time(3), m datetime, n datetime2(5), o datetimeoffset(2), p uniqueidentifier)";
    sql.ok(&format!("CREATE TABLE {table}; EXEC ('CREATE TABLE {table}') AT far"));
    sql.ok("INSERT kinds VALUES (1, 255, -9223372036854775807, 0.5, 1e300, 1234567890123456789012345678.0123456789,
                922337203685477.5807, 'é', N'Привет '' 😀', 0x00FF, '0001-01-01', '23:59:59.999', '2024-02-29 10:00:00.003',
                '9999-12-31 23:59:59.99999', '2024-01-01 00:30:00.12 +05:30', NEWID());
            INSERT kinds DEFAULT VALUES;
            INSERT far.shop.dbo.kinds SELECT * FROM kinds");
    let mut read = |from: &str| {
        let answer = sql.run(&format!("SELECT k.* FROM {from} ORDER BY a"));
        (answer.lines, answer.columns.iter().map(|column| column.sql_type).collect::<Vec<_>>(), answer.errors)
    };
    let expected = read("kinds k");
    assert_eq!(expected.0.len(), 2);
    assert_eq!(read("far.shop.dbo.kinds k"), expected);
    assert_eq!(read("far.shop.dbo.kinds k JOIN (SELECT TOP 1 1 AS one FROM kinds) x ON 1 = 1"), expected);
}

/// What the remote's own log says was run on `parts` for a batch.
fn logged(rig: &Rig, sql: &mut Sql, batch: &str) -> Vec<String> {
    let before = rig.far.server().log().len();
    sql.ok(batch);
    let log = rig.far.server().log();
    log[before..]
        .lines()
        .filter(|line| line.contains("LOG:") && line.contains("\"parts\""))
        .map(Into::into)
        .collect()
}

#[test]
fn the_remote_runs_one_prepared_statement_with_the_filter() {
    let rig = Rig::postgres();
    let mut sql = rig.sql();
    sql.ok(&format!("{WANTED}; SELECT * FROM far.shop.dbo.parts"));
    sql.ok("CREATE VIEW all_parts AS SELECT * FROM far.shop.dbo.parts");
    for batch in [
        "SELECT name FROM far.shop.dbo.parts WHERE id = 3",
        "DECLARE @id int = 4; SELECT name FROM far.shop.dbo.parts WHERE id = @id",
        "SELECT name FROM OPENQUERY(far, 'SELECT id, name FROM shop.dbo.parts') WHERE id = 6",
        "EXEC ('SELECT name FROM parts WHERE id = ?', 7) AT far",
        "EXEC far.shop.sys.sp_executesql N'SELECT name FROM parts WHERE id = 8'",
        "SELECT p.name FROM wanted w JOIN far.shop.dbo.parts p ON p.id = w.id WHERE p.id = 5",
        "SELECT name FROM all_parts WHERE id = 9",
        "UPDATE far.shop.dbo.parts SET name = 'x' WHERE id = 10",
    ] {
        let statements = logged(&rig, &mut sql, batch);
        let [statement] = &statements[..] else { panic!("{batch}: {statements:?}") };
        let filter = statement.rsplit_once(" WHERE ").map_or("", |(_, filter)| filter);
        assert!(statement.contains("execute s") && filter.contains("= $"), "{batch}: {statement}");
        let columns = statement.split(" FROM ").next().unwrap();
        assert!(!columns.contains("AS c2"), "{batch}: {statement}");
    }
    // Another session gets the same connection, and the statement that it has prepared.
    let point = "SELECT name FROM far.shop.dbo.parts WHERE id = 3";
    let from_process = |line: &String| line[line.find('[').unwrap()..].to_owned();
    let first = from_process(&logged(&rig, &mut sql, point)[0]);
    assert_eq!(from_process(&logged(&rig, &mut rig.sql(), point)[0]), first);
}

#[test]
fn the_profile_shows_what_was_sent() {
    let rig = Rig::tds();
    let mut sql = rig.sql();
    sql.ok(&format!("{WANTED}; SET STATISTICS PROFILE ON"));
    assert_eq!(
        sql.ok("DECLARE @id int = 2; SELECT MAX(id) FROM far.shop.dbo.parts WHERE id < @id"),
        "1\nfar|1|SELECT MAX(id) FROM [shop].[dbo].[parts] WHERE id < @P1"
    );
    assert_eq!(
        sql.ok(
            "SELECT name FROM wanted w JOIN far.shop.dbo.parts p ON p.id = w.id WHERE weight > 2 AND w.id < 9"
        ),
        "Part 5\nfar|4|SELECT [id], [name] FROM [shop].[dbo].[parts] WHERE ([weight] > 2)"
    );
}
