//! Change Data Capture as a feed.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rowtide_capture::jobs::{self, CatchUp, JobKind};
use rowtide_capture::read::{self, AllFilter, sql};
use rowtide_capture::{self as capture, CaptureState, CapturedColumn, EnableOptions, Instance};
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, Stop, Value, params, quote};
use rowtide_model::{Lsn, TableName};

use super::{Backlog, Changes, Feed, Outlook, Position, Reading, Source, SourceColumn, Window};
use crate::target::Sweep;

/// SQLite joins at most 500 queries into one.
const TABLES_IN_ONE_QUERY: usize = 250;

const AS_WRITTEN: &str = r#"ORDER BY r."__$start_lsn", r."__$seqval", r."__$operation""#;
const DELETES_FIRST: &str = r#"ORDER BY r."__$start_lsn", r."__$operation", r."__$seqval""#;

pub(super) struct Capture;

struct Detail {
    instance: Instance,
    /// The last LSN to read from this instance, if a newer one is to take over.
    handover: Option<Lsn>,
}

/// A position of another feed lies before everything.
pub(super) fn lsn(position: Position) -> Lsn {
    match position {
        Position::Lsn(lsn) => lsn,
        Position::Version(_) => Lsn::ZERO,
    }
}

/// It puts a load after every change of its LSN, and after earlier loads.
pub(super) fn load_seqval(load: i64) -> Lsn {
    Lsn::new(u16::MAX, load as u64)
}

fn instance(source: &Source) -> &Instance {
    &source.detail::<Detail>().instance
}

fn fed_columns(instance: &Instance) -> impl Iterator<Item = (&CapturedColumn, &str)> {
    instance.columns.iter().filter_map(|column| Some((column, column.fed_by()?)))
}

/// Which of a table's instances to read. Both hold the same changes once the newer one has begun,
/// so that is where it takes over, unless it lacks a column.
fn choose(instances: &[Instance], held: Option<(i32, Position)>) -> Detail {
    let rank = |instance: &&Instance| (instance.is_attached, fed_columns(instance).count(), instance.id);
    let current = held.and_then(|(id, _)| instances.iter().find(|instance| instance.id == id));
    let (Some(current), Some((_, position))) = (current, held) else {
        let best = instances.iter().max_by_key(rank).expect("a table is listed for its instances");
        return Detail { instance: best.clone(), handover: None };
    };
    let is_heir = |other: &&Instance| {
        let has = |name: &str| fed_columns(other).any(|(_, own)| own == name);
        other.id > current.id && other.is_attached && fed_columns(current).all(|(_, name)| has(name))
    };
    match instances.iter().filter(is_heir).max_by_key(rank) {
        Some(heir) if lsn(position).increment() >= heir.start_lsn => {
            Detail { instance: heir.clone(), handover: None }
        }
        heir => Detail { instance: current.clone(), handover: heir.map(|heir| heir.start_lsn.decrement()) },
    }
}

fn source(db: &mut Connection, detail: Detail) -> Result<Source> {
    let (engine, instance) = (db.engine(), &detail.instance);
    let table_id = instance.source_id.unwrap_or(0);
    let column = |(column, name): (&CapturedColumn, &str)| SourceColumn {
        id: engine.pick(column.source_id, column.ordinal),
        name: name.into(),
        declared_type: column.declared_type.clone(),
        // After some changes of type, only text holds the old values too.
        type_name: if column.storage_type == "text" { "text".into() } else { column.portable_type.clone() },
        may_hide_values: false,
        serial: None,
        collation: None,
        native: None,
    };
    let place =
        |key: &&CapturedColumn| fed_columns(instance).position(|(column, _)| column.ordinal == key.ordinal);
    Ok(Source {
        id: instance.id,
        name: instance.source.clone(),
        table_id,
        lineage: format!("cdc {table_id}"),
        origin: Some(match engine {
            Engine::Postgres => super::postgres_origin(db, table_id)?,
            Engine::Sqlite => instance.id.to_string(),
        }),
        columns: fed_columns(instance).map(column).collect(),
        key: instance.key().iter().map(place).collect::<Option<_>>().unwrap_or_default(),
        key_is_deferrable: instance.key_is_deferrable,
        rewrite_marks: Default::default(),
        began_with_rows: None,
        detail: Arc::new(detail),
    })
}

