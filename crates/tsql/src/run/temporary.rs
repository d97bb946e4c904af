//! `#tables` and table variables, which are temporary tables of the engine's.

use std::sync::Arc;

use rowtide_db::quote;
use rowtide_model::TableName;
use rowtide_model::tsql::Command;

use super::global_names::{Claim, is_global};
use crate::Session;
use crate::backend::{Intent, Native};
use crate::catalog::definition::TableDefinition;
use crate::catalog::{Entry, Table};
use crate::error::{Error, Result};
use crate::extension::Rows;
use crate::print;
use crate::syntax::{ObjectKind, same_name};
use crate::tree::{Expr, From, Query, Relation, Select};

#[derive(Default)]
pub struct Temporaries {
    all: Vec<Temporary>,
    pub(super) next_id: i32,
}

struct Temporary {
    table: Arc<Table>,
    /// How many frames there were when it was made. It ends with the last of them.
    depth: usize,
    /// In a transaction, how many savepoints there were when it was made, and when it was dropped.
    made: Option<usize>,
    dropped: Option<usize>,
    last_identity: Option<i64>,
    claim: Option<Claim>,
}

impl Temporaries {
    pub(super) fn settle(&mut self) {
        self.all.retain(|temporary| temporary.dropped.is_none());
        self.all.iter_mut().for_each(|temporary| temporary.made = None);
    }

    /// Follows a rollback to a savepoint, or of everything.
    pub(super) fn undo(&mut self, savepoint: Option<usize>) {
        let is_undone = |event: Option<usize>| {
            event.is_some_and(|savepoints| savepoint.is_none_or(|index| savepoints > index))
        };
        self.all.retain(|temporary| !is_undone(temporary.made));
        self.all
            .iter_mut()
            .filter(|temporary| is_undone(temporary.dropped))
            .for_each(|temporary| temporary.dropped = None);
    }

    pub(super) fn has_any_in(&self, database: &str) -> bool {
        self.all.iter().any(|temporary| *temporary.table.database == *database)
    }

    /// The `#tables` and table variables that exist.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.all.iter().filter(|temporary| temporary.dropped.is_none()).map(|temporary| &temporary.table)
    }

    fn find(&mut self, id: i32) -> Option<&mut Temporary> {
        self.all.iter_mut().rfind(|temporary| temporary.table.entry.id == id && temporary.dropped.is_none())
    }

    pub(crate) fn last_identity(&mut self, table: &Table) -> Option<&mut Option<i64>> {
        self.find(table.entry.id).map(|temporary| &mut temporary.last_identity)
    }
}

impl Session {
    /// A procedure sees its callers' `#tables`, but not their variables.
    fn find_temporary(&self, name: &str) -> Option<&Temporary> {
        let is_in_reach =
            |temporary: &Temporary| !temporary.table.is_variable() || temporary.depth == self.frames.len();
        let mut live = self.temporaries.all.iter().filter(|temporary| temporary.dropped.is_none());
        live.rfind(|temporary| same_name(&temporary.table.entry.name, name) && is_in_reach(temporary))
    }

    pub(super) fn is_visible(&self, table: &Arc<Table>) -> bool {
        self.find_temporary(&table.entry.name).is_some_and(|temporary| Arc::ptr_eq(&temporary.table, table))
    }

    /// A table variable is made when it is first used.
    pub(crate) fn temporary(&mut self, name: &str) -> Result<Option<Arc<Table>>> {
        if let Some(temporary) = self.find_temporary(name) {
            return Ok(Some(temporary.table.clone()));
        }
        if is_global(name) {
            return self.server.global_names().refuse_foreign(name, self.id).map(|()| None);
        }
        let program = self.frames.last().map(|frame| frame.program.clone()).unwrap_or_default();
        let declared = program.tables.iter().find(|(own, _)| same_name(own, name));
        declared.map(|(name, definition)| self.create_temporary(name, definition)).transpose()
    }

    pub(crate) fn create_temporary(
        &mut self,
        name: &str,
        definition: &TableDefinition,
    ) -> Result<Arc<Table>> {
        let depth = if is_global(name) { 1 } else { self.frames.len() };
        if self.find_temporary(name).is_some_and(|temporary| temporary.depth == depth) {
            return Err(Error::name_taken(name));
        }
        let claim = is_global(name).then(|| self.server.global_names().claim(name, self.id)).transpose()?;
        self.temporaries.next_id += 1;
        let id = self.temporaries.next_id;
        let native = TableName::new(self.engine().pick("pg_temp", "temp"), format!("#{id}"));
        let sql = format!("{}.{}", native.schema, quote(&native.table));
        let entry = Entry {
            id: -id,
            schema: "dbo".into(),
            name: name.into(),
            kind: ObjectKind::Table,
            native,
            note: None,
        };
        let definition = self.completed(&entry, definition.clone())?;
        let table = Arc::new(Table::declared(self.engine(), &self.database, entry, sql, definition));
        self.enter(if table.is_variable() { Intent::Catalog } else { Intent::Temporary })?;
        self.create_native(&table)?;
        let made = self.moment().filter(|_| !table.is_variable());
        self.temporaries.all.push(Temporary {
            table: table.clone(),
            depth,
            made,
            dropped: None,
            last_identity: None,
            claim,
        });
        Ok(table)
    }

