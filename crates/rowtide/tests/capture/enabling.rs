//! Making and removing capture instances.

use rowtide::{Engine, Lsn};
use rowtide_testkit::{Database, on_both_engines};

use crate::support::{Capture, NOTHING, texts};

on_both_engines!(
    a_column_list_keeps_the_tables_order,
    an_index_takes_the_place_of_the_primary_key,
    each_instance_gets_every_change_from_its_start,
    enabling_twice_is_harmless,
    a_checkpoint_from_before_disabling_is_refused_afterwards,
    disabling_one_table_leaves_the_others,
    names_are_matched_as_the_database_would,
    awkward_names_stay_names,
    a_dry_run_makes_nothing,
    uninstall_leaves_the_schema_as_it_was,
);

fn a_column_list_keeps_the_tables_order(db: &Database) {
    db.sql("CREATE TABLE t (a text, id integer PRIMARY KEY, secret text, b text)");
    db.rowtide(&["enable", "t", "--columns", "B, [id],\"a\""]).ok();
    db.sql("INSERT INTO t VALUES ('x', 1, 'hidden', 'y'); UPDATE t SET b = 'z'");
    assert_eq!(db.changes(&["t"]), ["2|x|1|y", "4|x|1|z"]);
    assert_eq!(texts(&db.json("t"), "__$update_mask"), ["0x07", "0x04"]);
    db.sql("ALTER TABLE t ADD later text");
    let from = db.scan().increment();
    let to = db.commit("INSERT INTO t VALUES ('p', 2, 'hidden', 'q', 'hidden')");
    assert_eq!(db.between(from, to), ["2|p|2|q"]);
}

fn an_index_takes_the_place_of_the_primary_key(db: &Database) {
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, code text NOT NULL, note text); INSERT INTO t VALUES (1, 'a', NULL);
         CREATE UNIQUE INDEX by_code ON t (code); CREATE UNIQUE INDEX by_note ON t (note);
         CREATE UNIQUE INDEX some_codes ON t (code) WHERE id > 5; CREATE INDEX plain ON t (code)",
    );
    for index in ["by_note", "some_codes"] {
        db.refuses(&format!("enable t --index {index}"), &["does not identify every row", "NOT NULL"]);
    }
    db.refuses("enable t --index plain", &["no unique index plain"]);
    db.run("enable t --index BY_CODE");
    db.sql("UPDATE t SET id = 2; UPDATE t SET code = 'b'");
    assert_eq!(db.changes(&["t"]), ["4|2|a|", "1|2|a|", "2|2|b|"]);
    assert_eq!(db.changes(&["t", "--net"]), ["1|2|a|", "2|2|b|"]);
    assert_eq!(texts(&db.view("index_columns"), "column_name"), ["code"]);
}

fn each_instance_gets_every_change_from_its_start(db: &Database) {
    db.capture_plain_t();
    db.sql("INSERT INTO t VALUES (1, 'a')");
    db.run("enable t --instance keys --columns id");
    db.run("enable t --instance third");
    db.sql("INSERT INTO t VALUES (2, 'b'); UPDATE t SET v = 'c' WHERE id = 1");
    assert_eq!(db.changes(&["t"]), ["2|1|a", "2|2|b", "4|1|c"]);
    assert_eq!(db.changes(&["keys"]), ["2|2"]);
    assert_eq!(db.changes(&["third"]), ["2|2|b", "4|1|c"]);
    // The hand-over from the old instance to the new one neither misses nor repeats a change.
    let [old, new]: [Lsn; 2] = ["t", "third"].map(|name| db.run(&format!("lsn min {name}")).parse().unwrap());
    assert_eq!(db.between(old, new.decrement()), ["2|1|a"]);
    db.run(&format!("disable {} keys", db.instance("t")));
    db.sql("DELETE FROM t WHERE id = 2");
    assert_eq!(db.changes(&["t"]), ["2|2|b", "4|1|c", "1|2|b"]);
}

fn enabling_twice_is_harmless(db: &Database) {
    db.capture_plain_t();
    db.sql("INSERT INTO t VALUES (1, 'a')");
    assert!(db.run("enable t T").starts_with("Already capturing"));
    db.refuses("enable t --columns id", &["already captured", "column list", "--instance"]);
    assert_eq!(db.changes(&["t"]), ["2|1|a"]);
    assert_eq!(db.view("change_tables").len(), 1);
}

