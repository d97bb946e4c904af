//! Tables in SQL Server. Data and checkpoint commit together, so each change applies once.

mod blame;
mod cells;
mod compare;
mod history;
mod ledger;
mod merge;
mod predecessor;
mod reshape;
mod table;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_db::Result;
use rowtide_model::TableName;
use rowtide_sqlserver::{Server, Url, sql};

use self::ledger::Claim;
use self::merge::Merge;
use self::table::Table;
pub(super) use self::table::place;
use super::readback::{Compare, Readback};
use super::{Action, Checkpoint, Claimant, Inspection, Place, Rejection, Step, Sweep, Target};
use crate::dead_letters::MOST_LETTERS;
use crate::rows::Encoding;
use crate::shape::{Form, Shape};

pub(super) struct SqlServer {
    server: Server,
    claim: Option<Claim>,
    /// Whether this is the source itself.
    is_source: bool,
    tables: HashMap<TableName, Arc<Table>>,
}

impl SqlServer {
    pub fn open(url: &Url) -> Result<SqlServer> {
        Ok(SqlServer { server: Server::connect(url)?, claim: None, is_source: false, tables: HashMap::new() })
    }
}

impl Target for SqlServer {
    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.server = Server::connect(&self.server.url().for_program(&predecessor::program(claimant)))?;
        predecessor::end(&mut self.server, claimant)?;
        // A login that is only to write need not be able to tell.
        self.is_source = self.server.identity().is_ok_and(|id| id == claimant.source_id);
        let (claim, checkpoint) =
            Claim::take(&mut self.server, claimant).map_err(|error| predecessor::explain(error, claimant))?;
        self.claim = Some(claim);
        Ok(checkpoint)
    }

    fn inspect(&mut self, shape: &Arc<Shape>) -> Result<Inspection> {
        let table = Table::resolve(&mut self.server, shape)?;
        if self.is_source && table.name.to_string().eq_ignore_ascii_case(&shape.source.to_string()) {
            return Err(super::onto_itself(shape));
        }
        self.tables.remove(&shape.name);
        Ok(Inspection { encoding: Encoding::Values, has_table: table.exists, has_load: table.has_load })
    }

    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()> {
        let claim = self.claim.as_mut().expect("a target is claimed before its first commit");
        let tables = &mut self.tables;
        let outcome = self.server.transaction(|server| {
            claim.save(server, checkpoint)?;
            Commit { server, sync: &claim.sync, tables }.run(steps)
        });
        match outcome {
            Ok(()) => claim.confirm(checkpoint),
            Err(_) => self.tables.clear(),
        }
        outcome.map_err(|error| blame::explain(&mut self.server, steps, error))
    }

    fn rejections(&mut self, steps: &[Step]) -> Result<Vec<Rejection>> {
        blame::find(&mut self.server, steps, MOST_LETTERS + 1)
    }
}

impl Readback for SqlServer {
    fn peek(&mut self, sync: &str) -> Result<Option<(String, Checkpoint)>> {
        ledger::peek(&mut self.server, sync)
    }

    fn compare(&mut self, shape: &Arc<Shape>) -> Result<Box<dyn Compare + '_>> {
        Ok(Box::new(compare::Comparison::begin(&mut self.server, shape)?))
    }
}

/// The work of one transaction.
struct Commit<'a> {
    server: &'a mut Server,
    sync: &'a str,
    tables: &'a mut HashMap<TableName, Arc<Table>>,
}

impl Commit<'_> {
    fn run(&mut self, steps: &[Step]) -> Result<()> {
        // Merges into what readers see run together, so that foreign keys hold between them.
        let (mut merges, mut published) = (Vec::<Merge>::new(), Vec::new());
        for Step { shape, action } in steps {
            if let Action::Reshape(old) = action {
                reshape::run(self.server, old, shape)?;
                if shape.form == Form::Events {
                    let table = Table::resolve(self.server, shape)?;
                    history::create_view(self.server, &table)?;
                }
                continue;
            }
            let table = self.table(shape)?;
            match action {
                Action::Append(place, rows) => {
                    table.append(self.server, *place, rows)?;
                    if *place == Place::Table {
                        ledger::add(self.server, self.sync, &table, 0)?;
                    }
                }
                Action::Merge(Place::Table, net) => {
                    merges.push(Merge::stage(self.server, &table, Place::Table, net)?)
                }
                Action::Merge(Place::Load, net) => {
                    let merge = Merge::stage(self.server, &table, Place::Load, net)?;
                    merge::run(self.server, &[merge])?;
                }
                Action::BeginLoad(sweep) => {
                    ledger::claim(self.server, self.sync, &table, *sweep)?;
                    table.create_load(self.server)?;
                }
                Action::Publish(sweep) => {
                    if merges.iter().any(|merge| merge.table.name == table.name) {
                        self.merge(&std::mem::take(&mut merges))?;
                    }
                    merges.extend(self.publish(&table, *sweep)?);
                    published.push((table, *sweep));
                }
                Action::Seal | Action::Reshape(_) => {}
            }
        }
        self.merge(&merges)?;
        published.iter().try_for_each(|(table, sweep)| self.end_load(table, *sweep))
    }

    fn merge(&mut self, merges: &[Merge]) -> Result<()> {
        for (merge, growth) in merges.iter().zip(merge::run(self.server, merges)?) {
            ledger::add(self.server, self.sync, &merge.table, growth)?;
        }
        Ok(())
    }

    /// A load becomes the table if there is none. Else only the differences are to be written.
    fn publish(&mut self, table: &Arc<Table>, sweep: Sweep) -> Result<Option<Merge>> {
        if table.is_history() {
            history::publish(self.server, table)?;
        }
        if !table.exists {
            let (load, name) = (sql::text(&table.sql(Place::Load)), sql::text(&table.name.table));
            return self.server.batch(&format!("EXEC sp_rename {load}, {name}")).map(|()| None);
        }
        if table.is_history() {
            return Ok(None);
        }
        let doomed = format!("{} AND {}", table.is_live(), table.is_missing_from(&table.sql(Place::Load)));
        if sweep == Sweep::OwnRows {
            ledger::require_own(self.server, self.sync, table, &doomed)?;
        }
        Ok(Some(Merge::of_load(table, (sweep != Sweep::Nothing).then_some(doomed))))
    }

    fn end_load(&mut self, table: &Table, sweep: Sweep) -> Result<()> {
        if table.is_history() {
            history::create_view(self.server, table)?;
        } else if sweep != Sweep::Nothing || !table.exists {
            // With nothing swept, others' rows stay, and the count goes on as it was.
            ledger::own_all(self.server, self.sync, table)?;
        }
        self.tables.remove(&table.shape.name);
        self.server.batch(&format!("DROP TABLE IF EXISTS {}", table.sql(Place::Load)))
    }

    fn table(&mut self, shape: &Arc<Shape>) -> Result<Arc<Table>> {
        if let Some(table) = self.tables.get(&shape.name).filter(|table| table.shape == *shape) {
            return Ok(table.clone());
        }
        let table = Arc::new(Table::resolve(self.server, shape)?);
        self.tables.insert(shape.name.clone(), table.clone());
        Ok(table)
    }
}
