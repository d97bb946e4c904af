//! Tables in PostgreSQL or SQLite. Data and checkpoint commit together, so each change applies once.

mod blame;
mod compare;
mod history;
mod ledger;
mod loads;
mod merge;
mod reshape;
mod staging;
mod table;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use rowtide_db::state::binding::{self, Standing};
use rowtide_db::{Connection, Engine, Location, Result, quote};
use rowtide_model::TableName;

use self::blame::Finding;
pub(super) use self::loads::drop_loads;
use self::merge::{Care, Merge};
use self::staging::Staging;
use self::table::Table;
pub(crate) use self::table::place;
use super::checkpoints::{self, Claim};
use super::readback::{Compare, Readback};
use super::{Action, Checkpoint, Claimant, Inspection, Place, Rejection, Step, Target};
use crate::dead_letters::MOST_LETTERS;
use crate::rows::Row;
use crate::shape::Shape;

const UNIQUE_VIOLATION: &str = "23505";
const MANY_STEPS: usize = 32;

pub(crate) struct Database {
    db: Connection,
    claim: Option<Claim>,
    /// Whether this is the source itself.
    is_source: bool,
    tables: HashMap<TableName, Arc<Table>>,
    staging: Staging,
}

impl Database {
    pub fn open(location: &Location) -> Result<Database> {
        let mut db = location.connect()?;
        match db.engine() {
            // The tables' own triggers and types expect the role's usual search path.
            Engine::Postgres => {
                let path: String =
                    db.postgres().search_path().iter().map(|name| quote(name) + ", ").collect();
                db.batch(&format!(
                    "SET search_path = pg_catalog, {path} pg_temp; SET row_security = off; SET random_page_cost = 1.1"
                ))?;
            }
            // As in SQLite's own default. Each commit is a state that the source was in.
            Engine::Sqlite => db.batch("PRAGMA foreign_keys = OFF; PRAGMA cache_size = -16000")?,
        }
        Ok(Database {
            db,
            claim: None,
            is_source: false,
            tables: HashMap::new(),
            staging: Staging::default(),
        })
    }

    fn try_commit(&mut self, steps: &[Step], checkpoint: &Checkpoint, care: Care) -> Result<()> {
        let claim = self.claim.as_mut().expect("a target is claimed before its first commit");
        let (tables, staging) = (&mut self.tables, &mut self.staging);
        let prepared = Commit { db: &mut self.db, sync: &claim.sync, tables, staging, care }.prepare(steps);
        let outcome = prepared.and_then(|()| {
            self.db.transaction(|db| {
                claim.save(db, checkpoint)?;
                Commit { db, sync: &claim.sync, tables, staging, care }.run(steps)
            })
        });
        match outcome {
            Ok(()) => claim.confirm(checkpoint),
            Err(_) => (self.tables, self.staging) = Default::default(),
        }
        outcome
    }
}

impl Target for Database {
    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        let db = &mut self.db;
        if !checkpoints::FORMAT.open(db)? {
            checkpoints::FORMAT.install(db).map_err(|error| error.context("the target"))?;
        }
        rowtide_db::state::require_administrator(db).map_err(|error| error.context("in the target"))?;
        self.is_source =
            binding::database_id(db)? == claimant.source_id && binding::standing(db)? == Standing::Original;
        let (claim, checkpoint) = Claim::take(db, claimant)?;
        self.claim = Some(claim);
        Ok(checkpoint)
    }

    fn inspect(&mut self, shape: &Arc<Shape>) -> Result<Inspection> {
        let table = Table::resolve(&mut self.db, shape)?;
        if self.is_source && self.db.engine().same_name(&table.name.to_string(), &shape.source.to_string()) {
            return Err(super::onto_itself(shape));
        }
        self.tables.remove(&shape.name);
        self.staging.forget(&table);
        Ok(Inspection { encoding: table.encoding(), has_table: table.exists, has_load: table.has_load })
    }

    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()> {
        let (mut steps, mut care) = (Cow::Borrowed(steps), Care::Hasty);
        loop {
            let Err(error) = self.try_commit(&steps, checkpoint, care) else { return Ok(()) };
            if let Some(more) = care.more().filter(|_| error.sql_state() == Some(UNIQUE_VIOLATION)) {
                care = more;
            } else if blame::is_refusal(&error)
                && let Ok(Some(fitting)) = blame::without_unfit_keys(&mut self.db, &steps)
            {
                steps = fitting.into();
            } else {
                return Err(blame::explain(&mut self.db, &steps, error));
            }
        }
    }

    fn rejections(&mut self, steps: &[Step]) -> Result<Vec<Rejection>> {
        let rejection =
            |Finding { step, row, error }| Ok(Rejection { step, row: Row::decode(&row.to_bytes()?)?, error });
        blame::find(&mut self.db, steps, MOST_LETTERS + 1)?.into_iter().map(rejection).collect()
    }
}

