//! Following the source's columns. A target column only ever widens, so no stored value changes.

use rowtide_db::catalog::{self, Column, Fit};
use rowtide_db::postgres::lock_table;
use rowtide_db::{Connection, Engine, Result, quote};
use rowtide_model::TableName;

use super::history;
use super::table::{find, place, wanted_type};
use crate::shape::{Field, Form, Shape};

pub(super) fn run(db: &mut Connection, old: &Shape, new: &Shape) -> Result<()> {
    let (engine, name) = (db.engine(), place(db.engine(), new));
    if catalog::describe(db, &name)?.is_none() {
        return Ok(());
    }
    let is_history = new.form == Form::Events;
    match engine {
        Engine::Postgres => lock_table(db, &name, "ACCESS EXCLUSIVE")?,
        Engine::Sqlite if is_history => history::drop_view(db, &name)?,
        Engine::Sqlite => {}
    }
    let mut table = Alteration { db, name: &name, is_history };
    let outcome = table.follow(old, new);
    outcome.map_err(|error| {
        let fix = "make that change in the target yourself, or drop what depends on the column";
        let error = error.context(format!("cannot change the columns of the target's {name}"));
        if error.is_transient() { error } else { error.fix(fix) }
    })?;
    if is_history { history::create_view(db, &name, new) } else { Ok(()) }
}

struct Alteration<'a> {
    db: &'a mut Connection,
    name: &'a TableName,
    is_history: bool,
}

impl Alteration<'_> {
    /// Each part does nothing if someone has done it already.
    fn follow(&mut self, old: &Shape, new: &Shape) -> Result<()> {
        for gone in old.data().filter(|field| new.field(field.id).is_none()) {
            let is_wanted = new.data().any(|field| self.db.engine().same_name(&field.name, &gone.name));
            match self.column(&gone.name)? {
                None => {}
                Some(_) if !self.is_history => self.alter(&format!("DROP COLUMN {}", quote(&gone.name)))?,
                // A history keeps its values, and gives up only the name.
                Some(_) if is_wanted => {
                    self.rename(&gone.name, &format!("dropped_{}_{}", gone.id, gone.name))?
                }
                Some(_) => {}
            }
        }
        self.follow_renames(old, new)?;
        for field in new.data() {
            let wanted = wanted_type(self.db.engine(), new, field);
            let is_retyped = old.field(field.id).is_none_or(|old| old.type_name != field.type_name);
            match self.column(&field.name)? {
                None if old.field(field.id).is_none() => {
                    self.alter(&format!("ADD {} {wanted}", quote(&field.name)))?
                }
                Some(column) if is_retyped => self.widen(&column, &wanted)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Through spare names, since columns may swap theirs.
    fn follow_renames(&mut self, old: &Shape, new: &Shape) -> Result<()> {
        let spare = |field: &Field| format!("rowtide_spare_{}", field.id);
        let mut moved = Vec::new();
        for field in new.data() {
            if let Some(before) = old.field(field.id).filter(|before| before.name != field.name)
                && self.column(&before.name)?.is_some()
            {
                self.rename(&before.name, &spare(field))?;
                moved.push(field);
            }
        }
        for field in moved {
            if self.is_history && self.column(&field.name)?.is_some() {
                self.rename(&field.name, &format!("replaced_{}_{}", field.id, field.name))?;
            }
            self.rename(&spare(field), &field.name)?;
        }
        Ok(())
    }

    fn widen(&mut self, column: &Column, wanted: &str) -> Result<()> {
        let engine = self.db.engine();
        if catalog::fit(engine, &column.portable_type, wanted) == Fit::Always {
            return Ok(());
        }
        let (name, wider) = (quote(&column.name), catalog::wider(engine, &column.portable_type, wanted));
        if engine == Engine::Sqlite {
            self.rename(&column.name, "rowtide_spare")?;
            self.alter(&format!("ADD {name} {wider}"))?;
            self.db.batch(&format!("UPDATE {} SET {name} = rowtide_spare", engine.table(self.name)))?;
            return self.alter("DROP COLUMN rowtide_spare");
        }
        if self.is_history {
            history::drop_view(self.db, self.name)?;
        }
        self.alter(&format!("ALTER {name} TYPE {wider} USING {name}::{wider}"))
    }

    fn rename(&mut self, old: &str, new: &str) -> Result<()> {
        let clause = format!("RENAME COLUMN {} TO {}", quote(old), quote(new));
        let view = history::view_name(self.name);
        if self.is_history
            && catalog::describe(self.db, &view)?.is_some_and(|view| view.column(old).is_some())
        {
            self.db.batch(&format!("ALTER VIEW {} {clause}", Engine::Postgres.table(&view)))?;
        }
        self.alter(&clause)
    }

    fn column(&mut self, name: &str) -> Result<Option<Column>> {
        let table = catalog::describe(self.db, self.name)?;
        Ok(table.and_then(|table| find(self.db.engine(), &table, name).cloned()))
    }

    fn alter(&mut self, clause: &str) -> Result<()> {
        self.db.batch(&format!("ALTER TABLE {} {clause}", self.db.engine().table(self.name)))
    }
}
