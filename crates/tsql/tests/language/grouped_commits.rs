//! Sessions that queue for one SQLite file share commits, and must not be able to tell.

use std::sync::atomic::{AtomicBool, Ordering};

use rowtide_testkit::Database;
use rowtide_tsql::Server;

use crate::harness::{Client, server, with_stack};

const SESSIONS: usize = 12;
const TURNS: usize = 60;

fn together<T: Send>(server: &Server, work: impl Fn(usize, Client) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let start = |number| scope.spawn(move || with_stack(|| work(number, Client::new(server, None))));
        let threads: Vec<_> = (0..SESSIONS).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn sql(server: &Server, batch: &str) -> String {
    with_stack(|| Client::new(server, None).sql(batch))
}

#[test]
fn each_statement_is_stored_once_before_it_returns_or_not_at_all() {
    let database = Database::sqlite();
    let server = server(&database);
    sql(&server, "CREATE TABLE t (id int IDENTITY PRIMARY KEY, name varchar(20) UNIQUE)");
    sql(&server, "CREATE TABLE total (n int) INSERT total VALUES (0)");
    together(&server, |number, mut client| {
        for turn in 0..TURNS {
            let name = format!("{number}-{turn}");
            let insert = format!("INSERT t VALUES ('{name}') SELECT name FROM t WHERE id = SCOPE_IDENTITY()");
            assert_eq!(client.sql(&insert), name);
            client.sql("UPDATE total SET n = n + 1");
            match (number + turn) % 10 {
                0 => {
                    let failed = client.run(&format!("INSERT t VALUES ('half of {name}'), ('{name}')"));
                    assert_eq!(failed.errors[0].number, 2627);
                }
                1 => drop(client.sql("BEGIN TRANSACTION DELETE t UPDATE total SET n = 0 ROLLBACK")),
                2 => drop(client.sql("DECLARE @none TABLE (m int) UPDATE total SET n = m FROM @none")),
                _ => {}
            }
        }
    });
    let count = SESSIONS * TURNS;
    assert_eq!(sql(&server, "SELECT COUNT(*), (SELECT n FROM total) FROM t"), format!("{count} | {count}"));
}

/// The trigger rolls back the whole transaction, and the foreign key fails only at the commit.
#[test]
fn a_statement_that_ruins_its_group_fails_alone() {
    let database = Database::sqlite();
    let server = server(&database);
    database.at(database.folder().join("master.db").to_str().unwrap()).sql(
        "CREATE TABLE parent (id integer PRIMARY KEY);
         CREATE TABLE t (n integer, parent integer REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
         CREATE TRIGGER ruin BEFORE INSERT ON t WHEN NEW.n = 0 BEGIN SELECT RAISE(ROLLBACK, 'no'); END",
    );
    together(&server, |number, mut client| {
        for _ in 0..TURNS {
            match number {
                0 => assert_eq!(client.run("INSERT t VALUES (0, NULL)").errors.len(), 1),
                1 => assert_eq!(client.run("INSERT t VALUES (1, 7)").errors[0].number, 547),
                _ => drop(client.sql("INSERT t VALUES (2, NULL)")),
            }
        }
    });
    assert_eq!(sql(&server, "SELECT COUNT(*), MIN(n) FROM t"), format!("{} | 2", (SESSIONS - 2) * TURNS));
}

/// The endless statement ends only once every other session has been heard from again.
#[test]
fn a_slow_statement_keeps_no_other_from_its_lock_timeout() {
    let database = Database::sqlite();
    let server = server(&database);
    sql(&server, "CREATE TABLE t (n int) CREATE TABLE many (n int) INSERT many VALUES (1), (2)");
    (0..8).for_each(|_| drop(sql(&server, "INSERT many SELECT n FROM many")));
    let endless = "UPDATE many SET n = 0 WHERE n + 99 IN
        (SELECT a.n + b.n + c.n + d.n + e.n FROM many a, many b, many c, many d, many e)";
    let (mut slow, is_busy) = (Client::new(&server, None), AtomicBool::new(false));
    let canceller = slow.0.canceller();
    let stored = std::thread::scope(|scope| {
        scope.spawn(|| {
            rowtide_testkit::wait_until("others are writing", || is_busy.load(Ordering::Relaxed));
            with_stack(|| slow.run(endless))
        });
        let stored = together(&server, |_, mut client| {
            client.sql("SET LOCK_TIMEOUT 1000");
            let mut stored = 0;
            while client.run("INSERT t VALUES (1)").errors.is_empty() {
                stored += 1;
                is_busy.fetch_or(stored > 20, Ordering::Relaxed);
            }
            is_busy.store(true, Ordering::Relaxed);
            stored
        });
        canceller.cancel();
        stored
    });
    assert_eq!(sql(&server, "SELECT COUNT(*) FROM t"), stored.iter().sum::<usize>().to_string());
}