/// Fails while a commit is in the log, but no snapshot sees it yet.
fn require_visible_commits(db: &mut Connection) -> Result<()> {
    // With no standby to wait for, a commit is hidden only for an instant.
    let is_hidden = "SELECT EXISTS (
        SELECT FROM (SELECT tran_id FROM rowtide.transactions ORDER BY start_lsn DESC
                     LIMIT CASE current_setting('synchronous_standby_names') WHEN '' THEN 10000 END) AS recent
        WHERE tran_id IN (SELECT decode(lpad(to_hex(transactionid::text::bigint), 8, '0'), 'hex')
                          FROM pg_locks WHERE locktype = 'transactionid' AND granted) OFFSET 0)";
    if db.engine() == Engine::Postgres && db.query_one(is_hidden, &[])? {
        return Err(Error::new(
            ErrorKind::Busy,
            "a captured commit is still waiting for a synchronous standby",
        )
        .fix("check the standbys in synchronous_standby_names"));
    }
    Ok(())
}

/// Whether the source has ever been at this LSN. A backup that is restored in place has not.
fn is_in_log(db: &mut Connection, position: Lsn) -> Result<bool> {
    db.query_one(
        "SELECT EXISTS (SELECT 1 FROM rowtide.transactions WHERE start_lsn = $1)
             OR EXISTS (SELECT 1 FROM rowtide.instances WHERE start_lsn IN ($1, $2))
             OR EXISTS (SELECT 1 FROM rowtide.gaps WHERE $1 IN (after_lsn, until_lsn))
             OR EXISTS (SELECT 1 FROM rowtide.ddl WHERE lsn = $1)",
        params![position, position.increment()],
    )
}

impl Feed for Capture {
    fn enable(&self, db: &mut Connection, tables: &[String], exclude: &[String]) -> Result<()> {
        let enabled =
            capture::enable(db, tables, &EnableOptions { exclude: exclude.into(), ..Default::default() })?;
        enabled.notices.iter().for_each(|notice| tracing::info!("{notice}"));
        Ok(())
    }

    fn stamp(&self, db: &mut Connection) -> Result<Vec<Vec<Value>>> {
        db.query(
            "SELECT id, start_lsn, is_attached, source_schema, source_table, (SELECT count(*) FROM rowtide.ddl),
                    (SELECT count(*) + count(until_lsn) FROM rowtide.gaps)
             FROM rowtide.instances ORDER BY id",
            &[],
        )
    }

    fn sources(
        &self,
        db: &mut Connection,
        wanted: &dyn Fn(&TableName) -> bool,
        held: &dyn Fn(&TableName) -> Option<(i32, Position)>,
    ) -> Result<Vec<Source>> {
        let mut instances = capture::instances(db)?;
        instances.retain(|instance| wanted(&instance.source));
        instances.sort_by(|a, b| a.source.cmp(&b.source));
        let tables = instances.chunk_by(|a, b| a.source == b.source);
        tables.map(|instances| source(db, choose(instances, held(&instances[0].source)))).collect()
    }

