//! Queries that readers of change data repeat must not scan their tables.

use rowtide_db::Engine;
use rowtide_testkit::{Database, on_both_engines};

use crate::harness::{Client, server};

on_both_engines!(they_serve_points_and_ranges);

const TABLE: &str = "
    CREATE TABLE t (
        lsn binary(10), step int, name varchar(20) NOT NULL UNIQUE, amount decimal(9,2) INDEX by_amount,
        made datetime2 INDEX by_time, note nvarchar(20) INDEX by_note, one int, PRIMARY KEY (lsn, step))
    INSERT t SELECT value / 2, value % 2, CONCAT('n', value), value, DATEADD(day, value, '2000-01-01'),
        CONCAT('x', value), IIF(value = 10, 0, 1)
    FROM GENERATE_SERIES(1, 5000)";

const FILTERS: [(&str, &str); 6] = [
    ("lsn = @lsn AND step = 1", "1"),
    ("((lsn = @lsn AND step > 0) OR lsn > @lsn) AND lsn <= CAST(2495 AS binary(10))", "11"),
    ("name = N'N4000 '", "1"),
    ("note IN ('X4000', 'x4001')", "2"),
    ("amount BETWEEN 4000 AND 4001.5", "2"),
    ("made >= '2013-01-01' AND made < '2013-01-04'", "3"),
];

/// PostgreSQL counts the rows that a transaction reads. SQLite tests a row's conditions in their
/// order, so there a scan would divide by zero.
fn they_serve_points_and_ranges(database: &Database) {
    let mut client = Client::new(&server(database), None);
    client.sql(TABLE);
    let is_postgres = database.engine() == Engine::Postgres;
    if is_postgres {
        database.sql(
            "ANALYZE t;
             CREATE VIEW reads AS
             SELECT seq_tup_read + idx_tup_fetch AS n FROM pg_stat_xact_user_tables WHERE relname = 't'",
        );
    }
    let reads = if is_postgres { "(SELECT n FROM reads)" } else { "0" };
    for (filter, count) in FILTERS {
        let found = client.sql(&format!(
            "SET TRANSACTION ISOLATION LEVEL SNAPSHOT BEGIN TRAN
             DECLARE @lsn binary(10) = 2490, @before bigint = {reads}
             SELECT COUNT(*) FROM t WHERE 1 / one = 1 AND {filter}
             SELECT IIF({reads} - @before < 50, 'few', 'many') COMMIT"
        ));
        assert_eq!(found, format!("{count}\nfew"), "{filter}");
    }
}

/// A scan would meet other rows than the match, and divide by zero.
#[test]
fn sqlite_indexes_a_heap_in_which_each_row_is_looked_up() {
    let database = Database::sqlite();
    let mut client = Client::new(&server(&database), None);
    client.sql(TABLE);
    client.sql("SELECT name, amount INTO #seen FROM t WHERE step = 1");
    let is_seen = "1 / IIF(s.name = t.name, 1, 0) = 1 AND s.name = UPPER(t.name)";
    let missing = format!("SELECT COUNT(*) FROM t WHERE NOT EXISTS (SELECT * FROM #seen s WHERE {is_seen})");
    assert_eq!(client.sql(&missing), "2500");
    let equal = format!("SELECT COUNT(*) FROM t WHERE amount = (SELECT amount FROM #seen s WHERE {is_seen})");
    assert_eq!(client.sql(&equal), "2500");
}
