//! All of one database's background jobs: capture, and the cleanup of captured and tracked changes.

use rowtide_db::BackgroundThread;

use crate::{Location, Result, Stop, capture, tracking, tsql};

/// Runs the jobs until `stop`. It returns an error only where a person must act.
pub fn run(location: &Location, stop: &Stop) -> Result<()> {
    let _tracking = start_tracking(location.clone());
    capture::jobs::run(location, stop)
}

/// The same, for each database if `location` is an embedded server's folder.
pub fn run_for_all(location: &Location, stop: &Stop) -> Result<()> {
    match location.clone().into() {
        tsql::Backend::Database(location) => run(&location, stop),
        folder => {
            let _jobs = Background::of_server(&tsql::Server::open(folder)?);
            stop.wait();
            Ok(())
        }
    }
}

/// The cleanups that are due, for a process that does not stay.
pub fn clean_up_if_due(location: &Location, stop: &Stop) -> Result<()> {
    let db = &mut location.connect()?;
    capture::jobs::clean_up_if_due(db, stop).and_then(|()| tracking::job::pass(db, stop))
}

/// The jobs on threads of their own, as far as the role and the database allow them. They stop when
/// this is dropped.
pub struct Background {
    _threads: Vec<BackgroundThread>,
}

impl Background {
    pub fn start(location: Location) -> Background {
        Background {
            _threads: vec![start_tracking(location.clone()), capture::jobs::in_background(location)],
        }
    }

    /// The jobs of each of a T-SQL server's databases.
    pub fn of_server(server: &tsql::Server) -> Background {
        let server = server.clone();
        Background { _threads: vec![BackgroundThread::spawn(move |stop| server.run_jobs(run, stop))] }
    }
}

fn start_tracking(location: Location) -> BackgroundThread {
    BackgroundThread::spawn(move |stop| tracking::job::run(&location, stop))
}
