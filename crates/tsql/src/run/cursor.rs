//! Cursors, which read all their rows when they are opened.
//!
//! That is what a `STATIC` one does in SQL Server. Any other may show later changes there, so here
//! it refuses to go on once the session has changed a table that it reads.

use std::sync::Arc;

use rowtide_model::tsql::{Sink, SqlColumn, SqlValue};

use super::evaluate::keep_in;
use crate::Session;
use crate::catalog::Table;
use crate::error::{Ends, Error, Result};
use crate::plan::{Plan, RowSource};
use crate::syntax::{CursorAction, DataStatement, Program, same_name};
use crate::types;

#[derive(Default)]
pub struct Cursors {
    all: Vec<Cursor>,
    /// `@@FETCH_STATUS`
    pub fetch_status: i32,
}

struct Cursor {
    name: String,
    /// How many frames there were when a local one was declared.
    depth: Option<usize>,
    is_static: bool,
    query: Arc<DataStatement>,
    /// The variables as they were at the declaration.
    variables: (Arc<Program>, Vec<SqlValue>),
    open: Option<Open>,
}

struct Open {
    columns: Vec<SqlColumn>,
    rows: std::vec::IntoIter<Vec<SqlValue>>,
    tables: Vec<Arc<Table>>,
    is_outdated: bool,
}

impl Cursors {
    pub(crate) fn note_change(&mut self, changed: &Table) {
        let is_changed =
            |table: &Arc<Table>| table.entry.id == changed.entry.id && table.database == changed.database;
        let dynamic = self.all.iter_mut().filter(|cursor| !cursor.is_static);
        for open in dynamic.filter_map(|cursor| cursor.open.as_mut()) {
            open.is_outdated |= open.tables.iter().any(is_changed);
        }
    }

    /// Drops the local ones of the frame at `depth`.
    pub(super) fn end_frame(&mut self, depth: usize) {
        self.all.retain(|cursor| cursor.depth != Some(depth));
    }

    fn find(&self, name: &str, depth: usize) -> Option<usize> {
        let at =
            |depth| self.all.iter().position(|cursor| cursor.depth == depth && same_name(&cursor.name, name));
        at(Some(depth)).or_else(|| at(None))
    }
}

fn not_open() -> Error {
    Error::new(16917, "Cursor is not open.")
}

impl Session {
    pub(super) fn use_cursor(
        &mut self,
        name: &str,
        action: &CursorAction,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let found = self.cursors.find(name, self.frames.len());
        let place = || {
            found.ok_or_else(|| Error::new(16916, format!("A cursor with the name '{name}' does not exist.")))
        };
        self.last.row_count = 0;
        match action {
            CursorAction::Declare { query, is_local, is_static } => {
                let depth = is_local.then_some(self.frames.len());
                if found.is_some_and(|place| self.cursors.all[place].depth == depth) {
                    return Err(Error::new(
                        16915,
                        format!("A cursor with the name '{name}' already exists."),
                    ));
                }
                let variables = (self.frame().program.clone(), self.frame().values.clone());
                let (name, is_static, query) = (name.into(), *is_static, query.clone());
                self.cursors.all.push(Cursor { name, depth, is_static, query, variables, open: None });
            }
            CursorAction::Open => self.open_cursor(place()?)?,
            CursorAction::Fetch(slots) => {
                self.cursors.fetch_status = -1;
                self.fetch(place()?, slots, sink)?;
            }
            CursorAction::Close => drop(self.cursors.all[place()?].open.take().ok_or_else(not_open)?),
            CursorAction::Deallocate => drop(self.cursors.all.remove(place()?)),
        }
        Ok(())
    }

    fn open_cursor(&mut self, place: usize) -> Result<()> {
        let cursor = &self.cursors.all[place];
        if cursor.open.is_some() {
            return Err(Error::new(16905, "The cursor is already open."));
        }
        let (query, (program, values)) = (cursor.query.clone(), cursor.variables.clone());
        let own_program = std::mem::replace(&mut self.frame().program, program);
        let own_values = std::mem::replace(&mut self.frame().values, values);
        let open = self.as_statement(|session| session.read_for_cursor(&query));
        (self.frame().program, self.frame().values) = (own_program, own_values);
        self.cursors.all.get_mut(place).ok_or_else(not_open)?.open = Some(open?);
        Ok(())
    }

    fn read_for_cursor(&mut self, query: &DataStatement) -> Result<Open> {
        let planned = self.plan(None, |binder| binder.statement(query, false))?;
        let Plan::Select { rows: source, finish, columns } = &planned.plan else {
            return Err(Error::syntax(154, "A cursor must be declared for a SELECT that only returns rows."));
        };
        let mut rows = Vec::new();
        self.each_finished_row(source, finish.as_deref(), &mut keep_in(&mut rows))?;
        let tables = if let RowSource::Query(sql) = source { sql.tables.clone() } else { Vec::new() };
        Ok(Open { columns: columns.clone(), rows: rows.into_iter(), tables, is_outdated: false })
    }

    fn fetch(&mut self, place: usize, slots: &[usize], sink: &mut dyn Sink) -> Result<()> {
        let open = self.cursors.all[place].open.as_mut().ok_or_else(not_open)?;
        if open.is_outdated {
            // A loop would take a mere failed FETCH for the end of the rows.
            let construct =
                "fetching after a change to a table that the cursor reads, unless it is declared STATIC";
            return Err(Error::unsupported(construct).ends(Ends::Batch));
        }
        if !slots.is_empty() && slots.len() != open.columns.len() {
            let message = "Cursorfetch: The number of variables declared in the INTO list \
                must match that of selected columns.";
            return Err(Error::new(16924, message));
        }
        let (columns, row) = (open.columns.clone(), open.rows.next());
        (self.cursors.fetch_status, self.last.row_count) = if row.is_some() { (0, 1) } else { (-1, 0) };
        if slots.is_empty() {
            return self.send_rows(&columns, row.into_iter().collect(), sink);
        }
        for ((slot, column), value) in slots.iter().zip(columns).zip(row.into_iter().flatten()) {
            let to = self.frame().program.variables[*slot].sql_type;
            types::check_conversion(column.sql_type, to, false)?;
            self.frame().values[*slot] = types::convert(value, column.sql_type, to, None)?;
        }
        Ok(())
    }
}