fn a_checkpoint_from_before_disabling_is_refused_afterwards(db: &Database) {
    db.capture_plain_t();
    for (id, keeps_the_log) in [(10, false), (20, true)] {
        if keeps_the_log {
            db.sql("CREATE TABLE other (id int)");
            db.run("enable other");
        }
        db.sql(&format!("INSERT INTO t VALUES ({id}, 'captured')"));
        let checkpoint = db.scan();
        db.sql(&format!("INSERT INTO t VALUES ({id} + 1, 'unread')"));
        db.run("disable t");
        db.refuses("changes t", &["captured", "rowtide enable"]);
        db.sql(&format!("INSERT INTO t VALUES ({id} + 2, 'missed')"));
        db.run("enable t");
        db.sql(&format!("INSERT INTO t VALUES ({id} + 3, 'new')"));
        assert_eq!(db.changes(&["t"]), [format!("2|{}|new", id + 3)]);
        db.refuses(&format!("changes t --from {}", checkpoint.increment()), &["below the minimum", "reload"]);
        let all_tables = db.rowtide(&["changes", "--from", &checkpoint.increment().to_string()]);
        assert!(all_tables.stderr.contains("t is captured only from"), "{all_tables:?}");
    }
}

fn disabling_one_table_leaves_the_others(db: &Database) {
    db.capture_plain_t();
    db.sql("CREATE TABLE u (id int)");
    db.run("enable u");
    db.sql("INSERT INTO u VALUES (1); INSERT INTO t VALUES (1, 'a')");
    db.refuses("disable u missing", &["no table missing"]);
    assert!(db.run("disable u").starts_with("Disabled"));
    assert_eq!(db.changes(&[]), ["2|1|a"]);
    db.run("disable --all");
    assert!(db.status().is_null());
    assert_eq!(db.run("disable --all"), "No table was captured.");
    db.refuses("capture --once", &["no table of this database is captured"]);
}

fn names_are_matched_as_the_database_would(db: &Database) {
    db.sql(r#"CREATE TABLE plain (id int); CREATE TABLE "Mixed" (id int)"#);
    db.run("enable PLAIN");
    match db.engine() {
        Engine::Postgres => db.refuses("enable Mixed", &["no table Mixed", r#""Mixed""#]),
        Engine::Sqlite => assert!(db.run("enable mIXED").contains("main_Mixed")),
    }
    db.run(r#"enable "Mixed""#);
    db.sql(r#"INSERT INTO plain VALUES (1); INSERT INTO "Mixed" VALUES (2)"#);
    let qualified = format!("{}.Plain", db.engine().pick("PUBLIC", "MAIN"));
    for name in ["plain", "[plain]", &qualified, &db.instance("PLAIN")] {
        assert_eq!(db.changes(&[name]), ["2|1"], "{name}");
    }
    assert_eq!(db.changes(&[r#""Mixed""#]), ["2|2"]);
}

fn awkward_names_stay_names(db: &Database) {
    let tables = [r#""a ""b"".c'; --""#, r#""größe""#, r#""select""#, r#""old""#, r#""cdc.$1*""#];
    for table in tables {
        db.sql(&format!(
            r#"CREATE TABLE {table} ("order" int PRIMARY KEY, "a""b' $1" text, "rowtide.x" int)"#
        ));
        db.rowtide(&["enable", table]).ok();
        db.sql(&format!(r#"INSERT INTO {table} VALUES (1, 'x', 2); UPDATE {table} SET "rowtide.x" = 3"#));
        assert_eq!(db.changes(&[table, "--net", "--key", "1"]), ["2|1|x|3"], "{table}");
    }
    assert_eq!(texts(&db.json(""), "a\"b' $1"), ["x"; 10]);
    assert_eq!(db.gaps(), NOTHING);
    db.run("uninstall");
}

fn a_dry_run_makes_nothing(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY)");
    let before = db.schema();
    assert!(db.run("enable t --dry-run").starts_with("Would capture"));
    db.refuses("enable t --dry-run --columns nope", &["no column nope"]);
    assert_eq!(db.schema(), before);
}

fn uninstall_leaves_the_schema_as_it_was(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, v text UNIQUE); CREATE TABLE u (n int); CREATE VIEW w AS SELECT * FROM t");
    let (before, files) = (db.schema(), || db.folder().read_dir().unwrap().count());
    let files_before = files();
    db.run("enable *");
    db.run("enable t --instance second");
    db.commit("INSERT INTO t VALUES (1, 'a')");
    db.sql("INSERT INTO u VALUES (1)");
    assert_ne!(db.schema(), before);
    for _ in 0..2 {
        db.run("uninstall");
        assert_eq!(db.schema(), before);
    }
    assert_eq!(db.sql("UPDATE t SET v = 'b'; DELETE FROM u; SELECT * FROM t"), "1|b");
    assert_eq!(files(), files_before);
}
