//! The application: transfers, notes and migrations.

use std::sync::atomic::Ordering;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use fastrand::Rng;
use rowtide::{Connection, Result, Stop};
use rowtide_db::params;

use crate::bank::{ACCOUNTS, Bank};
use crate::settle;
use crate::world::World;

const WRITERS_PER_BANK: usize = 2;
const LONGEST_PAUSE_MS: u64 = 500;
/// How many transfers may be committed while the test waits for one thing.
const LEAD: usize = 20;
const NOTES: i64 = 100;

/// One round of faults has a step for each. On SQLite most of them are gaps.
const MIGRATIONS: [&str; 8] = [
    "ALTER TABLE notes ADD COLUMN colour text",
    "UPDATE notes SET colour = 'red' WHERE id % 2 = 0",
    "ALTER TABLE notes RENAME COLUMN colour TO tint",
    "CREATE INDEX notes_by_tint ON notes (tint)",
    "ALTER TABLE notes ADD COLUMN stars int DEFAULT 3",
    "DROP INDEX notes_by_tint; ALTER TABLE notes DROP COLUMN tint",
    "TRUNCATE notes",
    "ALTER TABLE notes DROP COLUMN stars",
];

pub struct Writers<'scope> {
    stop: Stop,
    threads: Vec<ScopedJoinHandle<'scope, ()>>,
}

pub fn start<'scope>(
    scope: &'scope Scope<'scope, '_>,
    world: &'scope World,
    random: &mut Rng,
) -> Writers<'scope> {
    let mut writers = Writers { stop: Stop::default(), threads: Vec::new() };
    for bank in world.banks.iter().flat_map(|bank| [bank; WRITERS_PER_BANK]) {
        let (stop, random) = (writers.stop.clone(), random.fork());
        writers.threads.push(scope.spawn(move || write(bank, random, &stop)));
    }
    writers
}

impl Writers<'_> {
    pub fn finish(mut self) {
        self.stop.request();
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

impl Drop for Writers<'_> {
    fn drop(&mut self) {
        self.stop.request();
    }
}

/// Lets a few more transfers follow the last one. On a slow machine no backlog grows without end.
pub fn allow_more(bank: &Bank) {
    bank.seen.allowed_count.store(committed(bank) + LEAD, Ordering::SeqCst);
}

fn committed(bank: &Bank) -> usize {
    bank.seen.acknowledged.lock().unwrap().len()
}

fn write(bank: &Bank, mut random: Rng, stop: &Stop) {
    let mut kept = None;
    while !stop.is_requested() {
        let outcome = kept.take().map_or_else(|| bank.source.connect(), Ok).and_then(|mut db| {
            let ids = db.transaction(|db| transact(bank, db, &mut random))?;
            kept = Some(db);
            Ok(ids)
        });
        let count = if outcome.is_ok() { &bank.seen.commits } else { &bank.seen.failed_commits };
        count.fetch_add(1, Ordering::SeqCst);
        bank.seen.acknowledged.lock().unwrap().extend(outcome.unwrap_or_default());
        stop.sleep(Duration::from_millis(random.u64(..LONGEST_PAUSE_MS)));
    }
}

/// Returns the ids that it adds to the ledger.
fn transact(bank: &Bank, db: &mut Connection, random: &mut Rng) -> Result<Vec<i64>> {
    let note = random.i64(0..NOTES);
    match random.u8(..4) {
        0 => db.execute("DELETE FROM notes WHERE id = $1", params![note])?,
        _ => db.execute(
            "INSERT INTO notes (id, body) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
            params![note, text(random)],
        )?,
    };
    let is_ahead = committed(bank) >= bank.seen.allowed_count.load(Ordering::SeqCst);
    let transfers = match random.u8(..20) {
        _ if is_ahead => 0,
        0 => 8,
        1..10 => 0,
        _ => 1,
    };
    // The same two accounts in rising order, so that writers cannot deadlock.
    let payer = random.i64(1..ACCOUNTS);
    let payee = random.i64(payer + 1..=ACCOUNTS);
    let transfer = |_| {
        let (id, amount) = (bank.seen.last_id.fetch_add(1, Ordering::SeqCst) + 1, random.i64(-99..100));
        let book = "UPDATE accounts SET balance = balance + $2, moves = moves + 1 WHERE id = $1";
        db.execute(book, params![payer, -amount])?;
        db.execute("INSERT INTO ledger VALUES ($1, $2, $3, $4)", params![id, payer, payee, amount])?;
        db.execute(book, params![payee, amount]).map(|_| id)
    };
    (0..transfers).map(transfer).collect()
}

fn text(random: &mut Rng) -> String {
    (0..random.usize(100..600)).map(|_| random.alphanumeric()).collect()
}

/// Changes that no page has room for, and that leave the table as it was.
pub fn write_many_notes(db: &mut Connection, random: &mut Rng) -> Result<()> {
    for id in NOTES..NOTES + 100 {
        db.execute("INSERT INTO notes (id, body) VALUES ($1, $2)", params![id, text(random)])?;
    }
    db.execute("DELETE FROM notes WHERE id >= $1", params![NOTES]).map(drop)
}

/// Takes the next step, once no lock or old trigger is in its way.
pub fn migrate(bank: &Bank) {
    let step = MIGRATIONS[bank.seen.migrations.fetch_add(1, Ordering::SeqCst) % MIGRATIONS.len()];
    let step = step.replace("TRUNCATE", bank.source.engine().pick("TRUNCATE", "DELETE FROM"));
    settle(&step, || {
        let outcome = bank.source.connect().and_then(|mut db| db.transaction(|db| db.batch(&step)));
        outcome.err().iter().map(ToString::to_string).collect()
    });
}
