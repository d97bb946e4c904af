//! Holds a sync's lease and reports to the source, on a connection of its own. So neither a slow target
//! nor a long read costs the lease, and no transaction stays open for them.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rowtide_db::state::Lease;
use rowtide_db::{Connection, Result};

use crate::registry;
use crate::status::Progress;

const TICK: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(1);
const REMOVED: i64 = i64::MAX;

/// What the target has committed, until it is reported.
pub(super) type Outbox = Arc<Mutex<Option<Progress>>>;

pub(super) struct Keeper {
    pub outbox: Outbox,
    revision: Arc<AtomicI64>,
    /// Dropping it ends the thread.
    tether: Sender<()>,
    thread: JoinHandle<Result<Connection>>,
}

impl Keeper {
    pub fn start(mut db: Connection, mut lease: Lease, name: &str) -> Keeper {
        let (outbox, revision, (tether, released)) =
            (Outbox::default(), Arc::new(AtomicI64::new(0)), mpsc::channel());
        let (name, mail, seen) = (name.to_owned(), outbox.clone(), revision.clone());
        let thread = std::thread::spawn(move || {
            let mut reported = None::<Instant>;
            loop {
                let is_over = released.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout);
                lease.renew(&mut db)?;
                if is_over || reported.is_none_or(|time| time.elapsed() >= REPORT_EVERY) {
                    let progress = mail.lock().expect("no holder panics").take();
                    if let Some(progress) = progress {
                        registry::report(&mut db, &name, &progress)?;
                        reported = Some(Instant::now());
                    }
                }
                if is_over {
                    return lease.release(&mut db).map(|()| db);
                }
                seen.store(registry::revision(&mut db, &name)?.unwrap_or(REMOVED), Ordering::Relaxed);
            }
        });
        Keeper { outbox, revision, tether, thread }
    }

    /// The definition's revision, as of a moment ago.
    pub fn revision(&self) -> i64 {
        self.revision.load(Ordering::Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Reports one last time, and releases the lease.
    pub fn finish(self) -> Result<Connection> {
        drop(self.tether);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
