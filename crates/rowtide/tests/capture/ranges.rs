//! Choosing changes by LSN, time and key.

use rowtide::Lsn;
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::{Capture, NOTHING, numbers, redate, texts, words};

on_both_engines!(
    both_bounds_are_inclusive,
    a_bad_range_says_which_bound_is_wrong,
    an_idle_poll_gives_no_rows,
    times_choose_transactions,
    a_key_chooses_one_row,
    a_large_transaction_is_read_whole_and_in_order,
    many_tables_come_in_commit_order,
    follow_prints_each_change_once,
    follow_stops_at_a_gap,
);

fn three_inserts(db: &Database) -> [Lsn; 3] {
    db.capture_plain_t();
    [1, 2, 3].map(|id| db.commit(&format!("INSERT INTO t VALUES ({id}, 'a')")))
}

fn both_bounds_are_inclusive(db: &Database) {
    let [first, second, third] = three_inserts(db);
    assert_eq!(db.between(first, second), ["2|1|a", "2|2|a"]);
    assert_eq!(db.between(first.increment(), third.decrement()), ["2|2|a"]);
    assert_eq!(db.between(third, third), ["2|3|a"]);
}

fn a_bad_range_says_which_bound_is_wrong(db: &Database) {
    let [first, _, third] = three_inserts(db);
    let (min, max): (Lsn, _) = (db.run("lsn min t").parse().unwrap(), db.scan());
    for net in ["", "--net"] {
        let range = |from: Lsn, to: Lsn| format!("changes t {net} --from {from} --to {to}");
        db.refuses(
            &range(min.decrement(), max),
            &["from_lsn", "below the minimum", &min.to_string(), "fix:"],
        );
        db.refuses(&range(min, Lsn::MAX), &["to_lsn", "above the maximum", &max.to_string()]);
        db.refuses(&range(third, first), &["is above to_lsn"]);
    }
}

fn an_idle_poll_gives_no_rows(db: &Database) {
    db.capture_plain_t();
    let (min, checkpoint): (Lsn, Lsn) =
        (db.run("lsn min t").parse().unwrap(), db.run("lsn max").parse().unwrap());
    assert_eq!(db.between(min, checkpoint), NOTHING);
    assert_eq!(db.between(checkpoint.increment(), checkpoint), NOTHING);
    let lsn = db.commit("INSERT INTO t VALUES (1, 'a')");
    assert_eq!(db.between(checkpoint.increment(), lsn), ["2|1|a"]);
    assert_eq!(db.between(lsn.increment(), lsn), NOTHING);
    assert_eq!(db.changes(&words(&format!("t --net --from {}", lsn.increment()))), NOTHING);
}

fn times_choose_transactions(db: &Database) {
    let [_, second, third] = three_inserts(db);
    assert_eq!(db.changes(&words("t --since 15m")).len(), 3);
    assert_eq!(db.changes(&words("t --until 15m")), NOTHING);
    for (first, time) in
        [(Lsn::ZERO, "2026-03-29T10:00"), (second, "2026-03-30T10:00"), (third, "2026-03-31T10:00")]
    {
        redate(db, first, time);
    }
    let ids = |arguments: &[&str]| db.changes(&[&["t"], arguments].concat()).join(" ");
    assert_eq!(ids(&["--since", "2026-03-30 10:00"]), "2|2|a 2|3|a");
    assert_eq!(ids(&["--until", "30 March 2026, 10:00"]), "2|1|a 2|2|a");
    assert_eq!(ids(&["--since", "30.03.2026", "--until", "2026-03-31T11:59+02:00"]), "2|2|a");
    assert_eq!(ids(&["--since", "2026-03-30 11:00", "--until", "2026-03-30 12:00"]), "");
    db.refuses("changes t --since 2026-03-31 --until 2026-03-30", &["--since is later than --until"]);
    db.refuses("changes t --since 3/4/2026", &["could be", "fix:"]);
}