    fn outlook(
        &self,
        db: &mut Connection,
        source: &Source,
        from: Position,
        filled: Position,
    ) -> Result<Outlook> {
        let Detail { instance, handover } = source.detail();
        let (from, head) = (lsn(from), read::max_lsn(db)?);
        let mut gaps = capture::gaps_of(db, source.id)?;
        gaps.retain(|gap| gap.until_lsn.is_none_or(|until| from < until));
        let reached = gaps.first().filter(|gap| from >= gap.after_lsn.min(head));
        if let Some(open) = gaps.iter().find(|gap| gap.until_lsn.is_none())
            && (reached.is_some() || from.increment() < instance.start_lsn)
        {
            return Ok(Outlook::Missing(open.cause.clone()));
        }
        if let Some(gap) = reached {
            return Ok(Outlook::Gap(gap.cause.clone()));
        }
        if from.increment() < instance.start_lsn {
            let start = instance.start_lsn;
            return Ok(Outlook::Gap(format!(
                "its checkpoint {from} is older than its first kept change, {start}"
            )));
        }
        if !is_in_log(db, from)? {
            return Ok(Outlook::Gap(format!(
                "the source has no transaction {from}, so it must have been restored"
            )));
        }
        let rewrites = capture::rewrites_after(db, source.id, lsn(filled))?;
        if rewrites.first().is_some_and(|ddl| ddl.lsn.min(head) <= from && lsn(filled) < from) {
            // A new type can mean new keys.
            let may_move_keys = rewrites.iter().any(|ddl| ddl.changes_type);
            return Ok(Outlook::Refill(if may_move_keys { Sweep::OwnRows } else { Sweep::Nothing }));
        }
        let events = [gaps.first().map(|gap| gap.after_lsn), rewrites.first().map(|ddl| ddl.lsn), *handover];
        Ok(Outlook::Clear {
            horizon: events.into_iter().flatten().filter(|at| *at > from).min().map(Position::Lsn),
        })
    }

    fn starts(&mut self, db: &mut Connection, sources: &[(&Source, bool)]) -> Result<Vec<Position>> {
        let (newest, mut starts) = (read::max_lsn(db)?, Vec::new());
        for (source, is_earliest) in sources {
            let mut bounds = vec![read::min_lsn(db, instance(source))?.decrement()];
            bounds.extend(capture::gaps_of(db, source.id)?.iter().filter_map(|gap| gap.until_lsn));
            bounds.extend((!is_earliest).then_some(newest));
            starts.push(Position::Lsn(bounds.into_iter().max().unwrap_or_default()));
        }
        require_visible_commits(db).map(|()| starts)
    }

    fn present(&mut self, db: &mut Connection, stop: &Stop) -> Result<Option<Position>> {
        (jobs::catch_up(db, stop)? == CatchUp::Current).then(|| self.head(db)).transpose()
    }

    fn mark(&mut self, db: &mut Connection) -> Result<Position> {
        jobs::log_end(db).map(Position::Lsn)
    }

    fn past(&mut self, db: &mut Connection, mark: Position, stop: &Stop) -> Result<Option<Position>> {
        match jobs::has_scanned(db, lsn(mark))? {
            true => self.head(db).map(Some),
            false => self.present(db, stop),
        }
    }

    fn head(&self, db: &mut Connection) -> Result<Position> {
        let newest = "SELECT start_lsn FROM rowtide.transactions ORDER BY start_lsn DESC LIMIT 1";
        Ok(Position::Lsn(db.query_opt(newest, &[])?.unwrap_or_default()))
    }

    fn pin(&mut self, db: &mut Connection, sources: &[&Source]) -> Result<Position> {
        let engine = db.engine();
        super::lock_before_snapshot(db, sources.iter().map(|source| instance(source).change_table(engine)))?;
        self.head(db)
    }

    fn window(
        &self,
        db: &mut Connection,
        lanes: &[(&Source, Position)],
        limit: Position,
        rows: usize,
    ) -> Result<Window> {
        let engine = db.engine();
        let probe = |(source, from): &(&Source, Position)| {
            let (table, from) = (instance(source).change_table(engine), engine.bytes(lsn(*from).as_bytes()));
            let first = format!(
                r#"SELECT "__$start_lsn" FROM {table} WHERE "__$start_lsn" > {from} ORDER BY 1 LIMIT 1"#
            );
            format!("SELECT ({first}), ({first} OFFSET {rows})")
        };
        let mut edges = Vec::new();
        for lanes in lanes.chunks(TABLES_IN_ONE_QUERY) {
            edges.extend(db.query::<(Option<Lsn>, Option<Lsn>)>(
                &lanes.iter().map(probe).collect::<Vec<_>>().join(" UNION ALL "),
                &[],
            )?);
        }
        Ok(Window::of_edges(&edges.into_iter().map(Into::into).collect::<Vec<_>>(), lsn(limit)))
    }

