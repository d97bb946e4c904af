//! The database that a sync reads.
//!
//! A sync has a *home*, which keeps its definition, lease and dead letters. A PostgreSQL or SQLite source
//! is its own home. In a SQL Server nothing is kept, so there the home is another database.

mod sql_server;

use std::ops::ControlFlow;

use rowtide_db::catalog::{self, Pattern, Selection, TableKind};
use rowtide_db::state::binding;
use rowtide_db::{Connection, Engine, Result, Value};
use rowtide_model::TableName;

pub(crate) use self::sql_server::SqlServer;
pub use self::sql_server::home_of;
use crate::Job;
use crate::definition::FeedKind;
use crate::extract::{self, Chunk, Cursor, Extraction};
use crate::feed::{self, Feed, Position, Source};
use crate::rows::Rows;

pub(crate) trait Upstream: Sized {
    const IS_HOME: bool;

    /// For a session of this job.
    fn connect(job: &Job) -> Result<Self>;

    fn feed(kind: FeedKind) -> Box<dyn Feed<Self>>;

    fn home(&mut self) -> &mut Connection;

    /// Whose types its columns and values have.
    fn engine(&self) -> Engine;

    /// Whether its times may hold more than the target's do.
    fn has_coarse_target(&self) -> bool {
        false
    }

    /// What targets know it by.
    fn id(&mut self) -> Result<String>;

    fn list(&mut self) -> Result<Vec<(TableName, TableKind)>>;

    /// The table that a user's text names.
    fn find(&mut self, text: &str) -> Result<TableName>;

    /// A table as a feed would have it.
    fn unfed(&mut self, name: &TableName, kind: FeedKind) -> Result<Option<Source>>;

    /// Refuses a new extraction that would not read what it should.
    fn check(&mut self, extraction: &Extraction) -> Result<()>;

    fn snapshot<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T>;

    fn stream(&mut self, query: &str, visit: impl FnMut(Vec<Value>) -> Result<()>) -> Result<()>;

    /// The chunk's rows, and where the next one starts if there is one.
    fn copy(&mut self, chunk: &Chunk) -> Result<(Rows, Option<Cursor>)>;

    /// Adds what the feed leaves out of the changes in a range. No snapshot is open.
    fn complete(&mut self, _: &Extraction, changes: Rows, _range: (Position, Position)) -> Result<Rows> {
        Ok(changes)
    }
}

/// Evaluates `$work` with `$db` as the source: the SQL Server if there is one, and else the home.
macro_rules! with_upstream {
    ($home:expr, $server:expr, $target:expr, |$db:ident| $work:expr) => {
        match $server {
            None => {
                let $db = &mut *$home;
                $work
            }
            Some(url) => {
                let $db = &mut $crate::upstream::SqlServer::open(&$home.location(), url, $target)?;
                $work
            }
        }
    };
}
pub(crate) use with_upstream;

impl Upstream for Connection {
    const IS_HOME: bool = true;

    fn connect(job: &Job) -> Result<Connection> {
        let mut db = job.source.connect()?;
        // Ranges of an index are best read in its order, whatever the statistics say.
        db.batch(db.engine().pick("SET enable_bitmapscan = off; SET random_page_cost = 1.1", ""))?;
        Ok(db)
    }

    fn feed(kind: FeedKind) -> Box<dyn Feed> {
        feed::open(kind)
    }

    fn home(&mut self) -> &mut Connection {
        self
    }

    fn engine(&self) -> Engine {
        Connection::engine(self)
    }

    fn id(&mut self) -> Result<String> {
        binding::database_id(self)
    }

    fn list(&mut self) -> Result<Vec<(TableName, TableKind)>> {
        catalog::list(self)
    }

    fn find(&mut self, text: &str) -> Result<TableName> {
        Ok(catalog::find(self, text)?.name)
    }

    fn unfed(&mut self, name: &TableName, kind: FeedKind) -> Result<Option<Source>> {
        Ok(catalog::describe(self, name)?.map(|table| Source::unfed(&table, kind)))
    }

    fn check(&mut self, extraction: &Extraction) -> Result<()> {
        extraction.check_filter(self)
    }

    fn snapshot<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        Connection::snapshot(self, work)
    }

    fn stream(&mut self, query: &str, mut visit: impl FnMut(Vec<Value>) -> Result<()>) -> Result<()> {
        Connection::stream(self, query, |row| visit(row).map(ControlFlow::Continue))
    }

    fn copy(&mut self, chunk: &Chunk) -> Result<(Rows, Option<Cursor>)> {
        extract::copy(self, chunk)
    }
}

/// The rules by which a user's names for a source's tables and columns are read.
#[derive(Clone, Copy)]
pub(crate) enum Naming {
    Home,
    SqlServer,
}

impl Naming {
    pub fn of<U: Upstream>() -> Naming {
        if U::IS_HOME { Naming::Home } else { Naming::SqlServer }
    }

    /// T-SQL reads a name as SQLite does.
    pub fn engine(self, home: &Connection) -> Engine {
        match self {
            Naming::Home => home.engine(),
            Naming::SqlServer => Engine::Sqlite,
        }
    }

    pub fn pattern(self, home: &mut Connection, text: &str) -> Result<Pattern> {
        match self {
            Naming::Home => Pattern::parse(home, text),
            Naming::SqlServer => rowtide_sqlserver::catalog::pattern(text),
        }
    }

    pub fn selection(self, home: &mut Connection, text: &str, exclude: &[String]) -> Result<Selection> {
        Selection::parse_with(text, exclude, |text| self.pattern(home, text))
    }
}
