//! `sp_getapplock`.

use rowtide_testkit::{Database, on_both_engines};

use crate::harness::{Client, server};

on_both_engines!(modes_exclude_each_other, a_lock_ends_with_its_owner, a_deadlock_is_broken);

fn ask(client: &mut Client, resource: &str, mode: &str, owner: &str, timeout: i32) -> i32 {
    let call = format!(
        "DECLARE @s int EXEC @s = sp_getapplock '{resource}', '{mode}', '{owner}', {timeout} SELECT @s"
    );
    client.sql(&call).parse().unwrap()
}

fn modes_exclude_each_other(database: &Database) {
    let server = server(database);
    let [mut holder, mut other] = [(); 2].map(|()| Client::new(&server, None));
    for (held, granted) in [("Shared", [0, 0, -1]), ("Update", [0, -1, -1]), ("Exclusive", [-1, -1, -1])] {
        holder.sql("BEGIN TRAN");
        assert_eq!(ask(&mut holder, "report", held, "Transaction", 0), 0);
        assert_eq!(holder.sql("SELECT APPLOCK_MODE('public', 'report', 'Transaction')"), held);
        for (asked, status) in ["Shared", "Update", "Exclusive"].into_iter().zip(granted) {
            // A refusal leaves the transaction and its work alone.
            other.sql("BEGIN TRAN CREATE TABLE #work (a int)");
            assert_eq!(ask(&mut other, "report", asked, "Transaction", 5), status, "{held}, {asked}");
            assert_eq!(ask(&mut other, "Report", asked, "Transaction", 0), 0);
            other.sql("DROP TABLE #work COMMIT");
        }
        holder.sql("ROLLBACK");
    }
    assert_eq!(holder.run("EXEC sp_getapplock 'report', 'Shared'").errors[0].number, 15626);
    assert_eq!(holder.run("EXEC sp_releaseapplock 'report'").errors[0].number, 1223);
}

/// The two clients have servers of their own, as two processes would.
fn a_lock_ends_with_its_owner(database: &Database) {
    let [mut holder, mut other] = [(); 2].map(|()| Client::new(&server(database), None));
    holder.sql("CREATE DATABASE elsewhere");
    for _ in 0..2 {
        assert_eq!(ask(&mut holder, "job", "Exclusive", "Session", 0), 0);
    }
    holder.sql("EXEC sp_releaseapplock 'job', 'Session' BEGIN TRAN COMMIT USE elsewhere");
    assert_eq!(ask(&mut other, "job", "Shared", "Session", 0), -1);
    holder.0.reset(false).unwrap();
    assert_eq!(ask(&mut other, "job", "Shared", "Session", 0), 0);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| ask(&mut holder, "job", "Exclusive", "Session", -1));
        drop(other);
        assert!(waiter.join().unwrap() >= 0);
    });
}

fn a_deadlock_is_broken(database: &Database) {
    let server = server(database);
    let clients = [("a", "b"), ("b", "a")].map(|(first, second)| {
        let mut client = Client::new(&server, None);
        client.sql("BEGIN TRAN");
        assert_eq!(ask(&mut client, first, "Exclusive", "Transaction", 0), 0);
        (client, second)
    });
    let waiters = clients.map(|(mut client, second)| {
        std::thread::spawn(move || ask(&mut client, second, "Exclusive", "Transaction", -1))
    });
    let mut statuses = waiters.map(|waiter| waiter.join().unwrap());
    statuses.sort();
    assert_eq!(statuses, [-3, 1]);
}
