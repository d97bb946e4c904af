//! SQL Server's Change Tracking as a feed.
//!
//! With no snapshot, a read may meet rows from past its version. Each comes again in the next read.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use rowtide_db::{ErrorKind, Result, Stop, Value};
use rowtide_model::TableName;
use rowtide_sqlserver::tracking::{self, TrackOptions, Tracked};

use crate::definition::FeedKind;
use crate::feed::tracking::version;
use crate::feed::{Backlog, Changes, Feed, Outlook, Position, Reading, Source, Window};
use crate::upstream::SqlServer;

#[derive(Default)]
pub(super) struct Tracking {
    last_read: Option<Instant>,
    /// When the sync was last seen to be up to date. SQL Server tells no client when a version was drawn.
    current_at: Option<Timestamp>,
    /// The tables whose truncation would move no version.
    watched: RefCell<Vec<TableName>>,
}

impl Feed<SqlServer> for Tracking {
    fn enable(&self, db: &mut SqlServer, tables: &[String], exclude: &[String]) -> Result<()> {
        let options = TrackOptions { exclude: exclude.into(), ..TrackOptions::default() };
        tracking::track(&mut db.server, tables, &options).map(drop)
    }

    fn stamp(&self, db: &mut SqlServer) -> Result<Vec<Vec<Value>>> {
        tracking::stamp(&mut db.server, &self.watched.borrow())
    }

    fn sources(
        &self,
        db: &mut SqlServer,
        wanted: &dyn Fn(&TableName) -> bool,
        held: &dyn Fn(&TableName) -> Option<(i32, Position)>,
    ) -> Result<Vec<Source>> {
        let (mut sources, mut watched) = (Vec::new(), Vec::new());
        let tables = tracking::tables(&mut db.server, wanted)?;
        let current = if tables.is_empty() { 0 } else { tracking::current_version(&mut db.server)? };
        for tracked in tables {
            let (id, unfed) = (tracked.table.id, super::unfed(&tracked.table, FeedKind::Tracking));
            let reached = held(&unfed.name).map_or(current, |(_, position)| version(position));
            let is_at_start = reached == tracked.begin_version && tracked.min_valid_version == Some(reached);
            let began_with_rows = is_at_start.then(|| tracked.began_with_rows(&mut db.server)).transpose()?;
            if began_with_rows == Some(true) && current == reached {
                watched.push(unfed.name.clone());
            }
            let lineage = format!("tracking {id} {}", tracked.begin_version);
            sources.push(Source { id, lineage, began_with_rows, detail: Arc::new(tracked), ..unfed });
        }
        self.watched.replace(watched);
        Ok(sources)
    }

    fn outlook(&self, db: &mut SqlServer, source: &Source, from: Position, _: Position) -> Result<Outlook> {
        match source.detail::<Tracked>().require_kept(&mut db.server, version(from)) {
            Ok(()) => Ok(Outlook::Clear { horizon: None }),
            Err(error) if error.kind() == ErrorKind::OutOfRange => Ok(Outlook::Gap(error.cause().into())),
            Err(error) if error.kind() == ErrorKind::Denied => Ok(Outlook::Missing(error.cause().into())),
            Err(error) => Err(error),
        }
    }

    fn starts(&mut self, db: &mut SqlServer, sources: &[(&Source, bool)]) -> Result<Vec<Position>> {
        Ok(vec![self.head(db)?; sources.len()])
    }

    fn present(&mut self, db: &mut SqlServer, _: &Stop) -> Result<Option<Position>> {
        self.head(db).map(Some)
    }

    fn mark(&mut self, db: &mut SqlServer) -> Result<Position> {
        self.head(db)
    }

    fn past(&mut self, _: &mut SqlServer, mark: Position, _: &Stop) -> Result<Option<Position>> {
        Ok(Some(mark))
    }

    fn head(&self, db: &mut SqlServer) -> Result<Position> {
        tracking::current_version(&mut db.server).map(Position::Version)
    }

    fn pin(&mut self, db: &mut SqlServer, _: &[&Source]) -> Result<Position> {
        (self.last_read, self.current_at) = (Some(Instant::now()), Some(Timestamp::now()));
        self.head(db)
    }

    fn reads_ahead(&self, db: &SqlServer) -> bool {
        !db.server.allows_snapshots()
    }

    fn window(
        &self,
        db: &mut SqlServer,
        lanes: &[(&Source, Position)],
        limit: Position,
        _: usize,
    ) -> Result<Window> {
        let lanes: Vec<_> = lanes.iter().map(|(source, from)| (&source.name, version(*from))).collect();
        Ok(Window { to: limit, has_changes: tracking::have_changed(&mut db.server, &lanes)? })
    }

    fn changes(&self, _: &mut SqlServer, source: &Source, reading: &Reading) -> Result<Changes> {
        let tracked: &Tracked = source.detail();
        let column = |(place, alias): &(usize, String)| {
            format!("{} AS {alias}", tracked.value(&tracked.table.columns[*place]))
        };
        let query = format!(
            "SELECT c.SYS_CHANGE_VERSION AS __$version,
                    CASE WHEN {} THEN 1 WHEN c.SYS_CHANGE_OPERATION = N'I' THEN 2 ELSE 4 END AS __$operation, {} {}",
            tracked.is_deleted(),
            reading.columns.iter().map(column).collect::<Vec<_>>().join(", "),
            tracked.changes(version(reading.after)),
        );
        Ok(Changes { query, order: "OPTION (RECOMPILE)", has_old_images: false })
    }

    fn load_event(&self, _: &mut SqlServer, _: Position, _: i64, operation: i64) -> Result<Vec<String>> {
        Ok(vec!["NULL".into(), operation.to_string()])
    }

    fn wait(&mut self, _: &mut SqlServer, _: Duration) -> Result<()> {
        super::rest(self.last_read);
        Ok(())
    }

    fn backlog(&mut self, db: &mut SqlServer, position: Position) -> Result<Backlog> {
        let Some(settings) = tracking::settings(&mut db.server)? else {
            return Ok(Backlog { stall: Some("no table is tracked".into()), ..Backlog::default() });
        };
        let is_behind = self.head(db)? > position;
        let current_at =
            *self.current_at.insert(self.current_at.filter(|_| is_behind).unwrap_or_else(Timestamp::now));
        let expires = current_at.checked_add(SignedDuration::from_mins(settings.retention_minutes)).ok();
        Ok(Backlog {
            since: is_behind.then_some(current_at),
            expires: expires.filter(|_| settings.auto_cleanup),
            stall: None,
        })
    }
}
