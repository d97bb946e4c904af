//! Applying a request's choice of columns, masks, filters and names to its tables.

use rowtide_db::catalog::parse_identifier;
use rowtide_db::{Connection, Error, Result};

use super::{KnownColumn, KnownTable, Mask, Request};
use crate::upstream::Naming;

/// The tables of one request.
pub(super) struct Scope<'a> {
    pub db: &'a mut Connection,
    pub naming: Naming,
    pub tables: Vec<&'a mut KnownTable>,
}

impl Scope<'_> {
    pub fn apply(&mut self, request: &Request) -> Result<()> {
        for text in &request.columns {
            let table = split(text).0;
            self.for_tables(table, |table| {
                table.columns.iter_mut().for_each(|column| column.is_included = false)
            })?;
        }
        for text in request.columns.iter().chain(&request.add_columns) {
            self.for_column(text, |column| column.is_included = true)?;
        }
        for (text, mask) in &request.mask {
            self.for_column(text, |column| {
                column.is_included |=
                    request.columns.is_empty() && column.mask == Mask::None && *mask != Mask::None;
                column.mask = *mask;
            })?;
        }
        for text in &request.exclude_columns {
            self.for_column(text, |column| column.is_included = false)?;
        }
        let engine = self.naming.engine(self.db);
        for (text, name) in &request.rename_columns {
            let name = parse_identifier(engine, name)?;
            self.for_column(text, |column| column.target_name = Some(name.clone()))?;
        }
        for (text, name) in &request.rename {
            let name = parse_identifier(engine, name)?;
            self.for_tables(Some(text), |table| table.target_name = Some(name.clone()))?;
        }
        // A table's own filter comes after the one for all.
        for table_is_named in [false, true] {
            for (text, filter) in request.filter.iter().filter(|(text, _)| (*text != "*") == table_is_named) {
                self.for_tables(table_is_named.then_some(text), |table| set_filter(table, filter.trim()))?;
            }
        }
        Ok(())
    }

    fn for_tables(&mut self, text: Option<&str>, change: impl FnMut(&mut KnownTable)) -> Result<()> {
        let Some(text) = text else {
            self.tables.iter_mut().map(|table| &mut **table).for_each(change);
            return Ok(());
        };
        // A bare name means the sync's table of that name, in whichever schema.
        let qualified = if split(text).0.is_some() { text.to_owned() } else { format!("*.{text}") };
        let pattern = self.naming.pattern(self.db, &qualified)?;
        let mut tables = self.tables.iter_mut().filter(|table| pattern.matches(&table.name)).peekable();
        if tables.peek().is_none() {
            return Err(Error::invalid(format!("{text} is none of the tables to sync")).fix("check the name"));
        }
        tables.map(|table| &mut **table).for_each(change);
        Ok(())
    }

    fn for_column(&mut self, text: &str, mut change: impl FnMut(&mut KnownColumn)) -> Result<()> {
        let (table, name) = split(text);
        let (engine, mut is_found) = (self.naming.engine(self.db), false);
        let name = parse_identifier(engine, name)?;
        self.for_tables(table, |table| {
            let is_it = |other: &str| engine.same_name(other, &name);
            let by_rule =
                table.columns.iter().position(|column| column.named_as.as_deref().is_some_and(is_it));
            if let Some(place) =
                by_rule.or_else(|| table.columns.iter().position(|column| is_it(&column.name)))
            {
                let column = &mut table.columns[place];
                column.named_as.get_or_insert_with(|| name.clone());
                change(column);
                is_found = true;
            }
        })?;
        if !is_found {
            return Err(Error::invalid(format!("no table to sync has a column {text}")).fix(
                "check the name; capture offers no generated columns, nor those outside its own column list",
            ));
        }
        Ok(())
    }
}

fn set_filter(table: &mut KnownTable, filter: &str) {
    if table.filter.as_deref().unwrap_or_default() != filter {
        table.filter = (!filter.is_empty()).then(|| filter.to_owned());
        table.columns.iter_mut().for_each(|column| column.filter_name = Some(column.name.clone()));
    }
}

/// Splits at the last dot outside quotes.
fn split(text: &str) -> (Option<&str>, &str) {
    let mut is_quoted = false;
    let is_dot = |&(_, character): &(usize, char)| {
        is_quoted ^= matches!(character, '"' | '`' | '[' | ']');
        character == '.' && !is_quoted
    };
    match text.char_indices().filter(is_dot).last() {
        Some((dot, _)) => (Some(&text[..dot]), &text[dot + 1..]),
        None => (None, text),
    }
}
