//! A consumer as written for SQL Server: it polls the CDC functions over TDS, and keeps a checkpoint.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rowtide::Stop;
use rowtide_testkit::{TdsClient, TdsServer};

use crate::bank::Bank;

const PAUSE: Duration = Duration::from_millis(200);
/// It then turns to the other copy.
const POLLS_PER_LOGIN: usize = 25;
/// The range crosses a gap, or is no longer kept.
const INVALID_RANGE: u32 = 313;

const RANGE: &str = "SELECT coalesce(sys.fn_cdc_increment_lsn(@P1), sys.fn_cdc_get_min_lsn('ledger')),
    sys.fn_cdc_get_max_lsn()";
const CHANGES: &str = "SELECT id FROM cdc.fn_cdc_get_all_changes_ledger(@P1, @P2, 'all')";

pub fn poll(bank: &Bank, stop: &Stop) {
    let mut checkpoint = None;
    for port in bank.seen.ports.iter().cycle().take_while(|_| !stop.is_requested()) {
        let port = port.load(Ordering::SeqCst);
        if let Err(error) = visit(bank, port, &mut checkpoint, stop) {
            if error.code() == Some(INVALID_RANGE) {
                bank.note_violation(format!("the TDS reader got: {error}"));
            }
            *bank.seen.last_read_error.lock().unwrap() = error.to_string();
        }
        stop.sleep(PAUSE);
    }
}

fn visit(bank: &Bank, port: u16, checkpoint: &mut Option<Vec<u8>>, stop: &Stop) -> tiberius::Result<()> {
    if port == 0 {
        return Ok(());
    }
    let user = bank.source.engine().pick("app", "sa");
    let mut client = TdsClient::connect(port, user, TdsServer::PASSWORD, "bank")?;
    for _ in (0..POLLS_PER_LOGIN).take_while(|_| !stop.is_requested()) {
        let range = client.query(RANGE, &[&checkpoint.as_deref()])?;
        let [from, to] = [0, 1].map(|column| range[0].get::<&[u8], _>(column).unwrap());
        let changes = client.query(CHANGES, &[&from, &to])?;
        bank.seen.read.lock().unwrap().extend(changes.iter().map(|row| row.get::<i64, _>(0).unwrap()));
        *checkpoint = Some(to.into());
        stop.sleep(PAUSE);
    }
    Ok(())
}
