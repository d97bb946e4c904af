//! Sessions beside each other, cancels, resets and bulk loads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rowtide_model::tsql::{Length, Outcome, SqlError, SqlType, SqlValue};
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::harness::{Client, Transcript, server};

on_both_engines!(
    levels_decide_what_a_transaction_sees,
    a_lock_is_waited_for_as_long_as_the_timeout_says,
    no_concurrent_change_is_lost,
    a_cancel_stops_whatever_runs,
    a_reset_leaves_nothing_behind,
    a_bulk_load_is_stored_whole_or_not_at_all,
    another_sessions_ddl_is_seen_at_once,
);

fn two_clients(database: &Database) -> [Client; 2] {
    let server = server(database);
    let mut clients = [(); 2].map(|()| Client::new(&server, None));
    clients[0].sql("CREATE TABLE t (id int PRIMARY KEY, n int) INSERT t VALUES (1, 0)");
    clients
}

fn levels_decide_what_a_transaction_sees(database: &Database) {
    let [mut reader, mut writer] = two_clients(database);
    writer.sql("BEGIN TRAN UPDATE t SET n = 1");
    assert_eq!(reader.sql("BEGIN TRAN SELECT n FROM t"), "0");
    writer.sql("COMMIT");
    assert_eq!(reader.sql("SELECT n FROM t COMMIT"), "1");

    reader.sql("SET TRANSACTION ISOLATION LEVEL SNAPSHOT BEGIN TRAN SELECT n FROM t");
    writer.sql("UPDATE t SET n = 2");
    assert_eq!(reader.sql("SELECT n FROM t"), "1");
    assert_eq!(reader.run("UPDATE t SET n = n + 10").numbers(), [3960]);
    assert_eq!(reader.sql("SELECT @@TRANCOUNT, n FROM t"), "0 | 2");
}

fn a_lock_is_waited_for_as_long_as_the_timeout_says(database: &Database) {
    let [mut holder, mut waiter] = two_clients(database);
    waiter.sql("SET LOCK_TIMEOUT 20");
    for holding in [
        "UPDATE t SET n = 0",
        "SELECT n FROM t WITH (UPDLOCK)",
        "SELECT n FROM t WITH (HOLDLOCK)",
        "SELECT TOP (0) n FROM t WITH (TABLOCKX)",
        "INSERT t VALUES (2, 0) SET TRANSACTION ISOLATION LEVEL SERIALIZABLE SELECT n FROM t",
    ] {
        holder.sql(&format!("BEGIN TRAN {holding}"));
        assert_eq!(waiter.run("BEGIN TRAN UPDATE t SET n = 1 WHERE id = 1").numbers(), [1222], "{holding}");
        holder.sql("ROLLBACK");
        waiter.sql("UPDATE t SET n = 1 COMMIT");
    }
}

fn no_concurrent_change_is_lost(database: &Database) {
    let server = server(database);
    let mut client = Client::new(&server, None);
    client.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int) CREATE TABLE log (id int IDENTITY PRIMARY KEY, n int)",
    );
    let rounds = "
        DECLARE @i int = 0, @n int
        WHILE @i < 25 BEGIN
            MERGE t WITH (HOLDLOCK) USING (VALUES (@i)) s(id) ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET n += 1 WHEN NOT MATCHED THEN INSERT VALUES (@i, 1);
            UPDATE t SET n += 1 WHERE id = 0
            UPDATE t SET n += s.step FROM t JOIN (VALUES (0, 1)) s(id, step) ON s.id = t.id
            UPDATE TOP (1) t SET n += 1 OUTPUT inserted.n INTO log WHERE id = 0
            SET @i += 1
        END";
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| Client::new(&server, None).sql(rounds));
        }
    });
    assert_eq!(
        client.sql("SELECT SUM(n) FROM t SELECT COUNT(DISTINCT n), MAX(id) - COUNT(*) FROM log"),
        "400\n100 | 0"
    );
}

