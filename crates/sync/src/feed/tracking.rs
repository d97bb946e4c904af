//! Change Tracking as a feed: changed keys, joined with the rows as they are in the same snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, Stop, Value, params};
use rowtide_model::TableName;
use rowtide_tracking::{self as tracking, Reader, TrackedTable, sql};

use super::{Backlog, Changes, Feed, Outlook, Position, Reading, Source, Window};
use crate::definition::FeedKind;

/// Writers send no wake-up, so PostgreSQL is polled: often after a change, and less when idle.
const POLL: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

#[derive(Default)]
pub(super) struct Tracking {
    reader: Reader,
    last_read: Option<Instant>,
}

/// A position of another feed lies before everything.
pub(super) fn version(position: Position) -> i64 {
    match position {
        Position::Version(version) => version,
        Position::Lsn(_) => -1,
    }
}

fn current(version: Option<i64>) -> Result<Position> {
    let off = || Error::invalid("no table of this database is tracked").fix("add --enable tracking");
    version.map(Position::Version).ok_or_else(off)
}

fn source(db: &mut Connection, table: TrackedTable) -> Result<Source> {
    let mut source = Source::unfed(&table.source, FeedKind::Tracking);
    if db.engine() == Engine::Postgres {
        source.origin = Some(super::postgres_origin(db, source.table_id)?);
        // A rewrite gives a new file, but so does VACUUM FULL, which changes no column.
        let (file, columns, filled): (u32, String, String) = db.query_one(
            "SELECT relfilenode, string_agg(a.xmin::text, ' ' ORDER BY attnum),
                    string_agg(CASE WHEN atthasmissing OR relkind = 'p' AND atthasdef THEN '1' ELSE '0' END, '' ORDER BY attnum)
             FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid AND attnum > 0 WHERE c.oid = $1 GROUP BY 1",
            params![source.table_id],
        )?;
        source.rewrite_marks = [if file == 0 { columns.clone() } else { file.to_string() }, columns];
        for column in &mut source.columns {
            column.may_hide_values = filled.as_bytes().get(column.id as usize - 1) != Some(&b'0');
        }
    } else {
        // With no ids, a rename cannot be told from a new column, nor two columns that swap names.
        let names = source.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join("\0");
        source.rewrite_marks = [names.clone(), names];
        for (column, serial) in source.columns.iter_mut().zip(tracking::column_serials(db, &table)?) {
            column.serial = serial;
        }
    }
    Ok(Source { id: table.id, lineage: format!("tracking {}", table.id), detail: Arc::new(table), ..source })
}

impl Feed for Tracking {
    fn enable(&self, db: &mut Connection, tables: &[String], exclude: &[String]) -> Result<()> {
        tracking::track_all(db, tables, exclude, None).map(drop)
    }