    fn changes(&self, db: &mut Connection, source: &Source, reading: &Reading) -> Result<Changes> {
        let (engine, instance) = (db.engine(), instance(source));
        let (from, to) = (lsn(reading.after).increment(), lsn(reading.to));
        read::check_range(db, instance, from, to)?;
        let bounds = sql::Bounds::of(engine, from, to);
        let stored: Vec<_> = fed_columns(instance).map(|(column, _)| quote(&column.name)).collect();
        let column = |(place, alias): &(usize, String)| match &source.columns[*place].collation {
            Some(collation) => format!("c.{} COLLATE {collation} AS {alias}", stored[*place]),
            None => format!("c.{} AS {alias}", stored[*place]),
        };
        let columns = reading.columns.iter().map(column).collect::<Vec<_>>().join(", ");
        // Going by key would lose one of two rows that share a key for a moment.
        let (all, order) = if reading.is_applied_by_key && instance.key_is_deferrable {
            (sql::settled_changes(engine, instance, &bounds), DELETES_FIRST)
        } else {
            let filter = if reading.wants_old_images { AllFilter::AllUpdateOld } else { AllFilter::All };
            (sql::all_changes(engine, instance, &bounds, &engine.text(filter.name())), AS_WRITTEN)
        };
        let transactions = engine.own_object("rowtide", "transactions");
        let query = format!(
            r#"SELECT "__$start_lsn", "__$seqval", "__$operation", "__$update_mask",
                      (SELECT t.end_time FROM {transactions} t WHERE t.start_lsn = c."__$start_lsn") AS "__$commit_time",
                      {columns} FROM ({all}) c"#
        );
        Ok(Changes { query, order, has_old_images: true })
    }

    fn load_event(
        &self,
        db: &mut Connection,
        start: Position,
        load: i64,
        operation: i64,
    ) -> Result<Vec<String>> {
        let (engine, start) = (db.engine(), lsn(start));
        let time: Option<Timestamp> = db.query_one(
            "SELECT coalesce(
                 (SELECT end_time FROM rowtide.transactions WHERE start_lsn <= $1 ORDER BY start_lsn DESC LIMIT 1),
                 (SELECT end_time FROM rowtide.transactions ORDER BY start_lsn LIMIT 1))",
            params![start],
        )?;
        let time = engine.text(&time.unwrap_or_default().strftime("%Y-%m-%d %H:%M:%S%.6f").to_string());
        Ok(vec![
            engine.bytes(start.as_bytes()),
            engine.bytes(load_seqval(load).as_bytes()),
            operation.to_string(),
            engine.pick("NULL::bytea", "NULL").into(),
            engine.pick(format!("{time}::timestamptz"), time),
        ])
    }

    fn wait(&mut self, db: &mut Connection, timeout: Duration) -> Result<()> {
        db.wait(capture::SCANNED, timeout)
    }

    fn backlog(&mut self, db: &mut Connection, position: Position) -> Result<Backlog> {
        let Some(status) = capture::status(db)? else {
            return Ok(Backlog { stall: Some("no table is captured".into()), ..Backlog::default() });
        };
        let since: Option<Timestamp> = db.query_opt(
            "SELECT end_time FROM rowtide.transactions WHERE start_lsn > $1 AND tran_id <> $2 ORDER BY start_lsn LIMIT 1",
            params![lsn(position), &[0u8][..]],
        )?;
        let cleanup = jobs::job(db, JobKind::Cleanup)?;
        let kept = SignedDuration::from_mins(cleanup.retention.max(cleanup.consumer_limit));
        let is_flowing = matches!(status.state, CaptureState::Running | CaptureState::Waiting);
        Ok(Backlog {
            since,
            expires: since.unwrap_or(db.now()?).checked_add(kept).ok(),
            stall: (!is_flowing).then(|| format!("capture is {:?}", status.state).to_lowercase()),
        })
    }
}
