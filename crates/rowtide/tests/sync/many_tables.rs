//! More tables than share one commit.

use crate::rig::{Rig, on};

on!([postgres_cdc postgres_tracking sqlite_tracking]: they_are_copied_altered_and_changed_in_few_commits);
on!([postgres_tracking sqlite_tracking]: a_table_that_lost_its_triggers_is_not_taken_for_quiet);

const TABLES: usize = 40;

fn for_each(script: &str) -> String {
    (1..=TABLES).map(|number| script.replace('@', &format!("t{number}"))).collect()
}

fn they_are_copied_altered_and_changed_in_few_commits(rig: &Rig) {
    rig.source.sql("CREATE TABLE t0 (id integer PRIMARY KEY)");
    rig.sync(&["t*"]);
    // Each commit that changes a table's state stores the states of all.
    rig.target.sql("CREATE TABLE saves (one int)");
    rig.target.sql(rig.target.engine().pick(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.saves VALUES (1); RETURN NULL; END';
         CREATE TRIGGER note AFTER UPDATE ON rowtide.checkpoints
             FOR EACH ROW WHEN (NEW.tables <> OLD.tables) EXECUTE FUNCTION note();
         GRANT INSERT ON saves TO PUBLIC",
        "CREATE TRIGGER note AFTER UPDATE ON rowtide_checkpoints WHEN NEW.tables <> OLD.tables
         BEGIN INSERT INTO saves VALUES (1); END",
    ));
    let all_rows = for_each("SELECT '@', * FROM @ ORDER BY id;");
    for script in [
        "CREATE TABLE @ (id integer PRIMARY KEY, v text); INSERT INTO @ VALUES (1, '@'), (2, 'b');",
        "ALTER TABLE @ ADD w text; UPDATE @ SET w = '@' WHERE id = 1; DELETE FROM @ WHERE id = 2;",
    ] {
        rig.source.sql(&format!("BEGIN; {} COMMIT", for_each(script)));
        rig.sync(&["t*"]);
        assert_eq!(rig.target.sql(&all_rows), rig.source.sql(&all_rows));
        let saves = rig.target.sql("DELETE FROM saves RETURNING one").lines().count();
        assert!((1..TABLES / 2).contains(&saves), "the states were stored {saves} times");
    }
}

fn a_table_that_lost_its_triggers_is_not_taken_for_quiet(rig: &Rig) {
    rig.source.sql("CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE b (id integer PRIMARY KEY)");
    rig.sync(&["a", "b"]);
    let _sync = rig.spawn(&[]);
    rig.source.sql("INSERT INTO b VALUES (1)");
    rig.await_rows("SELECT id FROM b", "1");
    let blind = rig
        .source
        .engine()
        .pick("ALTER TABLE a DISABLE TRIGGER rowtide_track_1", "DROP TRIGGER rowtide_track_1_insert");
    let begin = rig.source.engine().pick("BEGIN", "BEGIN IMMEDIATE");
    rig.source.sql(&format!("{begin}; {blind}; INSERT INTO a VALUES (2); INSERT INTO b VALUES (2); COMMIT"));
    rig.await_rows("SELECT id FROM b ORDER BY id", "1 2");
    assert_eq!(rig.rows("SELECT id FROM a"), "2");
}
