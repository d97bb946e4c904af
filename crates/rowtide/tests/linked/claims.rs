//! A table as a queue: `READPAST`, `UPDLOCK`, `TOP` and `OUTPUT`.

use rowtide_testkit::{Database, TdsServer, on_both_engines};

use crate::support::Sql;

on_both_engines!(concurrent_claimers_take_each_row_once, readpast_needs_its_isolation_level);

/// Each takes at most two free jobs, and returns their ids.
const CLAIMS: [&str; 7] = [
    "UPDATE TOP (2) jobs WITH (READPAST, ROWLOCK, UPDLOCK) SET taken += 1 OUTPUT inserted.id WHERE taken = 0",
    "DELETE TOP (2) FROM jobs WITH (READPAST) OUTPUT deleted.id WHERE taken = 0",
    "WITH next AS (SELECT TOP (2) * FROM jobs WITH (ROWLOCK, READPAST) WHERE taken = 0 ORDER BY id)
     UPDATE next SET taken += 1 OUTPUT inserted.id",
    "UPDATE jobs SET taken += 1 OUTPUT inserted.id
     WHERE id IN (SELECT TOP (2) id FROM jobs WITH (READPAST, UPDLOCK) WHERE taken = 0 ORDER BY id)",
    "UPDATE j SET taken += 1 OUTPUT inserted.id
     FROM jobs j JOIN (SELECT TOP 2 id FROM jobs WITH (READPAST, UPDLOCK) WHERE taken = 0 ORDER BY id) n ON n.id = j.id",
    "UPDATE TOP (2) j SET taken += 1 OUTPUT inserted.id
     FROM jobs j WITH (READPAST, UPDLOCK) JOIN kinds k ON k.id = j.kind WHERE taken = 0",
    "DECLARE @id int; BEGIN TRAN;
     SELECT TOP 1 @id = id FROM jobs WITH (READPAST, ROWLOCK, UPDLOCK) WHERE taken = 0 ORDER BY id;
     UPDATE jobs SET taken += 1 OUTPUT inserted.id WHERE id = @id; COMMIT",
];

fn with_jobs(db: &Database, count: usize) -> TdsServer {
    let server = TdsServer::start(db);
    let rows: Vec<_> = (1..=count).map(|id| format!("({id}, 1, 0)")).collect();
    Sql::to(&server).ok(&format!(
        "CREATE TABLE kinds (id int PRIMARY KEY); INSERT kinds VALUES (1);
         CREATE TABLE jobs (id int PRIMARY KEY, kind int, taken int); INSERT jobs VALUES {}",
        rows.join(", ")
    ));
    server
}

fn ids(lines: &str) -> Vec<usize> {
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

fn concurrent_claimers_take_each_row_once(db: &Database) {
    let server = with_jobs(db, 600);
    let claim_all = |claim: &str, mut sql: Sql| {
        let rounds = std::iter::repeat_with(|| ids(&sql.ok(claim))).take_while(|taken| !taken.is_empty());
        rounds.inspect(|taken| assert!(taken.len() <= 2, "{claim}")).flatten().collect::<Vec<_>>()
    };
    let sessions = CLAIMS.map(|claim| (claim, Sql::to(&server)));
    let mut taken: Vec<_> = std::thread::scope(|scope| {
        let claimers = sessions.map(|(claim, sql)| scope.spawn(move || claim_all(claim, sql)));
        claimers.into_iter().flat_map(|claimer| claimer.join().unwrap()).collect()
    });
    taken.sort();
    assert_eq!(taken, (1..=600).collect::<Vec<_>>());
    assert_eq!(Sql::to(&server).ok("SELECT COUNT(*) FROM jobs WHERE taken <> 1"), "0");
}

/// All transactions stay open, so a claimer that waited for a lock would fail.
#[test]
fn postgres_locks_only_the_rows_that_are_taken() {
    let server = with_jobs(&Database::postgres(), 16);
    let (mut sessions, mut taken) = (CLAIMS.map(|_| Sql::to(&server)), Vec::new());
    for (sql, claim) in sessions.iter_mut().zip(CLAIMS) {
        taken.extend(ids(&sql.ok(&format!("SET LOCK_TIMEOUT 1000; BEGIN TRAN; {claim}"))));
    }
    taken.sort();
    assert_eq!(taken, (1..=13).collect::<Vec<_>>());
    let mut reader = Sql::to(&server);
    reader.ok("SET LOCK_TIMEOUT 1000");
    assert_eq!(reader.ok("SELECT COUNT(*) FROM jobs; SELECT COUNT(*) FROM jobs WITH (READPAST)"), "16\n3");
    assert_eq!(reader.ok("DELETE jobs WITH (READPAST) WHERE id < 16; SELECT @@ROWCOUNT"), "2");
    sessions[6].ok("ROLLBACK");
    assert_eq!(reader.ok("SELECT id FROM jobs WITH (READPAST) ORDER BY id"), "13\n16");
}

fn readpast_needs_its_isolation_level(db: &Database) {
    let server = with_jobs(db, 1);
    let mut sql = Sql::to(&server);
    sql.fails("SELECT id FROM jobs WITH (READPAST, HOLDLOCK)", 650);
    sql.fails("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT id FROM jobs WITH (READPAST)", 650);
    assert_eq!(
        sql.ok("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT id FROM jobs WITH (READPAST)"),
        "1"
    );
}
