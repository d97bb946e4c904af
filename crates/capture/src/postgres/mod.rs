//! Capture on PostgreSQL: one publication and one `pgoutput` slot for each database.
//!
//! Logical decoding carries row changes and little else. DDL, truncated rows and new partitions come
//! as *signals* (`sql/watching.sql`), written by triggers where the role may have those, and else by
//! [`probe`], which compares the catalog with what each instance last saw.

mod align;
mod catalog_change;
pub(crate) mod checks;
pub(crate) mod functions;
mod install;
mod pgoutput;
mod probe;
mod reader;
pub(crate) mod readers;
mod shape;
pub(crate) mod slot;

use rowtide_db::catalog::Table;
use rowtide_db::postgres::lock_table;
use rowtide_db::{Connection, Result, params, quote};
use rowtide_model::Lsn;

pub(crate) use self::install::{install, uninstall};
use self::shape::Shape;
use crate::Instance;
use crate::jobs::{self, Turn};
use crate::source::{Log, Source, SourceColumn};
use crate::storage::state;

/// Each waits a tenth of a second for a lock.
const PROBE_TRIES: u32 = 20;

pub(crate) struct Postgres;

impl Source for Postgres {
    fn check_database(&self, db: &mut Connection) -> Result<()> {
        checks::database(db)
    }

    fn check_table(&self, db: &mut Connection, table: &Table) -> Result<Vec<String>> {
        checks::table(db, table)
    }

    fn start_log(&self, db: &mut Connection) -> Result<()> {
        let position = slot::create(db)?;
        state::start_epoch(db, position)?;
        jobs::plant_aggregate(db)?;
        // Writes count from here, even if the job starts much later.
        probe::attach_all(db)
    }

    fn stop_log(&self, db: &mut Connection) -> Result<()> {
        slot::drop(db)?;
        db.batch(
            "SELECT rowtide.unwatch(root, '{}') FROM (SELECT DISTINCT root FROM rowtide.watched) AS left_over;
             DROP PUBLICATION IF EXISTS rowtide",
        )
    }

    fn lock(&self, db: &mut Connection, table: &Table) -> Result<Vec<SourceColumn>> {
        // Taking the weaker lock first could deadlock on the way up.
        let is_watched = Shape::read(db, table.id)?.is_some_and(|shape| shape.is_watched);
        lock_table(db, &table.name, if is_watched { "SHARE ROW EXCLUSIVE" } else { "ACCESS EXCLUSIVE" })?;
        Shape::read(db, table.id)?.map_or(Ok(Vec::new()), |shape| shape.source_columns(db))
    }

    fn attach(&self, db: &mut Connection, table: &Table, instance: &mut Instance) -> Result<Lsn> {
        if let Some(role) = &instance.role
            && db.query_one("SELECT NOT EXISTS (SELECT FROM pg_roles WHERE rolname = $1)", params![role])?
        {
            db.batch(&format!("CREATE ROLE {}", quote(role))).map_err(|error| {
                error.context(format!("cannot create the role {role}")).fix("have an administrator create it")
            })?;
        }
        // This also tells the table's other instances of whatever had to be mended.
        db.execute("SELECT rowtide.announce($1, NULL, 0)", params![table.id])?;
        instance.set_shape(&Shape::read(db, table.id)?);
        signal_mark(db, true)
    }

    fn log_existing_rows(&self, db: &mut Connection, instance: &Instance) -> Result<()> {
        let each_leaf = "SELECT rowtide.signal_rows($1, relation, true) FROM rowtide.tree($1) WHERE is_leaf";
        db.execute(each_leaf, params![instance.source_id]).map(drop)
    }

    fn detach(&self, db: &mut Connection, instance: &Instance) -> Result<()> {
        let Some(id) = instance.source_id else { return Ok(()) };
        if db.query_one(
            "SELECT EXISTS (SELECT FROM rowtide.instances WHERE source_id = $1::oid)",
            params![id],
        )? {
            return Ok(());
        }
        if let Some(shape) = Shape::read(db, id)? {
            lock_table(db, &shape.table_name(), "ACCESS EXCLUSIVE")?;
        }
        db.execute("SELECT rowtide.unwatch($1, '{}')", params![id]).map(drop)
    }

    fn fault(&self, db: &mut Connection, instance: &Instance) -> Result<Option<String>> {
        Ok(match instance.source_id.map(|id| Shape::read(db, id)).transpose()?.flatten() {
            None => Some("the table was dropped".into()),
            Some(Shape { problem: problem @ Some(_), .. }) => problem,
            Some(Shape { membership: None, .. }) => Some("it has left the publication rowtide".into()),
            Some(Shape { is_watched: false, .. }) => {
                Some("its replica identity is not FULL, or the trigger rowtide_truncate is off".into())
            }
            Some(_) => None,
        })
    }

    fn backlog(&self, db: &mut Connection) -> Result<Option<i64>> {
        let read = state::load(db)?.position.position() as i64;
        let end = "SELECT (pg_current_wal_flush_lsn() - '0/0')::int8 WHERE NOT pg_is_in_recovery()";
        Ok(db.query_opt::<i64>(end, &[])?.map(|end| (end - read).max(0)))
    }

    fn request_scan(&self, db: &mut Connection) -> Result<Lsn> {
        // The holder's own probe may be a second away.
        let known = state::load(db)?.catalog;
        // Or it may be under way, and hold the lock that this one needs. Its findings must precede the mark.
        for _ in 0..PROBE_TRIES {
            if probe::run(db, &known)?.settled.is_some() {
                break;
            }
        }
        signal_mark(db, false)
    }

    fn open_log(&self, turn: &mut Turn) -> Result<Box<dyn Log>> {
        Ok(Box::new(reader::Reader::open(turn)?))
    }
}

/// Writes a mark into the log. Its transaction commits at or after the returned LSN.
fn signal_mark(db: &mut Connection, advance: bool) -> Result<Lsn> {
    let mark = "SELECT rowtide.signal(jsonb_build_object('kind', 'mark', 'advance', $1::boolean))";
    let position: i64 = db.query_one(mark, params![advance])?;
    Ok(Lsn::new(state::load(db)?.position.epoch(), position as u64))
}
