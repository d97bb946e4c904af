//! Where changes come from. A feed answers in SQL, so that rows need not be parsed on their way.

mod capture;
pub(crate) mod sql_server;
mod tracking;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
pub(crate) use rowtide_db::state::consumers::Position;
use rowtide_db::{Connection, Engine, Result, Stop, Value, catalog};
use rowtide_model::{Lsn, TableName};
use rowtide_sqlserver::tracking::Tracked;
use serde::{Deserialize, Serialize};

use crate::definition::FeedKind;
use crate::target::Sweep;

pub(crate) fn open(kind: FeedKind) -> Box<dyn Feed> {
    match kind {
        FeedKind::Cdc => Box::new(capture::Capture),
        FeedKind::Tracking => Box::<tracking::Tracking>::default(),
    }
}

pub(crate) trait Feed<Db = Connection> {
    fn enable(&self, db: &mut Db, tables: &[String], exclude: &[String]) -> Result<()>;

    /// Differs whenever [`Feed::sources`] or [`Feed::outlook`] may. It is asked in every round.
    fn stamp(&self, db: &mut Db) -> Result<Vec<Vec<Value>>>;

    /// The wanted tables that have this feed. `held` says where the sync stands in one.
    fn sources(
        &self,
        db: &mut Db,
        wanted: &dyn Fn(&TableName) -> bool,
        held: &dyn Fn(&TableName) -> Option<(i32, Position)>,
    ) -> Result<Vec<Source>>;

    /// What lies ahead of a copy that stands at `from`, and had all values as of `filled`.
    fn outlook(&self, db: &mut Db, source: &Source, from: Position, filled: Position) -> Result<Outlook>;

    /// For each source, a position from which changes can be read, and all before which later snapshots
    /// see: the newest, or the oldest where `true` goes with it.
    fn starts(&mut self, db: &mut Db, sources: &[(&Source, bool)]) -> Result<Vec<Position>>;

    /// Makes the feed as current as it may, and returns a position past all that has committed. `None`
    /// if the feed is behind and may not catch up.
    fn present(&mut self, db: &mut Db, stop: &Stop) -> Result<Option<Position>>;

    /// Marks the present, for [`Feed::past`].
    fn mark(&mut self, db: &mut Db) -> Result<Position>;

    /// A position past all that had committed at a mark, if the feed has come that far.
    fn past(&mut self, db: &mut Db, mark: Position, stop: &Stop) -> Result<Option<Position>>;

    /// The newest position, at little cost.
    fn head(&self, db: &mut Db) -> Result<Position>;

    /// Fixes the view of a snapshot that has just begun, so that no DDL can empty what it reads of
    /// these sources. Returns its newest position.
    fn pin(&mut self, db: &mut Db, sources: &[&Source]) -> Result<Position>;

    /// Whether a read may have rows from past its position.
    fn reads_ahead(&self, _db: &Db) -> bool {
        false
    }

    /// How far one batch should go from these positions: to the transaction in which one table reaches
    /// so many `rows`, and at most to `limit`. A feed that cannot stop short goes to the snapshot's newest
    /// position.
    fn window(
        &self,
        db: &mut Db,
        lanes: &[(&Source, Position)],
        limit: Position,
        rows: usize,
    ) -> Result<Window>;

    /// A query for one table's changes. It has the columns of an event, and these under their aliases.
    fn changes(&self, db: &mut Db, source: &Source, reading: &Reading) -> Result<Changes>;

    /// The first columns of an event, as SQL, for a row of a load that starts at `start`.
    fn load_event(&self, db: &mut Db, start: Position, load: i64, operation: i64) -> Result<Vec<String>>;

    fn wait(&mut self, db: &mut Db, timeout: Duration) -> Result<()>;

    fn backlog(&mut self, db: &mut Db, position: Position) -> Result<Backlog>;
}

/// A table, as its feed has it.
#[derive(Clone)]
pub(crate) struct Source {
    /// What cleanup knows it by. It is 0 for a table with no feed.
    pub id: i32,
    pub name: TableName,
    /// The OID on PostgreSQL.
    pub table_id: u32,
    /// If this changes, another table has taken the name.
    pub lineage: String,
    /// While this stays the same, the columns' ids outlast renames.
    pub origin: Option<String>,
    pub columns: Vec<SourceColumn>,
    /// Places among the columns.
    pub key: Vec<usize>,
    pub key_is_deferrable: bool,
    /// For a feed that does not report DDL: values may have been rewritten if both of these change.
    pub rewrite_marks: [String; 2],
    /// Whether the table had rows when its feed began, while only this would show a truncation.
    pub began_with_rows: Option<bool>,
    detail: Arc<dyn Any + Send + Sync>,
}