fn a_cancel_stops_whatever_runs(database: &Database) {
    let [mut client, mut holder] = two_clients(database);
    let endless = "FROM GENERATE_SERIES(1, 100000) a, GENERATE_SERIES(1, 100000) b, t";
    client.sql("CREATE TABLE locked (id int PRIMARY KEY)");
    let batches = [
        "WHILE 1 = 1 CONTINUE".to_owned(),
        "BEGIN TRY WAITFOR DELAY '10:00' END TRY BEGIN CATCH END CATCH".into(),
        format!("SELECT COUNT_BIG(*) {endless}"),
        format!("UPDATE t SET n = (SELECT MAX(a.value + b.value) {endless})"),
        format!("BEGIN TRAN SELECT COUNT_BIG(*) {endless}"),
        "INSERT locked VALUES (1)".into(),
    ];
    // The pauses let a cancel arrive before, as and after the engine starts.
    for (batch, pause) in
        batches.iter().flat_map(|batch| [0, 300, 1000, 3000, 30_000].map(|pause| (batch, pause)))
    {
        if batch.contains("locked") {
            holder.sql("IF @@TRANCOUNT = 0 BEGIN BEGIN TRAN INSERT locked VALUES (1) END");
        }
        let (canceller, has_ended) = (client.0.canceller(), AtomicBool::new(false));
        let mut transcript = Transcript::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(std::time::Duration::from_micros(pause));
                canceller.cancel();
                wait_until("the batch ends", || has_ended.load(Ordering::SeqCst));
            });
            let outcome = client.0.run_batch(&format!("{batch} PRINT 'never'"), &mut transcript);
            has_ended.store(true, Ordering::SeqCst);
            assert_eq!((outcome, transcript.rows().as_str()), (Outcome::Cancelled, ""), "{batch}");
        });
        canceller.clear();
        assert_eq!(client.sql("SELECT n FROM t IF @@TRANCOUNT > 0 COMMIT"), "0", "{batch}");
    }
}

fn a_reset_leaves_nothing_behind(database: &Database) {
    let [mut client, _] = two_clients(database);
    client.sql("CREATE DATABASE other");
    client.sql("SELECT 1 x INTO #kept SET ROWCOUNT 1 SET DATEFIRST 3 BEGIN TRAN DELETE t USE other");
    client.0.reset(false).unwrap();
    assert_eq!(client.sql("SELECT @@TRANCOUNT, @@DATEFIRST, COUNT(*) FROM t"), "0 | 7 | 1");
    assert_eq!(client.run("SELECT * FROM #kept").numbers(), [208]);
}

fn load(
    client: &mut Client,
    options: &str,
    rows: impl Iterator<Item = (i32, Option<&'static str>)>,
) -> Vec<i32> {
    client.sql(&format!(
        "INSERT BULK loaded ([n] int, [note] nvarchar(9) COLLATE Latin1_General_CI_AS) {options}"
    ));
    let mut rows = rows.map(|(n, note)| vec![SqlValue::from(n), note.into()]);
    let (types, mut transcript) =
        ([SqlType::Int, SqlType::NVarChar(Length::Limit(9))], Transcript::default());
    client.0.bulk_load(&mut || Ok::<_, SqlError>(rows.next()), &types, &mut transcript);
    transcript.numbers()
}

fn a_bulk_load_is_stored_whole_or_not_at_all(database: &Database) {
    let mut client = Client::new(&server(database), None);
    client.sql("CREATE TABLE loaded (id int IDENTITY, n int PRIMARY KEY, note varchar(3) DEFAULT 'new')");
    assert_eq!(load(&mut client, "", (0..25_000).map(|n| (n, (n % 2 == 0).then_some("a\t\\")))), [0; 0]);
    assert_eq!(load(&mut client, "WITH (KEEP_NULLS, TABLOCK)", [(-1, None)].into_iter()), [0; 0]);
    assert_eq!(load(&mut client, "", (25_000..40_000).chain([7]).map(|n| (n, None))), [2627]);
    assert_eq!(load(&mut client, "", [(-2, None), (-3, Some("long"))].into_iter()), [8152]);
    assert_eq!(
        client.sql("SELECT note, COUNT(*), MAX(id) FROM loaded GROUP BY note ORDER BY note"),
        "NULL | 1 | 25001\na\t\\ | 12500 | 24999\nnew | 12500 | 25000"
    );
}

fn another_sessions_ddl_is_seen_at_once(database: &Database) {
    let [mut reader, mut writer] = two_clients(database);
    assert_eq!(reader.sql("SELECT * FROM t"), "1 | 0");
    writer.sql("ALTER TABLE t ADD extra char(1) NOT NULL DEFAULT 'x'");
    assert_eq!(reader.sql("SELECT * FROM t"), "1 | 0 | x");
    writer.sql("DROP TABLE t SELECT 'new' AS word INTO t");
    assert_eq!(reader.sql("SELECT * FROM t"), "new");
}