impl Readback for Database {
    fn peek(&mut self, sync: &str) -> Result<Option<(String, Checkpoint)>> {
        checkpoints::peek(&mut self.db, sync)
    }

    fn compare(&mut self, shape: &Arc<Shape>) -> Result<Box<dyn Compare + '_>> {
        Ok(Box::new(compare::Comparison::begin(&mut self.db, shape)?))
    }
}

/// The work of one transaction.
struct Commit<'a> {
    db: &'a mut Connection,
    sync: &'a str,
    tables: &'a mut HashMap<TableName, Arc<Table>>,
    staging: &'a mut Staging,
    care: Care,
}

impl Commit<'_> {
    /// Making or truncating a temporary table takes three of PostgreSQL's locks, which are limited. So
    /// for many tables that is done before the transaction.
    fn prepare(&mut self, steps: &[Step]) -> Result<()> {
        if self.db.engine() == Engine::Sqlite || steps.len() < MANY_STEPS {
            return Ok(());
        }
        for Step { shape, action } in steps {
            let Action::Merge(_, net) = action else { continue };
            let table = self.table(shape)?;
            if !net.changed.is_empty() || !net.new.is_empty() {
                self.staging.empty(self.db, &table, "rows", &table.all_places())?;
            }
            if !net.deleted.is_empty() {
                self.staging.empty(self.db, &table, "keys", &shape.key)?;
            }
        }
        Ok(())
    }

    fn run(&mut self, steps: &[Step]) -> Result<()> {
        // Merges into what readers see run together, so that foreign keys hold between them.
        let mut merges = Vec::new();
        for Step { shape, action } in steps {
            if let Action::Reshape(old) = action {
                reshape::run(self.db, old, shape)?;
                self.tables.remove(&shape.name);
                continue;
            }
            let table = self.table(shape)?;
            match action {
                Action::Append(place, rows) => {
                    table.insert(self.db, table.sql(*place), rows)?;
                    if *place == Place::Table {
                        ledger::add(self.db, self.sync, &table, 0)?;
                    }
                }
                Action::Merge(place, net) => {
                    let merge = Merge::stage(self.db, self.staging, &table, *place, net, self.care)?;
                    match place {
                        Place::Table => merges.push(merge),
                        Place::Load => merge::run(self.db, &[merge], self.care).map(drop)?,
                    }
                }
                Action::BeginLoad(sweep) => {
                    ledger::claim(self.db, self.sync, &table, *sweep)?;
                    loads::begin(self.db, &table)?;
                    self.forget(&table);
                }
                Action::Seal => loads::seal(self.db, &table)?,
                Action::Publish(sweep) => {
                    if merges.iter().any(|merge| merge.table.name == table.name) {
                        self.merge(&std::mem::take(&mut merges))?;
                    }
                    merges.extend(loads::publish(self.db, self.sync, &table, *sweep)?);
                }
                Action::Reshape(_) => unreachable!("taken above"),
            }
        }
        self.merge(&merges)?;
        for Step { shape, action } in steps {
            if let Action::Publish(sweep) = action {
                let table = self.table(shape)?;
                loads::end(self.db, self.sync, &table, *sweep)?;
                self.forget(&table);
            }
        }
        Ok(())
    }

    fn merge(&mut self, merges: &[Merge]) -> Result<()> {
        for (merge, growth) in merges.iter().zip(merge::run(self.db, merges, self.care)?) {
            ledger::add(self.db, self.sync, &merge.table, growth)?;
        }
        Ok(())
    }

    fn table(&mut self, shape: &Arc<Shape>) -> Result<Arc<Table>> {
        if let Some(table) = self.tables.get(&shape.name).filter(|table| table.shape == *shape) {
            return Ok(table.clone());
        }
        let table = Arc::new(Table::resolve(self.db, shape)?);
        self.staging.forget(&table);
        self.tables.insert(shape.name.clone(), table.clone());
        Ok(table)
    }

    fn forget(&mut self, table: &Table) {
        self.tables.remove(&table.shape.name);
    }
}

/// Quoted names with commas between them, each after `prefix`.
fn list<'a>(prefix: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("{prefix}{}", quote(name))).collect::<Vec<_>>().join(", ")
}
