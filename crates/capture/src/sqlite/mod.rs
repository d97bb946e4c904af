//! Capture on SQLite, which has no logical log: plain-SQL triggers keep one in the file.
//!
//! So every program's writes are captured, also while rowtide is not running. Triggers cannot see
//! where a transaction ends, though. Commits share an LSN unless a scan falls between them, or the
//! writer calls [`mark_commit`]; none is ever split.

mod census;
mod chain;
mod image;
mod log;
mod mask_union;
mod mover;
mod reader;
mod replaced;
mod triggers;
mod upkeep;
mod writer;

use rowtide_db::catalog::Table;
use rowtide_db::sqlite::triggers::TriggerPlan;
use rowtide_db::{Connection, Result};
use rowtide_model::{ColumnType, Lsn};

pub(crate) use self::log::{install, uninstall};
pub(crate) use self::mask_union::register_mask_union;
pub use self::upkeep::{Alteration, alter_table};
use crate::jobs::Turn;
use crate::source::{Log, Source, SourceColumn};
use crate::storage::state;
use crate::{Instance, configure};

/// Gives the open transaction an LSN of its own. Call it just before the commit, in a file where
/// capture [is installed](crate::is_installed).
pub fn mark_commit(db: &mut Connection) -> Result<()> {
    log::mark_if_written(db)
}

pub(crate) struct Sqlite;

impl Source for Sqlite {
    fn check_database(&self, db: &mut Connection) -> Result<()> {
        rowtide_db::state::require_administrator(db)
    }

    fn check_table(&self, db: &mut Connection, table: &Table) -> Result<Vec<String>> {
        TriggerPlan::new(db, table)?;
        let notice = format!(
            "Incremental blob writes (sqlite3_blob_write) to {} now fail, since no trigger sees them.",
            table.name
        );
        Ok(table
            .columns
            .iter()
            .any(|column| column.kind == ColumnType::Bytes)
            .then_some(notice)
            .into_iter()
            .collect())
    }

    fn start_log(&self, db: &mut Connection) -> Result<()> {
        log::install(db)?;
        let position = state::load(db)?.position;
        let start = log::rebase(db, position)?;
        state::start_epoch(db, start.position())?;
        upkeep::mend(db)?.iter().for_each(|failure| tracing::warn!("{failure}"));
        Ok(())
    }

    fn stop_log(&self, db: &mut Connection) -> Result<()> {
        log::install(db)
    }

    fn lock(&self, _: &mut Connection, table: &Table) -> Result<Vec<SourceColumn>> {
        Ok(table.columns.iter().map(SourceColumn::from).collect())
    }

    fn attach(&self, db: &mut Connection, table: &Table, instance: &mut Instance) -> Result<Lsn> {
        triggers::create(db, table, instance)?;
        log::note_start(db, instance, None)?;
        Ok(log::mark(db)?.increment())
    }

    fn log_existing_rows(&self, db: &mut Connection, instance: &Instance) -> Result<()> {
        triggers::log_existing_rows(db, instance)
    }

    fn detach(&self, db: &mut Connection, instance: &Instance) -> Result<()> {
        triggers::drop(db, instance)
    }

    fn fault(&self, db: &mut Connection, instance: &Instance) -> Result<Option<String>> {
        upkeep::fault(db, instance)
    }

    fn backlog(&self, db: &mut Connection) -> Result<Option<i64>> {
        if log::was_dropped(db)? {
            return Ok(None);
        }
        let span = log::Span::load(db)?;
        Ok(Some(span.end - span.read))
    }

    fn request_scan(&self, db: &mut Connection) -> Result<Lsn> {
        if !upkeep::is_current(db)? {
            return db.transaction(log::mark);
        }
        let span = log::Span::load(db)?;
        Ok(span.lsn(span.end))
    }

    fn open_log(&self, turn: &mut Turn) -> Result<Box<dyn Log>> {
        if log::was_dropped(turn.db)? {
            configure::restart_log(turn.db, "the table rowtide_log was dropped")?;
            return Err(state::interrupted());
        }
        Ok(Box::new(reader::Reader::open(turn)?))
    }
}
