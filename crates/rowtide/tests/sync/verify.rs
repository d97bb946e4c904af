//! `rowtide verify`.

use crate::rig::{Rig, TABLE, Writers, churn, on};

on!([postgres_cdc sqlite_tracking postgres_to_sqlite sqlite_to_postgres]: differences_are_listed_and_repaired);
on!([postgres_to_sqlite]: a_table_of_many_columns_is_compared);
on!(every_feed: rows_that_are_being_written_are_no_differences);
on!([sqlite_cdc]: tables_need_no_sync_to_be_compared, a_history_is_repaired_by_a_break);

fn differences_are_listed_and_repaired(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 6000);
    rig.sync(&["t"]);
    rig.target.sql(
        "UPDATE t SET v = 'V1' WHERE id = 1; UPDATE t SET v = NULL WHERE id = 5000;
         DELETE FROM t WHERE id = 5001; INSERT INTO t VALUES (7000, 'extra')",
    );
    let outcome = rig.verify(&["t"]);
    outcome.fails_with(&["differs in 4 rows", "--repair"]);
    let lines: Vec<_> = outcome.stdout.lines().map(|line| line.split_once('.').unwrap().1).collect();
    let expected = [
        "t id = 1: differs in v",
        "t id = 5000: differs in v",
        "t id = 5001: missing in the target",
        "t id = 7000: only in the target",
        "t: 6000 rows, 4 wrong",
    ];
    assert_eq!(lines, expected);
    assert_eq!(rig.verify(&["--limit", "1"]).stdout.lines().count(), 2);
    assert!(rig.verify(&["--repair"]).ok().contains("Repaired 4 rows"));
    rig.assert_equal("t");
}

/// SQLite refuses an expression that is more than 1,000 deep.
fn a_table_of_many_columns_is_compared(rig: &Rig) {
    let columns: String = (1..=1200).map(|number| format!(", c{number} int")).collect();
    rig.source.sql(&format!("CREATE TABLE t (id int PRIMARY KEY{columns}); INSERT INTO t (id) VALUES (1)"));
    rig.sync(&["t"]);
    rig.target.sql("UPDATE t SET c1100 = 5");
    let outcome = rig.verify(&["t"]);
    outcome.fails_with(&["differs in 1 row"]);
    assert!(outcome.stdout.contains("id = 1: differs in c1100\n"), "{}", outcome.stdout);
}

fn rows_that_are_being_written_are_no_differences(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 8000);
    rig.source.sql("INSERT INTO t VALUES (0, 'quiet')");
    rig.sync(&["t"]);
    let _sync = rig.spawn(&["t"]);
    rowtide_testkit::wait_until("the sync runs", || rig.status()["state"] == "running");
    let writers = Writers::start(&rig.source, 1, churn);
    writers.await_commits(10);
    rig.verify(&[]).ok();
    rig.target.sql("UPDATE t SET v = 'wrong' WHERE id = 0");
    rig.verify(&[]).fails_with(&["differs in 1 row"]);
    rig.verify(&["--repair"]).ok();
    drop(writers);
    rig.sync(&[]);
    rig.assert_equal("t");
}

fn tables_need_no_sync_to_be_compared(rig: &Rig) {
    rig.source.sql(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    rig.verify(&["t"]).fails_with(&["the target has no table"]);
    rig.verify(&[]).fails_with(&["no table to verify"]);
    rig.target.sql(TABLE);
    rig.verify(&["t"]).fails_with(&["differs in 1 row"]);
    rig.verify(&["t", "--repair"]).fails_with(&["none can repair it", "--reload"]);
    rig.target.sql("INSERT INTO t VALUES (1, 'a')");
    rig.verify(&["t"]).ok();
    rig.source.rowtide(&["verify", "t", "--to=-"]).fails_with(&["cannot be read back"]);
}

fn a_history_is_repaired_by_a_break(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 1);
    rig.sync(&["t", "--mode=history"]);
    rig.target.sql("UPDATE t SET v = 'wrong'");
    rig.verify(&["--repair"]).ok();
    assert_eq!(rig.history(), "2|1|wrong 0|| 2|1|v1");
}
