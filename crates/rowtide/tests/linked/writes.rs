//! Changing a linked server's tables.

use crate::support::{Rig, on_each_remote};

on_each_remote!(rows_are_changed_there, no_write_joins_a_local_transaction);

const BINS: &str = "SELECT * FROM far.shop.dbo.bins ORDER BY part";

fn rows_are_changed_there(rig: &Rig) {
    let mut sql = rig.sql();
    sql.ok("CREATE TABLE counted (part int, amount int, remark text); INSERT counted VALUES (1, 11, ''), (7, 77, '')");
    for (statement, count, rows) in [
        ("DECLARE @n int = 4; INSERT far.shop.dbo.bins VALUES (@n, 40)", 1, "1|10 2|20 3|30 4|40"),
        ("DELETE FROM far.shop.dbo.bins WHERE part > 2", 2, "1|10 2|20"),
        (
            "UPDATE b SET amount += p.id FROM far.shop.dbo.bins b JOIN far.shop.dbo.parts p ON id = part",
            2,
            "1|11 2|22",
        ),
        ("UPDATE OPENQUERY(far, 'SELECT * FROM bins WHERE part = 1') SET amount = 0", 1, "1|0 2|22"),
        (
            "UPDATE b SET amount = c.amount FROM far.shop.dbo.bins b JOIN counted c ON c.part = b.part",
            1,
            "1|11 2|22",
        ),
        (
            "INSERT far.shop.dbo.bins (amount, part) SELECT amount, part FROM counted WHERE part > 1",
            1,
            "1|11 2|22 7|77",
        ),
        ("DELETE far.shop.dbo.bins WHERE part IN (SELECT part FROM counted)", 2, "2|22"),
        ("INSERT OPENQUERY(far, 'SELECT part FROM bins') SELECT MAX(part) FROM counted", 1, "2|22 7|NULL"),
        ("DELETE OPENQUERY(far, 'SELECT * FROM bins') WHERE amount IS NULL", 1, "2|22"),
        ("INSERT INTO far.shop.dbo.bins EXEC ('SELECT 8, 80')", 1, "2|22 8|80"),
    ] {
        assert_eq!(sql.ok(&format!("{statement}; SELECT @@ROWCOUNT")), count.to_string(), "{statement}");
        assert_eq!(sql.ok(BINS).replace('\n', " "), rows, "{statement}");
    }
    sql.ok("UPDATE c SET amount = b.amount FROM counted c JOIN far.shop.dbo.bins b ON b.part = c.part + 1");
    assert_eq!(sql.ok("SELECT amount FROM counted ORDER BY part"), "22\n80");

    // Rows that take several statements arrive all or none.
    sql.ok("SELECT a.id * 100 + b.id + c.part * 10000 AS id INTO many
            FROM far.shop.dbo.parts a, far.shop.dbo.parts b, far.shop.dbo.bins c");
    let insert = "INSERT far.shop.dbo.parts (id, name, weight, note) SELECT id, 'new', 1, 'n' FROM";
    sql.fails(&format!("{insert} (SELECT id FROM many UNION SELECT 1) ids ORDER BY id DESC"), 2627);
    assert_eq!(sql.ok("SELECT COUNT(*) FROM far.shop.dbo.parts"), "20");
    assert_eq!(
        sql.ok(&format!("{insert} many; SELECT @@ROWCOUNT, COUNT(*) FROM far.shop.dbo.parts")),
        "800|820"
    );

    sql.fails("DELETE far.shop.dbo.bins OUTPUT deleted.part", 405);
    sql.fails("MERGE far.shop.dbo.bins b USING counted c ON 1 = 1 WHEN MATCHED THEN DELETE;", 5315);
}

fn no_write_joins_a_local_transaction(rig: &Rig) {
    let mut sql = rig.sql();
    let before = sql.ok(BINS);
    for begin in ["BEGIN TRANSACTION", "SET IMPLICIT_TRANSACTIONS ON"] {
        sql.ok(begin);
        for statement in [
            "DELETE far.shop.dbo.bins",
            "INSERT far.shop.dbo.bins SELECT 1, 1 FROM sys.servers",
            "EXEC ('DELETE bins') AT far",
            "EXEC far.shop.sys.sp_executesql N'DELETE bins'",
            "SELECT * FROM OPENQUERY(far, 'DELETE bins OUTPUT deleted.part')",
        ] {
            assert!(sql.fails(statement, 7391).contains("\"far\""));
        }
        assert_eq!(sql.ok(BINS), before);
        sql.ok("SET IMPLICIT_TRANSACTIONS OFF; IF @@TRANCOUNT > 0 ROLLBACK");
    }
    sql.ok("EXEC sp_serveroption 'far', 'remote proc transaction promotion', 'false'");
    sql.ok("BEGIN TRANSACTION; EXEC ('DELETE bins') AT far; ROLLBACK");
    assert_eq!(sql.ok(BINS), "");
}