fn a_key_chooses_one_row(db: &Database) {
    let engine = db.engine();
    db.capture_t("a int NOT NULL, b text NOT NULL, v int, PRIMARY KEY (b, a)");
    db.sql(&format!("CREATE TABLE u (id {} PRIMARY KEY)", engine.pick("bytea", "blob")));
    db.run("enable u");
    db.sql("INSERT INTO t VALUES (-1, 'it''s', 0), (2, 'it''s', 0), (-1, 'y', 0); UPDATE t SET v = 1");
    db.sql(&format!("INSERT INTO u VALUES ({}), ({})", engine.bytes(&[0, 0xAB]), engine.bytes(&[1])));
    assert_eq!(db.changes(&words("t --key it's --key -1")), ["2|-1|it's|0", "4|-1|it's|1"]);
    assert_eq!(db.changes(&words("t --key it's --key -1 --net")), ["2|-1|it's|1"]);
    assert_eq!(db.changes(&["t", "--key", "' OR ''='", "--key", "2"]), NOTHING);
    assert_eq!(db.changes(&words("u --key 0x00ab")), ["2|0x00AB"]);
    db.refuses("changes t --key 1", &["the key of", "(b, a)"]);
}

fn a_large_transaction_is_read_whole_and_in_order(db: &Database) {
    const ROWS: usize = 6000;
    db.capture_plain_t();
    db.commit(&format!("INSERT INTO t SELECT n, 'a' FROM {}; UPDATE t SET v = 'b'", numbers(1, ROWS)));
    let inserts = (1..=ROWS).map(|id| format!("2|{id}|a"));
    let updates = (1..=ROWS).flat_map(|id| [format!("3|{id}|a"), format!("4|{id}|b")]);
    assert!(db.changes(&["t", "--old"]).into_iter().eq(inserts.chain(updates)));
}

fn many_tables_come_in_commit_order(db: &Database) {
    db.sql(
        &(0..30).map(|table| format!("CREATE TABLE t{table} (id integer PRIMARY KEY);")).collect::<String>(),
    );
    db.run("enable t*");
    let table = |id: usize| id * 7 % 30;
    db.sql(&format!(
        "BEGIN; {} COMMIT",
        (0..2400).map(|id| format!("INSERT INTO t{} VALUES ({id});", table(id))).collect::<String>()
    ));
    let changes = db.json("");
    assert!(changes.iter().map(|change| change["id"].as_u64().unwrap()).eq(0..2400));
    assert!(
        texts(&changes, "__$table")
            .iter()
            .enumerate()
            .all(|(id, name)| name.ends_with(&format!("t{}", table(id))))
    );
    assert_eq!(db.json("t1 t2?").len(), 11 * 80);
    db.refuses("changes --format csv", &["one table", "jsonl"]);
}

fn follow_prints_each_change_once(db: &Database) {
    db.capture_plain_t();
    db.sql("INSERT INTO t VALUES (0, 'a')");
    let follower = db.spawn(&words("changes t --follow --format csv"));
    for id in 1..=5 {
        db.sql(&format!("INSERT INTO t VALUES ({id}, 'a')"));
        wait_until("the change is printed", || follower.stdout().ends_with(&format!(",{id},a\n")));
    }
    let printed = follower.terminate().ok();
    let ids: Vec<_> = printed.lines().map(|line| line.rsplit(',').nth(1).unwrap()).collect();
    assert_eq!(ids, ["id", "0", "1", "2", "3", "4", "5"]);
}

fn follow_stops_at_a_gap(db: &Database) {
    db.capture_plain_t();
    db.sql("INSERT INTO t VALUES (1, 'a')");
    let follower = db.spawn(&words("changes t --follow"));
    wait_until("the change is printed", || follower.stdout().contains("t 1: inserted"));
    db.sql("DROP TABLE t");
    follower.wait().fails_with(&["crosses a gap", "dropped", "reload"]);
}
