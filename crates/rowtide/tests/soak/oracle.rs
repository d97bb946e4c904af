//! What must hold, judged from the ledger and the writers' own notes, with none of rowtide's checks.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rowtide::{Result, Stop, Value};

use crate::bank::{ACCOUNTS, Bank, Place};
use crate::settle;

const AUDIT_EVERY: Duration = Duration::from_millis(300);

const LEDGER: &str = "SELECT id, payer, payee, amount FROM ledger ORDER BY id";

/// The number of accounts and of transfers, and whether they agree.
const MIRROR_BOOKS: &str = "SELECT accounts, transfers, total = 0 AND moves = 2 * transfers AND weight = moved
    FROM (SELECT count(*) accounts, sum(balance) total, sum(moves) moves, sum(id * balance) weight FROM accounts) a,
         (SELECT count(*) transfers, sum((payee - payer) * amount) moved FROM ledger) l";
const HISTORY_BOOKS: &str = r#"SELECT accounts, transfers, moves = 2 * transfers
    FROM (SELECT count(*) accounts FROM accounts WHERE "__$operation" = 2) a,
         (SELECT count(*) moves FROM accounts WHERE "__$operation" = 4) m,
         (SELECT count(*) transfers FROM ledger) l"#;

/// An account's id, moves and balance.
type State = (i64, i64, i64);

/// Keeps looking for half a transaction in the targets, or for one that goes back in time.
pub fn audit(bank: &Bank, stop: &Stop) {
    let mut most = [0; 3];
    while !stop.is_requested() {
        for ((name, place, query), most) in audited(bank).into_iter().zip(&mut most) {
            // The target may be down, or have no tables yet.
            let Ok(verdict) = check_books(place, query, most) else { continue };
            bank.seen.audits.fetch_add(1, Ordering::SeqCst);
            verdict.into_iter().for_each(|text| bank.note_violation(format!("{name} {text}")));
        }
        stop.sleep(AUDIT_EVERY);
    }
}

fn audited(bank: &Bank) -> [(&str, &Place, &str); 3] {
    [
        ("mirror", &bank.mirror, MIRROR_BOOKS),
        ("tracked", &bank.tracked, MIRROR_BOOKS),
        ("history", &bank.history, HISTORY_BOOKS),
    ]
}

fn check_books(place: &Place, query: &str, most: &mut i64) -> Result<Option<String>> {
    let (accounts, transfers, agree): (i64, i64, Option<bool>) = place.query(query)?.remove(0);
    // The first copy shows the tables one after the other.
    if *most == 0 && (accounts == 0 || transfers == 0) {
        return Ok(None);
    }
    let is_right = accounts == ACCOUNTS && transfers >= *most && agree == Some(true);
    let verdict =
        format!("showed {accounts} accounts and {transfers} transfers after {most}; they agree: {agree:?}");
    *most = transfers.max(*most);
    Ok((!is_right).then_some(verdict))
}

/// Waits until each target has a transfer whose id is above `mark`.
#[track_caller]
pub fn await_delivery(bank: &Bank, mark: i64) {
    let await_above = |name: &str, newest: &dyn Fn() -> Result<Option<i64>>| {
        settle(&format!("a transfer of {} reaches {name}", bank.name), || {
            assert_eq!(*bank.seen.violations.lock().unwrap(), [""; 0]);
            match newest() {
                Ok(id) if id > Some(mark) => Vec::new(),
                other => vec![format!("it has {other:?}, and none above {mark}")],
            }
        });
    };
    for (name, place, _) in audited(bank) {
        await_above(name, &|| Ok(place.query("SELECT max(id) FROM ledger")?[0]));
    }
    await_above("calls", &|| Ok(calls(bank, "DESC LIMIT 200")?.0.into_iter().max()));
}

/// The ledger ids and the accounts' states that the procedure was called with, ordered as `order` says.
/// A row of the first copy is left out if it shows a change that came as a call of its own, too.
fn calls(bank: &Bank, order: &str) -> Result<(Vec<i64>, Vec<State>)> {
    let calls = bank.calls.query::<String>(&format!("SELECT change FROM calls ORDER BY seq {order}"))?;
    let read = |text: &String| {
        let change: serde_json::Value = serde_json::from_str(text).unwrap();
        let [id, moves, balance] = ["id", "moves", "balance"].map(|name| change[name].as_i64());
        (change["__$update_mask"].is_null(), (id.unwrap_or(-1), moves.zip(balance)))
    };
    let calls: Vec<_> = calls.iter().map(read).collect();
    let changes: BTreeSet<_> = calls.iter().filter(|(is_copy, _)| !is_copy).map(|(_, row)| row).collect();
    let (mut transfers, mut states) = (Vec::new(), Vec::new());
    for (_, row) in calls.iter().filter(|(is_copy, row)| !(*is_copy && changes.contains(row))) {
        match *row {
            (id, Some((moves, balance))) => states.push((id, moves, balance)),
            (id, None) => transfers.push(id),
        }
    }
    Ok((transfers, states))
}

/// How the consumers differ from a source that is at rest.
pub fn discrepancies(bank: &Bank) -> Vec<String> {
    let mut found = Findings(bank.seen.violations.lock().unwrap().clone());
    let checks = [check_source, check_mirrors, check_history, check_calls, check_reader];
    if let Err(error) = checks.iter().try_for_each(|check| check(bank, &mut found)) {
        found.0.push(error.to_string());
    }
    found.0.iter().map(|text| format!("{}: {text}", bank.name)).collect()
}