    fn stamp(&self, db: &mut Connection) -> Result<Vec<Vec<Value>>> {
        let query = db.engine().pick(
            "SELECT id, min_valid_version, is_retired, c.oid, relfilenode,
                    (SELECT string_agg(xmin::text, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid)
             FROM rowtide.tracked_tables
             LEFT JOIN pg_class c ON c.oid = to_regclass(format('%I.%I', schema_name, table_name)) ORDER BY id",
            "SELECT id, min_valid_version, is_retired, (SELECT schema_version FROM pragma_schema_version)
             FROM rowtide.tracked_tables ORDER BY id",
        );
        db.query(query, &[])
    }

    fn sources(
        &self,
        db: &mut Connection,
        wanted: &dyn Fn(&TableName) -> bool,
        _: &dyn Fn(&TableName) -> Option<(i32, Position)>,
    ) -> Result<Vec<Source>> {
        let tables = tracking::tables(db)?.into_iter().filter(|table| wanted(&table.name));
        tables.map(|table| source(db, table)).collect()
    }

    fn outlook(&self, db: &mut Connection, source: &Source, from: Position, _: Position) -> Result<Outlook> {
        match db.snapshot(|db| tracking::check(db, source.detail(), version(from))) {
            Ok(()) => Ok(Outlook::Clear { horizon: None }),
            Err(error) if matches!(error.kind(), ErrorKind::Gap | ErrorKind::OutOfRange) => {
                Ok(Outlook::Gap(error.cause().into()))
            }
            Err(error) => Err(error),
        }
    }

    fn starts(&mut self, db: &mut Connection, sources: &[(&Source, bool)]) -> Result<Vec<Position>> {
        tracking::refresh(db)?;
        self.reader.snapshot(db, |db, version| {
            sources.iter().try_for_each(|(source, _)| tracking::check(db, source.detail(), version))?;
            Ok(vec![Position::Version(version); sources.len()])
        })
    }

    fn present(&mut self, db: &mut Connection, _: &Stop) -> Result<Option<Position>> {
        tracking::refresh(db)?;
        self.mark(db).map(Some)
    }

    fn mark(&mut self, db: &mut Connection) -> Result<Position> {
        self.head(db)
    }

    fn past(&mut self, _: &mut Connection, mark: Position, _: &Stop) -> Result<Option<Position>> {
        Ok(Some(mark))
    }

    fn head(&self, db: &mut Connection) -> Result<Position> {
        current(tracking::current_version(db)?)
    }

    fn pin(&mut self, db: &mut Connection, sources: &[&Source]) -> Result<Position> {
        let engine = db.engine();
        super::lock_before_snapshot(db, sources.iter().map(|source| engine.table(&source.name)))?;
        self.last_read = Some(Instant::now());
        current(self.reader.pin(db)?)
    }

    fn window(
        &self,
        db: &mut Connection,
        lanes: &[(&Source, Position)],
        limit: Position,
        _: usize,
    ) -> Result<Window> {
        let tables: Vec<_> = lanes.iter().map(|(source, from)| (source.detail(), version(*from))).collect();
        let answers = lanes.iter().zip(tracking::may_have_changed(db, &tables)?);
        Ok(Window { to: limit, has_changes: answers.map(|((_, from), may)| may && *from != limit).collect() })
    }

    fn changes(&self, db: &mut Connection, source: &Source, reading: &Reading) -> Result<Changes> {
        let (engine, since) = (db.engine(), version(reading.after));
        if engine == Engine::Sqlite {
            tracking::check(db, source.detail(), since)?;
        }
        let selected: Vec<_> =
            reading.columns.iter().map(|(place, _)| source.columns[*place].in_table(engine)).collect();
        let changed = sql::changed_rows(db, source.detail(), Some(since), &selected)?;
        let numbered = |letter: char, count: usize| (0..count).map(move |number| format!("{letter}{number}"));
        let names = sql::CHANGE_COLUMNS.map(String::from).into_iter();
        let names: Vec<_> =
            names.chain(numbered('k', source.key.len())).chain(numbered('v', selected.len())).collect();
        // A deleted row has only its key.
        let column = |(number, (place, alias)): (usize, &(usize, String))| match source
            .key
            .iter()
            .position(|key| key == place)
        {
            Some(part) => format!("k{part} AS {alias}"),
            None => format!("v{number} AS {alias}"),
        };
        let query = format!(
            r#"WITH rowtide_changed ({}) AS ({changed})
               SELECT sys_change_version AS "__$version",
                      CASE sys_change_operation WHEN 'D' THEN 1 WHEN 'I' THEN 2 ELSE 4 END AS "__$operation", {}
               FROM rowtide_changed"#,
            names.join(", "),
            reading.columns.iter().enumerate().map(column).collect::<Vec<_>>().join(", "),
        );
        Ok(Changes { query, order: "", has_old_images: false })
    }

    fn load_event(&self, _: &mut Connection, _: Position, _: i64, operation: i64) -> Result<Vec<String>> {
        Ok(vec!["CAST(NULL AS bigint)".into(), operation.to_string()])
    }

    fn wait(&mut self, db: &mut Connection, timeout: Duration) -> Result<()> {
        if db.engine() == Engine::Sqlite {
            return db.wait("", timeout);
        }
        let idle = self.last_read.map_or(Duration::MAX, |time| time.elapsed());
        std::thread::sleep((idle / 10).clamp(POLL[0], POLL[1]).min(timeout));
        Ok(())
    }

    fn backlog(&mut self, db: &mut Connection, position: Position) -> Result<Backlog> {
        let Some(settings) = tracking::settings(db)? else {
            return Ok(Backlog { stall: Some("no table is tracked".into()), ..Backlog::default() });
        };
        let (now, kept) = (db.now()?, settings.lifetimes().1);
        let left = tracking::time_left(db, version(position))?;
        let since = left.and_then(|left| now.checked_sub(kept - left).ok());
        Ok(Backlog { since, expires: now.checked_add(left.unwrap_or(kept)).ok(), stall: None })
    }
}