#[derive(Clone, Debug)]
pub(crate) struct SourceColumn {
    pub id: i32,
    /// Where ids do not outlast DDL: a number that no other column has within the source's lineage.
    pub serial: Option<u32>,
    pub name: String,
    pub declared_type: String,
    /// The portable type in which it is read.
    pub type_name: String,
    /// Whether rows from before it was added may have a value that the feed says nothing of.
    pub may_hide_values: bool,
    /// As SQL. It is known only where a row filter may need it.
    pub collation: Option<String>,
    /// What it is in a SQL Server.
    pub native: Option<rowtide_sqlserver::Column>,
}

pub(crate) enum Outlook {
    /// Changes can be read, but only up to the horizon before the sync must look again.
    Clear { horizon: Option<Position> },
    /// Values have changed with no changes to show it.
    Refill(Sweep),
    /// Changes may have been missed, for this cause.
    Gap(String),
    /// The table is not fed at present, for this cause.
    Missing(String),
}

pub(crate) struct Window {
    pub to: Position,
    /// For each lane, whether it may have changes up to there.
    pub has_changes: Vec<bool>,
}

pub(crate) struct Reading<'a> {
    pub after: Position,
    pub to: Position,
    /// Places among the source's columns, with quoted aliases.
    pub columns: &'a [(usize, String)],
    /// Whether the last change of each key must give the right table.
    pub is_applied_by_key: bool,
    pub wants_old_images: bool,
}

pub(crate) struct Changes {
    pub query: String,
    /// An `ORDER BY` clause, if order matters.
    pub order: &'static str,
    /// Whether a deleted row has its values, and an update its old image if that was asked for.
    pub has_old_images: bool,
}

/// What a sync has yet to read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Backlog {
    pub since: Option<Timestamp>,
    /// When cleanup stops waiting for it.
    pub expires: Option<Timestamp>,
    /// Why the feed itself is behind, if it is.
    pub stall: Option<String>,
}

impl Window {
    /// `edges` has each lane's first LSN, and that at which its batch is full.
    fn of_edges(edges: &[[Option<Lsn>; 2]], limit: Lsn) -> Window {
        let to = edges.iter().filter_map(|[_, full]| *full).fold(limit, Lsn::min);
        let has_changes = edges.iter().map(|[first, _]| first.is_some_and(|first| first <= to)).collect();
        Window { to: Position::Lsn(to), has_changes }
    }
}

impl Source {
    /// The table as a feed would have it.
    pub fn unfed(table: &catalog::Table, kind: FeedKind) -> Source {
        let offered =
            table.columns.iter().filter(|column| kind == FeedKind::Tracking || !column.is_generated);
        let column = |column: &catalog::Column| SourceColumn {
            id: column.id,
            name: column.name.clone(),
            declared_type: column.declared_type.clone(),
            type_name: column.portable_type.clone(),
            may_hide_values: true,
            serial: None,
            collation: None,
            native: None,
        };
        let columns: Vec<_> = offered.map(column).collect();
        let key = table.primary_key().into_iter().flat_map(|index| &index.columns);
        let key = key.map(|name| columns.iter().position(|column| Some(&column.name) == name.as_ref()));
        Source {
            id: 0,
            name: table.name.clone(),
            table_id: table.id,
            lineage: String::new(),
            origin: None,
            key: key.collect::<Option<_>>().unwrap_or_default(),
            columns,
            key_is_deferrable: false,
            rewrite_marks: Default::default(),
            began_with_rows: None,
            detail: Arc::new(()),
        }
    }

    /// The table, if SQL Server's Change Tracking feeds it.
    pub fn tracked(&self) -> Option<&Tracked> {
        self.detail.downcast_ref()
    }

    fn detail<T: 'static>(&self) -> &T {
        self.detail.downcast_ref().expect("a source goes back to the feed that it came from")
    }
}

impl SourceColumn {
    /// Its value in the table itself, as SQL.
    pub fn in_table(&self, engine: Engine) -> String {
        let name = rowtide_db::quote(&self.name);
        match &*self.type_name {
            type_name if engine == Engine::Sqlite || type_name == self.declared_type => name,
            // `concat` prints a value as its type does, which a cast to text does not.
            "text" => format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"),
            type_name => format!("CAST({name} AS {type_name})"),
        }
    }
}

/// PostgreSQL's column numbers last as long as the table, but a dump does not keep them.
fn postgres_origin(db: &mut Connection, table_id: u32) -> Result<String> {
    Ok(format!("{}/{table_id}", db.query_one::<String>("SELECT fingerprint FROM rowtide.binding", &[])?))
}

/// A table that is rewritten after a snapshot was taken looks empty in it. Locking takes no snapshot,
/// and keeps out only DDL.
pub(crate) fn lock_before_snapshot(db: &mut Connection, tables: impl Iterator<Item = String>) -> Result<()> {
    let tables: Vec<_> = tables.collect();
    match db.engine() {
        Engine::Postgres if !tables.is_empty() => {
            db.batch(&format!("LOCK TABLE {} IN ACCESS SHARE MODE", tables.join(", ")))
        }
        _ => Ok(()),
    }
}
