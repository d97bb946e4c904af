//! `INSERT`, `UPDATE` and `DELETE`.

use std::sync::Arc;

use rowtide_db::Engine;
use rowtide_model::tsql::{Command, SqlType};

use super::query::{Items, columns_of};
use super::{Parameter, Printer, Sql};
use crate::catalog::{Column, Generated, Storage, Table};
use crate::error::Result;
use crate::tree::{Expr, Query};
use crate::types::NVARCHAR_MAX;

impl Printer {
    fn store(&self, value: String, column: &Column) -> String {
        match (self.engine, &column.storage) {
            (Engine::Postgres, Storage::Instant) => format!("{value}::timestamptz"),
            (Engine::Postgres, Storage::Converted(native)) => format!("{value}::{native}"),
            _ => value,
        }
    }

    /// Rows that come as one parameter.
    fn batch(&mut self) -> String {
        let json = self.placeholder(NVARCHAR_MAX);
        match self.engine {
            Engine::Postgres => {
                format!("jsonb_array_elements({json}::jsonb) WITH ORDINALITY AS batch (value, place)")
            }
            Engine::Sqlite => format!("json_each({json}) AS batch"),
        }
    }

    fn returning(&self, change: &RowChange, is_batch_update: bool) -> String {
        let (source, place) = if is_batch_update { ("s0.", ", batch.place") } else { ("", "") };
        let read = |column: &Column| match self.engine {
            Engine::Postgres => {
                self.read(&format!("{source}{}", column.sql), &column.storage, column.sql_type)
            }
            Engine::Sqlite => column.sql.clone(),
        };
        let columns: Vec<_> =
            change.returning.iter().map(|column| read(&change.table.columns[*column])).collect();
        if columns.is_empty() { String::new() } else { format!(" RETURNING {}{place}", columns.join(", ")) }
    }

    fn insert_head(&self, table: &Table, columns: &[usize]) -> String {
        let names: Vec<_> = columns.iter().map(|column| table.columns[*column].sql.as_str()).collect();
        match names.is_empty() {
            true => format!("INSERT INTO {}", table.sql),
            false => format!(
                "INSERT INTO {} ({}){}",
                table.sql,
                names.join(", "),
                self.engine.pick(" OVERRIDING SYSTEM VALUE", "")
            ),
        }
    }
}

/// Inserts a query's rows. On PostgreSQL it returns each new identity value.
pub fn insert(engine: Engine, table: &Table, columns: &[usize], rows: &Query) -> Result<Sql> {
    let mut printer = Printer::new(engine, Some(&table.database));
    let source = printer.query(rows, Items::Stored)?;
    let stored = |printer: &mut Printer, (value, column): (Expr, &usize)| {
        printer.value(&value).map(|value| printer.store(value, &table.columns[*column]))
    };
    let mut values = printer.list(columns_of(rows).into_iter().zip(columns), stored)?;
    let (mut columns, mut returning, mut types) = (columns.to_vec(), String::new(), Vec::new());
    if let Some(identity) = table.identity().filter(|identity| !columns.contains(identity))
        && let Generated::Identity(sequence) = table.columns[identity].generated
    {
        if engine == Engine::Postgres {
            (returning, types) =
                (format!(" RETURNING {}", table.columns[identity].sql), vec![SqlType::BigInt]);
        } else {
            values.push(format!(
                "{} + ({}) * row_number() OVER ()",
                printer.placeholder(SqlType::BigInt),
                sequence.step
            ));
            printer.parameters.push(Parameter::LastIdentity);
            columns.push(identity);
        }
    }
    let text = format!(
        "{} SELECT {} FROM ({source}) s{}{returning}",
        printer.insert_head(table, &columns),
        values.join(", "),
        usize::MAX
    );
    Ok(printer.finish(text, types))
}

/// An `UPDATE` of one table, whose source id is `id`; or with no `settings` a `DELETE`.
pub fn change(
    engine: Engine,
    table: &Arc<Table>,
    id: usize,
    settings: &[(usize, Expr)],
    filter: Option<&Expr>,
) -> Result<Sql> {
    let mut printer = Printer::new(engine, Some(&table.database));
    printer.tables.push(table.clone());
    let settings = printer.list(settings, |printer, (column, value)| {
        let (column, value) = (&table.columns[*column], printer.value(value)?);
        Ok(format!("{} = {}", column.sql, printer.store(value, column)))
    })?;
    let filter = filter
        .map(|filter| printer.value(filter))
        .transpose()?
        .map_or(String::new(), |filter| format!(" WHERE {filter}"));
    let text = match settings.is_empty() {
        true => format!("DELETE FROM {} AS s{id}{filter}", table.sql),
        false => format!("UPDATE {} AS s{id} SET {}{filter}", table.sql, settings.join(", ")),
    };
    Ok(printer.finish(text, Vec::new()))
}

/// A change of rows that this process holds. Each is its locator, unless it is new, and then its values.
pub struct RowChange<'a> {
    pub table: &'a Table,
    pub command: Command,
    pub columns: &'a [usize],
    pub returning: &'a [usize],
}

/// Takes one row as its parameters or, with `is_batch`, any number as JSON. A batch `UPDATE` returns
/// each row's place in the batch, from 1, after its columns.
pub fn row_change(engine: Engine, change: &RowChange, is_batch: bool) -> String {
    let RowChange { table, command, columns, .. } = *change;
    let mut printer = Printer::new(engine, None);
    let locator = if command == Command::Insert { &[] } else { &table.locator[..] };
    let batch = is_batch.then(|| printer.batch());
    let (mut values, mut pairs) = (Vec::new(), Vec::new());
    for (index, column) in
        locator.iter().chain(columns.iter().map(|column| &table.columns[*column])).enumerate()
    {
        let value = match is_batch {
            true => printer.json_cell("batch.value", index, column.sql_type),
            false => printer.placeholder(column.sql_type),
        };
        values.push(printer.store(value, column));
        pairs.push(format!("{} = {}", column.sql, values[index]));
    }
    let (found, settings) = (pairs[..locator.len()].join(" AND "), pairs[locator.len()..].join(", "));
    let (name, values) = (&table.sql, values.join(", "));
    let insert = || printer.insert_head(table, columns);
    let statement = match (command, batch) {
        (Command::Insert, Some(batch)) => format!("{} SELECT {values} FROM {batch}", insert()),
        (Command::Insert, None) if columns.is_empty() => format!("{} DEFAULT VALUES", insert()),
        (Command::Insert, None) => format!("{} VALUES ({values})", insert()),
        (Command::Update, Some(batch)) => {
            format!("UPDATE {name} AS s0 SET {settings} FROM {batch} WHERE {found}")
        }
        (Command::Update, None) => format!("UPDATE {name} SET {settings} WHERE {found}"),
        (_, Some(batch)) if engine == Engine::Sqlite => {
            format!("DELETE FROM {name} WHERE {} IN (SELECT {values} FROM {batch})", locator[0].sql)
        }
        (_, Some(batch)) => format!("DELETE FROM {name} AS s0 USING {batch} WHERE {found}"),
        (_, None) => format!("DELETE FROM {name} WHERE {found}"),
    };
    statement + &printer.returning(change, is_batch && command == Command::Update)
}
