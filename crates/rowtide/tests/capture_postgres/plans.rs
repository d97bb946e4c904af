//! A small range of a large table costs only that range.

use rowtide::capture::instances;
use rowtide::capture::read::{self, Selection};
use rowtide_testkit::Database;

use crate::support::*;

/// The most pages of one table and its indexes that a small read may touch. Each has several hundred.
const FEW_PAGES: u32 = 60;

/// A large first transaction, many small ones after it, and a reader who is subject to row security.
fn with_long_history() -> Database {
    let db = captured_with(&["autovacuum = off"], T);
    db.sql(
        "CREATE ROLE reader LOGIN; GRANT SELECT ON t TO reader; INSERT INTO t SELECT generate_series(1, 20000);
         DO 'BEGIN FOR id IN 20001..40000 LOOP INSERT INTO t VALUES (id); COMMIT; END LOOP; END'",
    );
    db.capture();
    db
}

/// How far `table`'s counters of pages and of rows rise through `work`.
fn cost(db: &Database, table: &str, work: impl FnOnce()) -> (u32, u32) {
    let counters = || {
        // A session reports its counts as it ends.
        db.await_answer("SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL", "1");
        let counts = db.line(&format!(
            "SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit, seq_tup_read + idx_tup_fetch
             FROM pg_statio_all_tables JOIN pg_stat_all_tables USING (relid) WHERE relid = '{table}'::regclass"
        ));
        counts.split('|').map(|count| count.parse().unwrap()).collect::<Vec<u32>>()
    };
    let before = counters();
    work();
    let after = counters();
    (after[0] - before[0], after[1] - before[1])
}

#[test]
fn a_small_range_reads_only_that_range() {
    let db = with_long_history();
    let reader = db.as_role("reader");
    let lsn = |id: u32| db.line(&format!("SELECT __$start_lsn FROM cdc.public_t_CT WHERE id = {id}"));
    let (from, to) = (lsn(30_001), lsn(30_010));
    let time = db.line(&format!("SELECT sys.fn_cdc_map_lsn_to_time('{from}')"));
    let assert_cheap = |what: &str, work: &dyn Fn()| {
        for table in ["cdc.public_t_ct", "rowtide.transactions"] {
            let (pages, _) = cost(&db, table, work);
            assert!(pages <= FEW_PAGES, "{what} read {pages} pages of {table}");
        }
    };
    for statistics in ["", "ANALYZE"] {
        db.sql(statistics);
        for kind in ["all", "net"] {
            let function = format!("cdc.fn_cdc_get_{kind}_changes_public_t");
            for (bounds, count) in [
                (format!("'{from}', '{to}'"), "10"),
                (format!("coalesce(nullif('{from}', {MAX}), {MAX}), least('{to}', {MAX})"), "10"),
                (format!("sys.fn_cdc_increment_lsn({MAX}), {MAX}"), "0"),
                (format!("sys.fn_cdc_map_time_to_lsn('smallest greater than', '{time}'), '{to}'"), "9"),
            ] {
                let query = format!("SELECT count(*) FROM {function}({bounds}, 'all')");
                let plan = reader.sql(&format!("EXPLAIN {query}"));
                assert!(plan.contains("public_t_ct_pkey") && !plan.contains("Function Scan"), "{plan}");
                assert_cheap(&query, &|| assert_eq!(reader.line(&query), count));
            }
        }
        let (from, to) = (from.replace('\\', "0"), to.replace('\\', "0"));
        assert_cheap("a range", &|| {
            assert_eq!(reader.changes(&["t", "--from", &from, "--to", &to]).len(), 10)
        });
        assert_cheap("a time", &|| {
            assert_eq!(reader.changes(&["t", "--since", &time, "--to", &to]).len(), 10)
        });
        let (_, rows) = cost(&db, "cdc.public_t_ct", || assert_eq!(reader.changes(&["t"]).len(), 40_000));
        assert!(rows < 41_000, "paging through 40,000 rows read {rows}");
    }
}

#[test]
fn a_page_of_the_newest_changes_does_not_read_their_whole_transaction() {
    let db = captured_with(&["autovacuum = off"], T);
    db.sql("INSERT INTO t SELECT generate_series(1, 40000)");
    db.capture();
    let (pages, _) = cost(&db, "cdc.public_t_ct", || {
        let connection = &mut db.connect();
        let instance = instances(connection).unwrap().remove(0);
        let (from, to) = (instance.start_lsn, read::max_lsn(connection).unwrap());
        let (selection, mut before, mut ids) = (Selection::new(instance, from, to), None, Vec::new());
        for _ in 0..2 {
            let note = |change: rowtide::Change| ids.push(change.values[0].to_string());
            before = read::newest_first(connection, &selection, before, 10, note).unwrap();
        }
        assert_eq!(ids, Vec::from_iter((39_981..=40_000).rev().map(|id| id.to_string())));
    });
    assert!(pages <= FEW_PAGES, "two pages of changes read {pages} of the table");
}
