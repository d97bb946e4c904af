//! Running several syncs of one source side by side. An error stops only the sync that has it.

use rowtide_db::Retries;

use crate::sqlserver::Url;
use crate::sync::{self, Job, Outline, Request, Until};
use crate::{Error, Location, Result, Stop, jobs, queue};

/// Defines and runs the syncs, with the source's jobs beside them, until all have ended. Returns the
/// first error; any others are logged.
pub fn run(source: &Location, requests: &[Request], until: Until, stop: &Stop) -> Result<()> {
    let _jobs = (until == Until::Stopped).then(|| jobs::Background::start(source.clone()));
    let outcomes =
        run_each(requests, |request| sync::run(&define(source, request, until, stop)?, until, stop));
    if until == Until::CaughtUp
        && outcomes.iter().any(Result::is_ok)
        && let Err(error) = jobs::clean_up_if_due(source, stop)
    {
        tracing::warn!("cleanup is left to the next run: {}", error.cause());
    }
    outcomes.into_iter().collect()
}

/// The same for syncs from a SQL Server, whose Agent runs its jobs.
pub fn run_from(server: &Url, requests: &[Request], until: Until, stop: &Stop) -> Result<()> {
    let outcomes = run_each(requests, |request| {
        let (home, request) = rehome(server, request)?;
        sync::run(&define(&home, &request, until, stop)?, until, stop)
    });
    outcomes.into_iter().collect()
}

/// The database that is to keep a sync from a SQL Server, and the request as that takes it.
pub fn rehome(server: &Url, request: &Request) -> Result<(Location, Request)> {
    let home = sync::home_of(request.to.as_deref(), request.state.as_deref())?;
    Ok((home, Request { from: Some(server.clone()), ..request.clone() }))
}

/// Checks a request against its source and target, and changes neither.
pub fn preview(home: &Location, request: &Request) -> Result<Outline> {
    let stand_in = tempfile::NamedTempFile::new()?;
    let mut db = match home {
        Location::Sqlite(path) if request.from.is_some() && !path.exists() => {
            Location::Sqlite(stand_in.path().into()).connect()?
        }
        home => home.connect()?,
    };
    sync::preview(&mut db, request)
}

fn run_each(requests: &[Request], run: impl Fn(&Request) -> Result<()> + Sync) -> Vec<Result<()>> {
    side_by_side(
        requests,
        |request| if requests.len() > 1 { run(request).inspect_err(log) } else { run(request) },
    )
}

/// One sync of a service, which runs the source's jobs itself. If an error stops the sync, it starts
/// again once someone resumes, reloads or changes it.
pub(crate) fn serve(source: &Location, request: &Request, stop: &Stop) -> Result<()> {
    let job = define(source, request, Until::Stopped, stop)?;
    while sync::run(&job, Until::Stopped, stop).inspect_err(log).is_err() {
        job.await_change(stop);
    }
    Ok(())
}

/// Lets the job deliver to a `queue:` target.
pub fn with_queue(job: Job) -> Job {
    Job { queue: Some(queue::changes::QUEUE), ..job }
}

fn log(error: &Error) {
    tracing::error!("{}", error.on_one_line());
}

fn side_by_side<T: Send>(requests: &[Request], work: impl Fn(&Request) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = requests.iter().map(|request| scope.spawn(|| work(request))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// A sync that is to keep running waits for a source that is down at its start, too.
fn define(source: &Location, request: &Request, until: Until, stop: &Stop) -> Result<Job> {
    if request.from.is_some() {
        sync::target::create_if_missing(source)?;
    }
    let mut retries = Retries::default();
    loop {
        let checked =
            source.connect().and_then(|mut db| queue::changes::check(&mut db, request).map(|()| db));
        match checked.and_then(|mut db| sync::define(&mut db, request, stop)).map(with_queue) {
            Err(error) if error.is_transient() && until == Until::Stopped && !stop.is_requested() => {
                retries.pause("the sync", &error, stop);
            }
            outcome => return outcome,
        }
    }
}
