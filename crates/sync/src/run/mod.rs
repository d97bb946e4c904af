//! Running a sync: one process at a time, in sessions that each start from the target's checkpoint.

mod courier;
mod goal;
mod keeper;
mod loading;
mod planning;
mod replaying;
mod session;
pub(crate) mod state;

use std::time::Duration;

use rowtide_db::state::{Lease, binding, require_administrator};
use rowtide_db::{Connection, Error, ErrorKind, Location, Result, Retries, Stop};
use rowtide_sqlserver::Url;

use self::goal::Goal;
pub(crate) use self::goal::present;
use self::keeper::Keeper;
use self::session::Session;
use crate::mask::MaskKey;
use crate::registry::{self, Stored};
use crate::target::Address;
use crate::target::queue::Queue;
use crate::upstream::SqlServer;

/// How often a process that is not working looks whether it should be.
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// With the pauses between them, about twelve seconds.
const TRIES_WHEN_ONCE: u32 = 8;

/// A stored sync, with the secrets that are not stored.
#[derive(Clone)]
pub struct Job {
    pub name: String,
    /// The database that keeps the sync. It is the one that is read, too, unless there is a `server`.
    pub source: Location,
    pub server: Option<Url>,
    pub target: Address,
    /// Where a target that cannot keep its checkpoint has it kept.
    pub state: Location,
    /// By default, that of [`MaskKey::from_environment`].
    pub mask_key: Option<MaskKey>,
    pub replaces_source: bool,
    /// What a `queue:` target needs.
    pub queue: Option<Queue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// The target has all that the source had committed at the start.
    CaughtUp,
    Stopped,
}

impl Job {
    /// Without a `target`, a password for it must come from the environment or a password file.
    pub fn stored(db: &mut Connection, name: &str, target: Option<Address>) -> Result<Job> {
        let Stored { name, definition, .. } = registry::get(db, name)?;
        Ok(Job {
            name,
            source: db.location(),
            server: definition.server()?,
            target: target.map_or_else(|| definition.url.parse(), Ok)?,
            state: definition.state_url.map_or_else(|| Ok(db.location()), |url| url.parse())?,
            mask_key: None,
            replaces_source: false,
            queue: None,
        })
    }

    /// With a URL of its SQL Server that has the password, if one is given.
    pub fn reading(self, server: Option<Url>) -> Result<Job> {
        if server.is_some() && self.server.is_none() {
            return Err(no_server(&self.name));
        }
        Ok(Job { server: server.or(self.server), ..self })
    }

    /// Waits until someone resumes, reloads, changes or removes the sync.
    pub fn await_change(&self, stop: &Stop) {
        let revision =
            || self.source.connect().and_then(|mut db| registry::revision(&mut db, &self.name)).ok();
        let mut first = None;
        while !stop.is_requested() {
            match revision() {
                Some(now) if *first.get_or_insert(now) != now => return,
                _ => stop.sleep(5 * LOOK_EVERY),
            }
        }
    }
}

pub(crate) fn no_server(sync: &str) -> Error {
    Error::invalid(format!("the sync {sync} reads the database that keeps it, and no SQL Server"))
        .fix("give that database as --db, or name another sync")
}

pub(crate) fn lease_name(sync: &str) -> String {
    format!("sync-{}", sync.to_ascii_lowercase())
}

/// Runs the sync, or stands by while another process does. It waits out servers that are down, and
/// returns an error where a person must act. It ends when the sync is removed. Capture's job is the
/// caller's to run beside it.
pub fn run(job: &Job, until: Until, stop: &Stop) -> Result<()> {
    persist(job, until, stop)?;
    if until == Until::CaughtUp && stop.is_requested() {
        let cause = format!("the sync {} was interrupted before it had caught up", job.name);
        return Err(Error::failed(cause).fix("run it again: it goes on from its checkpoint"));
    }
    Ok(())
}

fn persist(job: &Job, until: Until, stop: &Stop) -> Result<()> {
    let (mut retries, mut tries) = (Retries::default(), 0);
    let mut job = job.clone();
    while !stop.is_requested() {
        let Err(error) = attend(&mut job, until, stop) else { return Ok(()) };
        if error.kind() == ErrorKind::Interrupted || error.kind() == ErrorKind::OutputClosed {
            return if stop.is_requested() { Ok(()) } else { Err(error) };
        }
        // The source may be what is down.
        let _ = job.source.connect().and_then(|mut db| registry::report_error(&mut db, &job.name, &error));
        tries += 1;
        if !error.is_transient() || until == Until::CaughtUp && tries == TRIES_WHEN_ONCE {
            return Err(error.context(format!("the sync {} has stopped", job.name)));
        }
        retries.pause(format_args!("the sync {}", job.name), &error, stop);
    }
    Ok(())
}

fn attend(job: &mut Job, until: Until, stop: &Stop) -> Result<()> {
    let mut db = job.source.connect()?;
    let mut goal = None;
    let mut said = "";
    while !stop.is_requested() {
        let Some(sync) = registry::find(&mut db, &job.name)? else {
            tracing::info!("the sync {} has been removed", job.name);
            return Ok(());
        };
        require_administrator(&mut db)?;
        binding::require_original(&mut db)?;
        if sync.is_paused && until == Until::CaughtUp {
            return Err(Error::invalid("it is paused").fix(format!("run `rowtide sync resume {}`", job.name)));
        }
        if until == Until::CaughtUp && goal.is_none() {
            goal = Some(Goal::set(&mut db, job, &sync, stop)?);
        }
        let waiting = if sync.is_paused {
            "is paused"
        } else if let Some(lease) = Lease::try_acquire(&mut db, &lease_name(&job.name))? {
            let keeper = Keeper::start(db, lease, &job.name);
            let outcome = match job.server {
                None => Session::<Connection>::open(job, &sync.definition, &keeper, stop)
                    .and_then(|mut session| session.run(goal.as_mut())),
                Some(_) => Session::<SqlServer>::open(job, &sync.definition, &keeper, stop)
                    .and_then(|mut session| session.run(goal.as_mut())),
            };
            let kept = keeper.finish();
            if outcome? {
                return kept.map(drop);
            }
            db = kept?;
            continue;
        } else if let Some(goal) = goal.as_mut().map_or(Ok(None), Goal::position)?
            && sync.progress.has_reached(goal, sync.revision)
        {
            return Ok(());
        } else {
            "runs in another process; standing by"
        };
        if std::mem::replace(&mut said, waiting) != waiting {
            tracing::info!("the sync {} {waiting}", job.name);
        }
        stop.sleep(LOOK_EVERY);
    }
    Ok(())
}
