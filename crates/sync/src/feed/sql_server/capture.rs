//! SQL Server's Change Data Capture as a feed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use rowtide_db::{Error, ErrorKind, Result, Stop, Value};
use rowtide_model::{Lsn, TableName};
use rowtide_sqlserver::cdc::{self, Calendar, Instance, Start, Watch, jobs};
use rowtide_sqlserver::sql;

use crate::feed::capture::{load_seqval, lsn};
use crate::feed::{Backlog, Changes, Feed, Outlook, Position, Reading, Source, Window};
use crate::upstream::SqlServer;

#[derive(Default)]
pub(super) struct Capture {
    watch: Watch,
    last_read: Option<Instant>,
}

struct Detail {
    instance: Instance,
    /// The last LSN to read from this instance, if a newer one is to take over.
    handover: Option<Lsn>,
}

fn instance(source: &Source) -> &Instance {
    &source.detail::<Detail>().instance
}

fn least_checkpoint(instance: &Instance) -> Option<Lsn> {
    if let Start::At { before, .. } = instance.start { Some(before) } else { None }
}

/// Which of a table's instances, oldest first, to read. Both hold the same changes once the newer one
/// has begun, so that is where it takes over, unless it lacks a column.
fn choose(instances: &[Instance], held: Option<(i32, Position)>) -> Detail {
    let current =
        held.and_then(|(id, position)| Some((instances.iter().position(|it| it.id == id)?, position)));
    let Some((place, position)) = current else {
        let rank = |it: &&Instance| (least_checkpoint(it).is_some(), it.columns.len());
        let best = instances.iter().max_by_key(rank).expect("a table is listed for its instances");
        return Detail { instance: best.clone(), handover: None };
    };
    let current = &instances[place];
    let is_heir = |other: &&Instance| {
        current.columns.iter().all(|own| other.columns.iter().any(|it| it.column.id == own.column.id))
    };
    let mut heirs = instances[place + 1..].iter().filter(is_heir);
    match heirs.find_map(|heir| Some((heir, least_checkpoint(heir)?))) {
        Some((heir, start)) if lsn(position) >= start => Detail { instance: heir.clone(), handover: None },
        heir => Detail { instance: current.clone(), handover: heir.map(|(_, start)| start) },
    }
}

fn source(detail: Detail) -> Source {
    let instance = &detail.instance;
    let columns: Vec<_> = instance.columns.iter().map(|captured| &captured.column).collect();
    let unfed = super::source(&instance.table, &columns, instance.key.clone());
    Source {
        id: instance.id,
        lineage: format!("cdc {}", instance.table_id),
        detail: Arc::new(detail),
        ..unfed
    }
}

impl Feed<SqlServer> for Capture {
    fn enable(&self, db: &mut SqlServer, tables: &[String], exclude: &[String]) -> Result<()> {
        let options = cdc::EnableOptions { exclude: exclude.into(), ..Default::default() };
        cdc::enable(&mut db.server, tables, &options)?
            .notices
            .iter()
            .for_each(|notice| tracing::warn!("{notice}"));
        Ok(())
    }

    fn stamp(&self, db: &mut SqlServer) -> Result<Vec<Vec<Value>>> {
        cdc::stamp(&mut db.server)
    }

    fn sources(
        &self,
        db: &mut SqlServer,
        wanted: &dyn Fn(&TableName) -> bool,
        held: &dyn Fn(&TableName) -> Option<(i32, Position)>,
    ) -> Result<Vec<Source>> {
        let instances = cdc::instances(&mut db.server, wanted)?;
        let tables = instances.chunk_by(|a, b| a.table_id == b.table_id);
        Ok(tables.map(|own| source(choose(own, held(&own[0].table)))).collect())
    }

    fn outlook(&self, db: &mut SqlServer, source: &Source, from: Position, _: Position) -> Result<Outlook> {
        let (Detail { instance, handover }, from) = (source.detail(), lsn(from));
        Ok(match instance.start {
            Start::Denied => Outlook::Missing(instance.denial()),
            Start::Pending => Outlook::Gap("its capture instance is new".into()),
            Start::At { min, before } if from < before => {
                Outlook::Gap(format!("its checkpoint {from} is older than its first kept change, {min}"))
            }
            _ if !cdc::is_in_log(&mut db.server, from)? => {
                Outlook::Gap(format!("the source has no transaction {from}, so it must have been restored"))
            }
            _ => Outlook::Clear { horizon: handover.filter(|at| *at > from).map(Position::Lsn) },
        })
    }

