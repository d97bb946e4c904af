//! A SQL Server as a source.

use rowtide_db::catalog::TableKind;
use rowtide_db::{Connection, Engine, Error, ErrorKind, Location, Result, Value};
use rowtide_model::TableName;
use rowtide_sqlserver::{Server, Url, catalog};

use super::Upstream;
use crate::Job;
use crate::definition::FeedKind;
use crate::extract::spellings::Span;
use crate::extract::{self, Chunk, Cursor, Extraction};
use crate::feed::{self, Feed, Position, Source};
use crate::rows::Rows;
use crate::target::Address;

/// An unknown column, and an unknown table.
const NAME_ERRORS: [&str; 2] = ["207", "208"];

pub(crate) struct SqlServer {
    pub server: Server,
    home: Connection,
    has_coarse_target: bool,
}

/// The database that keeps a sync from SQL Server: that of `--state`, or else the target.
pub fn home_of(to: Option<&str>, state: Option<&str>) -> Result<Location> {
    let address = state.or(to).map(str::parse::<Address>).transpose()?;
    address.as_ref().and_then(Address::location).cloned().ok_or_else(|| {
        Error::invalid(
            "rowtide keeps nothing in SQL Server, so a sync from it lives in a PostgreSQL or SQLite database",
        )
        .fix("name that with --state URL|FILE; by default it is the sync's target, if that is one of these")
    })
}

impl SqlServer {
    pub fn open(home: &Location, url: &Url, target: &Address) -> Result<SqlServer> {
        let has_coarse_target = target.has_coarse_times();
        Ok(SqlServer { server: Server::connect(url)?, home: home.connect()?, has_coarse_target })
    }
}

impl Upstream for SqlServer {
    const IS_HOME: bool = false;

    fn connect(job: &Job) -> Result<SqlServer> {
        SqlServer::open(&job.source, job.server.as_ref().expect("the job reads a SQL Server"), &job.target)
    }

    fn feed(kind: FeedKind) -> Box<dyn Feed<SqlServer>> {
        feed::sql_server::open(kind)
    }

    fn home(&mut self) -> &mut Connection {
        &mut self.home
    }

    fn engine(&self) -> Engine {
        Engine::Postgres
    }

    fn has_coarse_target(&self) -> bool {
        self.has_coarse_target
    }

    fn id(&mut self) -> Result<String> {
        self.server.identity()
    }

    fn list(&mut self) -> Result<Vec<(TableName, TableKind)>> {
        Ok(catalog::list(&mut self.server)?
            .into_iter()
            .map(|(name, _)| (name, TableKind::Ordinary))
            .collect())
    }

    fn find(&mut self, text: &str) -> Result<TableName> {
        Ok(catalog::find(&catalog::list(&mut self.server)?, text)?.0)
    }

    fn unfed(&mut self, name: &TableName, kind: FeedKind) -> Result<Option<Source>> {
        let table = catalog::describe(&mut self.server, name)?;
        Ok(table.map(|table| feed::sql_server::unfed(&table, kind)))
    }

    fn check(&mut self, extraction: &Extraction) -> Result<()> {
        extract::sql_server::check(&mut self.server, extraction)
    }

    fn snapshot<T>(&mut self, work: impl FnOnce(&mut SqlServer) -> Result<T>) -> Result<T> {
        self.server.begin_snapshot()?;
        // No lock keeps DDL out between a plan and its reads, so the next session plans anew.
        let outcome = work(self).map_err(|error| match error.sql_state() {
            Some(number) if NAME_ERRORS.contains(&number) => {
                Error::new(ErrorKind::Busy, format!("the source has changed under a read: {}", error.cause()))
            }
            _ => error,
        });
        self.server.end_snapshot(outcome)
    }

    fn stream(&mut self, query: &str, visit: impl FnMut(Vec<Value>) -> Result<()>) -> Result<()> {
        self.server.stream(query, visit)
    }

    fn copy(&mut self, chunk: &Chunk) -> Result<(Rows, Option<Cursor>)> {
        let (rows, last) = self.snapshot(|db| extract::sql_server::copy(&mut db.server, chunk))?;
        Ok((chunk.extraction.respell(&mut self.server, &mut self.home, rows, None)?, last))
    }

    fn complete(
        &mut self,
        extraction: &Extraction,
        changes: Rows,
        range: (Position, Position),
    ) -> Result<Rows> {
        let (Position::Version(after), Position::Version(to)) = range else { return Ok(changes) };
        extraction.respell(&mut self.server, &mut self.home, changes, Some(Span { after, to }))
    }
}