    fn moment(&self) -> Option<usize> {
        (self.transaction.count > 0).then_some(self.transaction.savepoints.len())
    }

    /// Notes that a `#table` has been dropped or, with `altered`, has that form from now on.
    pub(crate) fn replace_temporary(&mut self, table: &Table, altered: Option<Table>) {
        let moment = self.moment();
        let Some(old) = self.temporaries.find(table.entry.id) else { return };
        old.dropped = moment.or(Some(0));
        let claim = old.claim.clone();
        let new = altered.map(|table| Temporary {
            table: table.into(),
            made: moment,
            dropped: None,
            claim,
            ..*old
        });
        self.temporaries.all.extend(new);
        if moment.is_none() {
            self.temporaries.settle();
        }
    }

    /// A statement that fails takes back the tables that it made.
    pub(super) fn forget_temporaries_since(&mut self, last_id: i32) {
        self.discard_temporaries(|temporary| -temporary.table.entry.id > last_id);
    }

    /// Drops what ends with the frame at `depth`. A batch's own `#tables` last until the session is reset.
    pub(super) fn drop_temporaries(&mut self, depth: usize) {
        self.discard_temporaries(|temporary| {
            temporary.depth >= depth && (depth != 1 || temporary.table.is_variable())
        });
    }

    /// A table that cannot be dropped is only out of reach, and goes with its connection.
    fn discard_temporaries(&mut self, ends: impl Fn(&Temporary) -> bool) {
        let ended: Vec<_> = self.temporaries.all.extract_if(.., |temporary| ends(temporary)).collect();
        for Temporary { table, .. } in ended {
            let drop_table = |session: &mut Session| {
                Ok(session
                    .enter(Intent::Catalog)?
                    .connection()
                    .batch(&format!("DROP TABLE IF EXISTS {}", table.sql))?)
            };
            let _ = self.as_statement(|session| session.switched(&table.database, drop_table));
        }
    }

    /// The rows of the table variables that a rollback is about to touch. An engine that has lost its
    /// transaction has lost them too.
    pub(super) fn save_table_variables(&mut self) -> Vec<(Arc<Table>, Rows)> {
        let is_touched = |table: &&Arc<Table>| {
            self.links.iter().any(|link| link.database == table.database && link.native != Native::None)
        };
        let touched: Vec<_> = self
            .temporaries
            .tables()
            .filter(|table| table.is_variable())
            .filter(is_touched)
            .cloned()
            .collect();
        touched
            .into_iter()
            .map(|table| {
                (table.clone(), self.as_statement(|session| session.rows_of(&table)).unwrap_or_default())
            })
            .collect()
    }

    pub(super) fn restore_table_variables(&mut self, saved: Vec<(Arc<Table>, Rows)>) -> Result<()> {
        // Outside any transaction, so that restoring them does not start one that the next rollback undoes.
        let count = std::mem::take(&mut self.transaction.count);
        let has_changed_catalog = std::mem::take(&mut self.transaction.has_changed_catalog);
        let restored = saved.into_iter().try_for_each(|(table, rows)| {
            self.as_statement(|session| {
                session.switched(&table.database, |session| session.refill(&table, rows))
            })
        });
        (self.transaction.count, self.transaction.has_changed_catalog) = (count, has_changed_catalog);
        restored
    }

    fn refill(&mut self, table: &Table, rows: Rows) -> Result<()> {
        self.enter(Intent::Scratch)?.batch(&format!("DROP TABLE IF EXISTS {}", table.sql))?;
        self.create_native(table)?;
        self.apply(table, Command::Insert, &(0..table.columns.len()).collect::<Vec<_>>(), rows, false)
            .map(drop)
    }

    pub(super) fn rows_of(&mut self, table: &Arc<Table>) -> Result<Rows> {
        let items =
            table.columns.iter().enumerate().map(|(index, column)| Expr::column(0, index, column)).collect();
        let from = Some(From::source(0, Relation::Table(table.clone(), Default::default())));
        self.all_rows(&print::query(
            self.engine(),
            &Query::select(Select { items, from, ..Select::default() }, []),
        )?)
    }
}
