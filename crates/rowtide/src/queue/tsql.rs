//! T-SQL sessions in this process, for procedures on an embedded or PostgreSQL server.

use std::io;
use std::sync::Arc;

use rowtide_db::tds::Part;
use rowtide_model::tsql::{Done, Outcome, Sink, SqlColumn, SqlError, SqlValue};
use rowtide_queue::{Interrupter, TsqlSession};
use rowtide_tsql::{Backend, Server, Session};

use crate::{Error, ErrorKind, Remote, Result};

pub(super) fn open(remote: &Remote, database: Option<&str>) -> Result<Box<dyn TsqlSession>> {
    let server = Server::open(match remote {
        Remote::Folder(folder) => Backend::Folder(folder.clone()),
        Remote::Database(location) => Backend::Database(location.clone()),
        Remote::Tds(_) => return Err(Error::failed("a TDS server runs its own T-SQL")),
    })?;
    let session = server.trusted_session(database).or_else(|error| {
        let known = server.databases()?;
        Err(match database.filter(|name| !known.iter().any(|(known, _)| known.eq_ignore_ascii_case(name))) {
            Some(name) => Error::invalid(format!("database \"{name}\" does not exist")),
            None => error.into(),
        })
    })?;
    Ok(Box::new(InProcess(session)))
}

struct InProcess(Session);

impl TsqlSession for InProcess {
    fn run(&mut self, batch: &str, visit: &mut dyn FnMut(Part) -> Result<()>) -> Result<()> {
        let mut results = Results { visit, first_error: None };
        let outcome = self.0.run_batch(batch, &mut results);
        match (outcome, results.first_error) {
            (Outcome::Finished, None) => Ok(()),
            (Outcome::Finished, Some(error)) => Err(error.into()),
            // After a cancel, too, the session is of no more use.
            (_, error) => {
                let cause = error.map_or("the session has ended".into(), |error| error.message);
                Err(Error::new(ErrorKind::Unreachable, cause))
            }
        }
    }

    fn interrupter(&self) -> Interrupter {
        let canceller = self.0.canceller();
        // On PostgreSQL, cancelling makes a connection, which may hang.
        Arc::new(move || {
            let canceller = canceller.clone();
            std::thread::spawn(move || canceller.cancel());
        })
    }
}

struct Results<'a> {
    visit: &'a mut dyn FnMut(Part) -> Result<()>,
    first_error: Option<SqlError>,
}

impl Sink for Results<'_> {
    fn columns(&mut self, columns: &[SqlColumn]) -> io::Result<()> {
        let names = columns.iter().map(|column| column.name.to_string()).collect();
        (self.visit)(Part::Columns(names)).map_err(io::Error::other)
    }

    fn row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        (self.visit)(Part::Row(row.into())).map_err(io::Error::other)
    }

    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        if !message.is_notice() {
            self.first_error.get_or_insert_with(|| message.clone());
        }
        Ok(())
    }

    fn done(&mut self, _: Done) -> io::Result<()> {
        Ok(())
    }
}
