//! Asking a task's server, before the task is stored, whether it could run at all.

use std::collections::HashMap;
use std::time::Duration;

use rowtide_db::state::servers::{self, Route};
use rowtide_db::{Connection, Error, ErrorKind, Result, params};

use crate::run::Link;
use crate::{NewTask, OpenTsql, Work, store};

/// A server that is down must not hold up whoever enqueues for it.
const PATIENCE: Duration = Duration::from_secs(2);

/// A TDS server cannot open the database. It may only be offline, so a worker does try again.
const NO_DATABASE: &str = "4060";

/// Refuses tasks that are known to be hopeless. What cannot be found out from here passes.
pub struct Checker {
    open_tsql: Option<OpenTsql>,
    links: HashMap<(String, Option<String>), Option<Link>>,
    programs: HashMap<String, Option<Vec<String>>>,
}

impl Checker {
    pub fn new(open_tsql: Option<OpenTsql>) -> Checker {
        Checker { open_tsql, links: HashMap::new(), programs: HashMap::new() }
    }

    pub fn check(&mut self, db: &mut Connection, task: &NewTask) -> Result<()> {
        task.validate()?;
        match &task.work {
            Work::Procedure(procedure) => self.check_procedure(db, task, procedure),
            Work::Program(program) => self.check_program(db, &task.server, program),
        }
    }

    fn check_procedure(&mut self, db: &mut Connection, task: &NewTask, procedure: &str) -> Result<()> {
        let key = (task.server.clone(), task.database.clone());
        if !self.links.contains_key(&key) {
            let server = servers::get(db, &task.server)?;
            let route = db.attempt(|db| Route::find(db, &server, None))?.unwrap_or_default();
            let remote = route.and_then(|route| route.remote().ok()).map(|remote| remote.within(PATIENCE));
            let link = remote.map(|remote| Link::open(remote, task.database.as_deref(), self.open_tsql));
            self.links.insert(key.clone(), known(link.transpose()).map_err(|error| server.blame(error))?);
        }
        let verdict =
            self.links.get_mut(&key).and_then(Option::as_mut).map(|link| link.check(procedure, &task.args));
        known(verdict.transpose())
            .map(drop)
            .map_err(|error| error.context(format!("linked server {}", task.server)))
    }

    fn check_program(&mut self, db: &mut Connection, server: &str, program: &str) -> Result<()> {
        if !self.programs.contains_key(server) {
            let key = servers::get(db, server)?.key;
            self.programs
                .insert(server.into(), db.attempt(|db| programs_of_workers(db, &key))?.unwrap_or_default());
        }
        match &self.programs[server] {
            Some(known) if !known.iter().any(|name| name == program) => {
                Err(Error::invalid(format!("no worker of {server} has a program {program}"))
                    .fix(format!("name it in the workers' configuration; they have [{}]", known.join(", "))))
            }
            _ => Ok(()),
        }
    }
}

/// Keeps only an error that says that the task itself is wrong.
fn known<T>(outcome: Result<Option<T>>) -> Result<Option<T>> {
    let is_wrong =
        |error: &Error| error.kind() == ErrorKind::Invalid || error.sql_state() == Some(NO_DATABASE);
    outcome.or_else(|error| if is_wrong(&error) { Err(error) } else { Ok(None) })
}

/// `None` if no worker is running.
fn programs_of_workers(db: &mut Connection, server: &str) -> Result<Option<Vec<String>>> {
    if !store::is_installed(db)? {
        return Ok(None);
    }
    let now = db.now()?;
    let lists: Vec<String> = db.query(
        "SELECT DISTINCT programs FROM rowtide.workers WHERE server = $1 AND expires_at > $2",
        params![server, now],
    )?;
    let names = lists.iter().flat_map(|list| serde_json::from_str::<Vec<String>>(list).unwrap_or_default());
    Ok((!lists.is_empty()).then(|| names.collect()))
}
