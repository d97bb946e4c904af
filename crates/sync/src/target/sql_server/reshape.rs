//! Following the source's columns. A target column only ever widens, so no stored value changes.

use rowtide_db::catalog::{self as kinds, Fit};
use rowtide_db::{Result, quote};
use rowtide_sqlserver::{Column, Server, catalog, sql};

use super::table::{definition, place};
use super::types;
use crate::shape::{Field, Form, Shape};

/// Each part does nothing if someone has done it already.
pub(super) fn run(server: &mut Server, old: &Shape, new: &Shape) -> Result<()> {
    follow(server, old, new).map_err(|error| {
        let error = error.context(format!("cannot change the columns of the target's {}", place(&new.name)));
        let fix = "make that change in the target yourself, or drop what depends on the column";
        if error.is_transient() { error } else { error.fix(fix) }
    })
}

fn follow(server: &mut Server, old: &Shape, new: &Shape) -> Result<()> {
    let name = place(&new.name);
    let Some(before) = catalog::describe(server, &name)? else { return Ok(()) };
    let table = sql::table(&name);
    let kept = old.data().filter_map(|field| Some((before.column(&field.name)?, new.field(field.id))));
    let (mut renames, mut second_renames) = (Vec::new(), Vec::new());
    for (column, now) in kept {
        match now {
            None if new.form == Form::Events => {}
            None => server.batch(&format!("ALTER TABLE {table} DROP COLUMN {}", quote(&column.name)))?,
            // Through spare names, since columns may swap theirs.
            Some(field) if old.field(field.id).is_some_and(|was| was.name != field.name) => {
                let spare = format!("rowtide_spare_{}", field.id);
                renames.push((column.name.clone(), spare.clone()));
                second_renames.push((spare, field.name.clone()));
            }
            Some(_) => {}
        }
    }
    if new.form == Form::Events {
        // A history keeps the values of a column that is gone, and gives up only its name.
        for field in new.data().filter(|field| old.field(field.id).is_none_or(|was| was.name != field.name)) {
            let holder =
                before.column(&field.name).filter(|it| renames.iter().all(|(from, _)| *from != it.name));
            renames.extend(holder.map(|it| (it.name.clone(), format!("replaced_{}_{}", field.id, it.name))));
        }
    }
    for (from, to) in renames.iter().chain(&second_renames) {
        let column = sql::text(&format!("{table}.{}", quote(from)));
        server.batch(&format!("EXEC sp_rename {column}, {}, 'COLUMN'", sql::text(to)))?;
    }
    let Some(renamed) = catalog::describe(server, &name)? else { return Ok(()) };
    for (place, field) in new.columns.iter().enumerate() {
        let change = match (renamed.column(&field.name), old.field(field.id)) {
            (None, None) => {
                format!("ADD {}", definition(&Column { is_nullable: true, ..types::new_column(new, place) }))
            }
            (Some(column), Some(was)) => match widened(new, place, was, column) {
                Some(wider) => format!("ALTER COLUMN {}", definition(&wider)),
                None => continue,
            },
            _ => continue,
        };
        server.batch(&format!("ALTER TABLE {table} {change}"))?;
    }
    Ok(())
}

/// The column for both the old values and the new, unless the one that is there will do.
fn widened(shape: &Shape, place: usize, was: &Field, column: &Column) -> Option<Column> {
    let now = &shape.columns[place].type_name;
    let is_free_text = column.base_type == "nvarchar" && column.is_large();
    if is_free_text || kinds::fit(shape.engine, &was.type_name, now) == Fit::Always {
        return None;
    }
    let mut wide = shape.clone();
    wide.columns[place].type_name = kinds::wider(shape.engine, &was.type_name, now);
    let wanted = types::new_column(&wide, place);
    let collation = column.collation.clone().filter(|_| wanted.is_text()).or(wanted.collation.clone());
    let wanted = Column { name: column.name.clone(), is_nullable: column.is_nullable, collation, ..wanted };
    (wanted.declared_type() != column.declared_type()).then_some(wanted)
}
