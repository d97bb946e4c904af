//! Looking at each database every few seconds, so that no HTTP request for its health waits for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::supervisor::{Failure, Failures};
use crate::capture::CaptureState;
use crate::health::{self, Finding, Level};
use crate::{Connection, Error, Location, Result, Status, Stop, tsql};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// However large a database's catalog or queue, looking takes a small share of the time.
const REST_PER_LOOK: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(10);

/// A database whose last answer is older than this is not answering.
const SILENCE: Duration = Duration::from_secs(20);

/// How much the charts show.
const HISTORY: jiff::SignedDuration = jiff::SignedDuration::from_mins(30);

pub struct Monitor {
    databases: Mutex<BTreeMap<String, Watched>>,
    failures: Failures,
}

/// One database, as last seen.
#[derive(Clone)]
pub struct Watched {
    pub name: String,
    pub location: Location,
    /// The configuration's name for it, or for the folder that holds it.
    site: String,
    seen: Result<Arc<Status>>,
    seen_at: Instant,
    pub samples: VecDeque<Sample>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Timestamp,
    changes: i64,
    pub changes_per_second: f64,
    /// `None` if nothing was captured since the last sample.
    pub latency_ms: Option<f64>,
    /// Bytes of retained WAL, or unread entries of SQLite's log.
    pub log: f64,
}

impl Monitor {
    pub fn new(failures: Failures) -> Monitor {
        Monitor { databases: Mutex::default(), failures }
    }

    /// Until its first answer, a database counts as not reached.
    pub fn expect(&self, site: &str, location: &Location) {
        self.record(site, site, location, Err(Error::failed("it has not answered yet")));
    }

    /// Keeps looking at one database of the configuration, or at each file of its folder.
    pub fn watch(&self, site: &str, location: &Location, stop: &Stop) -> Result<()> {
        let mut connection = None;
        while !stop.is_requested() {
            let started = Instant::now();
            match location.clone().into() {
                tsql::Backend::Database(_) => {
                    self.record(site, site, location, look(location, &mut connection))
                }
                folder => self.look_at_folder(site, &tsql::Server::open(folder)?)?,
            }
            stop.sleep((started.elapsed() * REST_PER_LOOK).clamp(LOOK_EVERY, LONGEST_REST));
        }
        Ok(())
    }

    pub fn databases(&self) -> Vec<Watched> {
        self.lock().values().cloned().collect()
    }

    pub fn failures(&self) -> Vec<Failure> {
        self.failures.all()
    }

    /// What needs attention in a database, worst first.
    pub fn findings(&self, database: &Watched) -> Vec<Finding> {
        let mut findings = match database.status() {
            Ok(status) => health::findings(status),
            Err(error) => return vec![Finding::of_error("database", &error)],
        };
        for failure in self.failures().iter().filter(|failure| failure.database == database.site) {
            let finding = Finding::of_error(&failure.part, &failure.error);
            if failure.is_current() && !findings.iter().any(|known| known.text == finding.text) {
                findings.insert(0, finding);
            }
        }
        findings
    }

    pub fn level(&self, database: &Watched) -> Level {
        self.findings(database).first().map_or(Level::Ok, |finding| finding.level)
    }

    /// It keeps no file open, since a database may be dropped.
    fn look_at_folder(&self, site: &str, server: &tsql::Server) -> Result<()> {
        let databases = server.databases()?;
        let names: Vec<_> = databases.iter().map(|(name, _)| format!("{site}/{name}")).collect();
        for (name, (_, location)) in names.iter().zip(&databases) {
            self.record(site, name, location, look(location, &mut None));
        }
        self.lock().retain(|name, known| known.site != site || names.contains(name));
        Ok(())
    }

    fn record(&self, site: &str, name: &str, location: &Location, seen: Result<Status>) {
        let mut all = self.lock();
        let mut samples = all.remove(name).map(|known| known.samples).unwrap_or_default();
        samples.extend(seen.as_ref().ok().and_then(|status| Sample::take(status, samples.back())));
        while samples.pop_front_if(|oldest| oldest.time < Timestamp::now() - HISTORY).is_some() {}
        let (location, seen, seen_at) = (location.clone(), seen.map(Arc::new), Instant::now());
        all.insert(
            name.into(),
            Watched { name: name.into(), location, site: site.into(), seen, seen_at, samples },
        );
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Watched>> {
        self.databases.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn look(location: &Location, kept: &mut Option<Connection>) -> Result<Status> {
    let mut db = kept.take().map_or_else(|| connect(location), Ok)?;
    let status = crate::status(&mut db)?;
    *kept = Some(db);
    Ok(status)
}

/// Were this process to freeze in the middle of a look, its locks would keep another's DDL waiting.
fn connect(location: &Location) -> Result<Connection> {
    let mut db = location.connect()?;
    db.batch(db.engine().pick("SET idle_in_transaction_session_timeout = '7s'", ""))?;
    Ok(db)
}

impl Watched {
    pub fn status(&self) -> Result<&Status> {
        if self.seen_at.elapsed() > SILENCE {
            let cause = format!("it has not answered for {} s", self.seen_at.elapsed().as_secs());
            return Err(Error::failed(cause).fix("check the server, and the network to it"));
        }
        self.seen.as_deref().map_err(Clone::clone)
    }

    /// Why `/healthz` fails, in words that give no data away.
    pub fn outage(&self) -> Option<&'static str> {
        match self.status().map(|status| status.capture.as_ref().map(|capture| capture.state)) {
            Err(_) => Some("the database cannot be read"),
            Ok(Some(CaptureState::Stalled)) => Some("capture is stalled"),
            Ok(Some(CaptureState::Passive)) => Some("capture is passive"),
            Ok(_) => None,
        }
    }
}

impl Sample {
    fn take(status: &Status, last: Option<&Sample>) -> Option<Sample> {
        let (capture, time) = (status.capture.as_ref()?, Timestamp::now());
        let gained = last.map_or(0, |last| (capture.changes - last.changes).max(0));
        let seconds = last.map_or(1.0, |last| time.duration_since(last.time).as_secs_f64().max(0.001));
        Some(Sample {
            time,
            changes: capture.changes,
            changes_per_second: gained as f64 / seconds,
            latency_ms: capture.latency_ms.filter(|_| gained > 0).map(|latency| latency as f64),
            log: capture.retained_wal_bytes.or(capture.unread_log_entries).unwrap_or(0) as f64,
        })
    }
}