struct Findings(Vec<String>);

impl Findings {
    fn compare<T: PartialEq + Debug>(&mut self, what: &str, actual: &[T], expected: &[T]) {
        let places = 0..actual.len().max(expected.len());
        let mut pairs = places.map(|place| (actual.get(place), expected.get(place)));
        if let Some((has, wants)) = pairs.find(|(has, wants)| has != wants) {
            let sizes = format!("{} rows for {}", actual.len(), expected.len());
            self.0.push(format!("{what} has {has:?} in place of {wants:?}, and {sizes}"));
        }
    }

    /// Each account's states must count its moves one by one, and end as the account is now.
    fn follow_accounts(&mut self, what: &str, bank: &Bank, states: &[State]) -> Result<()> {
        for now in bank.source.query::<State>("SELECT id, moves, balance FROM accounts")? {
            let own: Vec<_> = states.iter().copied().filter(|state| state.0 == now.0).collect();
            let moves: Vec<_> = own.iter().map(|state| state.1).collect();
            let expected: Vec<_> = (moves.first().copied().unwrap_or(0)..=now.1).collect();
            self.compare(&format!("{what} of account {}", now.0), &moves, &expected);
            self.compare(&format!("{what} of account {}", now.0), &[own.last()], &[Some(&now)]);
        }
        Ok(())
    }
}

fn ledger_ids(bank: &Bank) -> Result<Vec<i64>> {
    bank.source.query("SELECT id FROM ledger ORDER BY id")
}

fn check_source(bank: &Bank, found: &mut Findings) -> Result<()> {
    let stored = BTreeSet::from_iter(ledger_ids(bank)?);
    let lost: Vec<_> = bank.seen.acknowledged.lock().unwrap().difference(&stored).copied().collect();
    found.compare("the list of lost commits", &lost, &[]);
    let unfinished = "SELECT state, error FROM rowtide.tasks WHERE state <> 'succeeded'";
    let unfinished: Vec<Vec<Value>> = bank.source.connect()?.query(unfinished, &[])?;
    found.compare("the list of unfinished tasks", &unfinished, &[]);
    Ok(())
}

fn check_mirrors(bank: &Bank, found: &mut Findings) -> Result<()> {
    for table in ["accounts", "ledger", "notes"] {
        let query = format!("SELECT * FROM {table} ORDER BY id");
        let expected: Vec<Vec<Value>> = bank.source.query(&query)?;
        found.compare(&format!("mirror's {table}"), &bank.mirror.query(&query)?, &expected);
        found.compare(&format!("tracked's {table}"), &bank.tracked.query(&query)?, &expected);
    }
    Ok(())
}

fn check_history(bank: &Bank, found: &mut Findings) -> Result<()> {
    let ledger: Vec<Vec<Value>> = bank.source.query(LEDGER)?;
    found.compare("history's ledger", &bank.history.query(LEDGER)?, &ledger);
    let notes: Vec<Vec<Value>> = bank.source.query("SELECT id, body FROM notes ORDER BY id")?;
    let current = r#"SELECT id, body FROM notes_versions WHERE "__$valid_to" IS NULL ORDER BY id"#;
    found.compare("history's notes", &bank.history.query(current)?, &notes);
    let states = r#"SELECT id, moves, balance FROM accounts WHERE "__$operation" <> 3
                    ORDER BY "__$start_lsn", "__$seqval""#;
    found.follow_accounts("history's moves", bank, &bank.history.query(states)?)
}

fn check_calls(bank: &Bank, found: &mut Findings) -> Result<()> {
    let (mut transfers, states) = calls(bank, "ASC")?;
    transfers.sort_unstable();
    found.compare("calls' ledger", &transfers, &ledger_ids(bank)?);
    found.follow_accounts("calls' moves", bank, &states)
}

fn check_reader(bank: &Bank, found: &mut Findings) -> Result<()> {
    let mut read = bank.seen.read.lock().unwrap().clone();
    read.sort_unstable();
    let what = format!("reader's ledger (last error: {})", bank.seen.last_read_error.lock().unwrap());
    found.compare(&what, &read, &ledger_ids(bank)?);
    Ok(())
}

/// Loses and doubles rows in every consumer, and fails unless each is noticed.
pub fn prove_that_it_can_fail(bank: &Bank) {
    assert!(bank.seen.audits.load(Ordering::SeqCst) > 0);
    assert_eq!(discrepancies(bank), [""; 0]);
    let lose_a_transfer = "DELETE FROM ledger WHERE id = (SELECT min(id) FROM ledger)";
    bank.mirror.run(lose_a_transfer);
    bank.tracked.run("UPDATE accounts SET balance = balance + 1 WHERE id = 1");
    bank.history.run(lose_a_transfer);
    bank.history.run("UPDATE accounts SET moves = moves + 1 WHERE id = 1");
    bank.calls.run("INSERT INTO calls (change) SELECT change FROM calls");
    bank.seen.read.lock().unwrap().pop();
    bank.seen.acknowledged.lock().unwrap().insert(0);

    let found = discrepancies(bank).join("\n");
    let harmed = "mirror's ledger,tracked's accounts,history's ledger,history's moves,calls' ledger,calls' moves,\
                  reader's ledger,lost commits";
    for what in harmed.split(',') {
        assert!(found.contains(what), "the harm to {what} is not among:\n{found}");
    }
    for (name, place, query) in audited(bank) {
        assert!(check_books(place, query, &mut 1).unwrap().is_some(), "the audit passes {name}");
    }
}