    /// The maximum LSN may still lie below a new instance's start. The load then waits for it.
    fn starts(&mut self, db: &mut SqlServer, sources: &[(&Source, bool)]) -> Result<Vec<Position>> {
        let newest = cdc::max_lsn(&mut db.server)?;
        let start = |&(source, is_earliest): &(&Source, bool)| {
            let least = least_checkpoint(instance(source)).ok_or_else(|| {
                Error::new(ErrorKind::Busy, format!("the capture job has yet to come to {}", source.name))
                    .fix("check that SQL Server Agent runs, and see `rowtide status`")
            })?;
            Ok(Position::Lsn(if is_earliest { least } else { least.max(newest) }))
        };
        sources.iter().map(start).collect()
    }

    fn present(&mut self, db: &mut SqlServer, stop: &Stop) -> Result<Option<Position>> {
        cdc::require_enabled(&mut db.server)?;
        let pulse = self.watch.await_present(&mut db.server, stop)?;
        pulse.stall.iter().for_each(|stall| tracing::warn!("{stall}"));
        Ok(pulse.stall.is_none().then_some(Position::Lsn(pulse.max_lsn)))
    }

    /// No documented call gives the log's end, so the mark is the server's time, in microseconds.
    fn mark(&mut self, db: &mut SqlServer) -> Result<Position> {
        Ok(Position::Version(db.server.clock()?.now.as_microsecond()))
    }

    fn past(&mut self, db: &mut SqlServer, mark: Position, _: &Stop) -> Result<Option<Position>> {
        let pulse = self.watch.look(&mut db.server)?;
        Ok((Position::Version(pulse.settled.as_microsecond()) > mark).then_some(Position::Lsn(pulse.max_lsn)))
    }

    fn head(&self, db: &mut SqlServer) -> Result<Position> {
        cdc::max_lsn(&mut db.server).map(Position::Lsn)
    }

    fn pin(&mut self, db: &mut SqlServer, _: &[&Source]) -> Result<Position> {
        self.last_read = Some(Instant::now());
        self.head(db)
    }

    fn window(
        &self,
        db: &mut SqlServer,
        lanes: &[(&Source, Position)],
        limit: Position,
        rows: usize,
    ) -> Result<Window> {
        let lanes: Vec<_> = lanes.iter().map(|(source, from)| (instance(source), lsn(*from))).collect();
        let edges = cdc::edges(&mut db.server, &lanes, rows)?;
        Ok(Window::of_edges(&edges, lsn(limit)))
    }

    fn changes(&self, db: &mut SqlServer, source: &Source, reading: &Reading) -> Result<Changes> {
        let (server, instance) = (&mut db.server, instance(source));
        let columns: Vec<_> =
            reading.columns.iter().map(|(place, alias)| (&instance.columns[*place], &**alias)).collect();
        let has_old_images = columns.iter().all(|(captured, _)| !captured.column.is_legacy_large());
        let range = (cdc::next_lsn(server, lsn(reading.after))?, lsn(reading.to));
        let images = match (has_old_images, reading.wants_old_images) {
            (false, _) => cdc::Images::KeysOfOld,
            (true, false) => cdc::Images::NewAndDeleted,
            (true, true) => cdc::Images::All,
        };
        let query = cdc::changes_query(instance, range, &columns, images, &Calendar::read(server)?);
        Ok(Changes { query, order: cdc::ORDER, has_old_images })
    }

    fn load_event(
        &self,
        db: &mut SqlServer,
        start: Position,
        load: i64,
        operation: i64,
    ) -> Result<Vec<String>> {
        let time = cdc::time_of(&mut db.server, lsn(start))?.unwrap_or_else(Timestamp::now);
        let time = sql::text(&time.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string());
        Ok(vec![
            lsn(start).to_string(),
            load_seqval(load).to_string(),
            operation.to_string(),
            "NULL".into(),
            time,
        ])
    }

    fn wait(&mut self, _: &mut SqlServer, _: Duration) -> Result<()> {
        super::rest(self.last_read);
        Ok(())
    }

    fn backlog(&mut self, db: &mut SqlServer, position: Position) -> Result<Backlog> {
        let server = &mut db.server;
        let stall = self.watch.look(server)?.stall;
        let kept = jobs::find(server, "cleanup")?.map(|job| SignedDuration::from_mins(job.retention));
        let reached: Option<Timestamp> = cdc::time_of(server, lsn(position))?;
        Ok(Backlog {
            since: cdc::first_time_after(server, lsn(position))?,
            expires: reached.zip(kept).and_then(|(reached, kept)| reached.checked_add(kept).ok()),
            stall,
        })
    }
}
