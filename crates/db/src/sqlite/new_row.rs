//! Which stored row a BEFORE trigger's `NEW` row collides with in a unique index.

use super::definitions::{
    collation, for_trigger, generation, index_parts, is_strict, is_word, leaves, names, unquote,
};
use super::triggers::{ROWID_NAMES, read_late};
use crate::catalog::{Affinity, Column, Table};
use crate::{Error, Result, quote};

/// Works out, in a BEFORE trigger, what the row will be when it is stored.
pub(super) struct NewRow<'a> {
    pub table: &'a Table,
    pub sql: &'a str,
    pub rowid: Option<String>,
    /// The columns that the conditions so far depend on.
    pub inputs: Vec<String>,
}

impl<'a> NewRow<'a> {
    /// `terms` are the index's columns, or `None` for an expression, each with its collation.
    pub fn collision(&mut self, terms: Vec<(Option<String>, String)>, index_sql: &str) -> Result<String> {
        let (expressions, partial) = index_parts(index_sql);
        let mut conditions = Vec::new();
        for (place, (column, collation)) in terms.into_iter().enumerate() {
            let (stored, new) = match column.and_then(|name| self.table.column(&name)) {
                Some(column) => (quote(&column.name), self.value(column)?),
                None => (self.fitted(expressions[place]), self.evaluate(expressions[place])?),
            };
            conditions.push(format!("{stored} = {new} COLLATE {}", quote(&collation)));
        }
        // Without its condition the lookup could not use a partial index.
        if let Some(partial) = partial {
            for column in self.columns_in(partial) {
                self.note_input(column);
            }
            conditions.push(self.fitted(partial));
        }
        Ok(conditions.join(" AND "))
    }

    fn fitted(&self, expression: &str) -> String {
        let all = || self.table.columns.iter().map(|column| column.name.as_str()).chain(ROWID_NAMES);
        let is_column = |name: &str| all().any(|column| column.eq_ignore_ascii_case(name));
        format!("({})", for_trigger(expression, &self.table.name.table, is_column))
    }

    fn note_input(&mut self, column: &Column) {
        self.inputs.push(column.name.clone());
        let expression = generation(self.sql, &column.name).filter(|_| column.is_generated).unwrap_or("");
        for input in self.columns_in(expression) {
            if !self.inputs.contains(&input.name) {
                self.note_input(input);
            }
        }
    }

    fn value(&mut self, column: &Column) -> Result<String> {
        self.inputs.push(column.name.clone());
        if let Some(expression) = generation(self.sql, &column.name).filter(|_| column.is_generated) {
            return self.evaluate(expression).map(|value| self.as_stored(column, value));
        }
        let given = read_late("NEW", &column.name);
        Ok(match &column.default {
            // REPLACE turns a NULL into the default only after BEFORE triggers. A bare word is text there.
            Some(default) if !column.is_nullable => {
                format!("coalesce({given}, {})", self.as_stored(column, default_expression(default)))
            }
            _ => given,
        })
    }

    /// Converts a value as the column's affinity will. A cast alone would also convert what does not fit.
    fn as_stored(&self, column: &Column, value: String) -> String {
        let declared = &column.declared_type;
        let cases = match Affinity::of(declared) {
            Affinity::None => return value,
            _ if declared.eq_ignore_ascii_case("ANY") && is_strict(self.sql) => return value,
            Affinity::Text => "WHEN typeof(x) <> 'blob' THEN CAST(x AS text)",
            Affinity::Real => "WHEN CAST(x AS numeric) = x THEN CAST(x AS real)",
            Affinity::Numeric => {
                "WHEN CAST(x AS integer) = x THEN CAST(x AS integer) WHEN CAST(x AS real) = x THEN CAST(x AS real)"
            }
        };
        format!("(SELECT CASE {cases} ELSE x END FROM (SELECT {value} AS x))")
    }

    fn evaluate(&mut self, expression: &str) -> Result<String> {
        let columns = self.columns_in(expression);
        let cause = match () {
            () if columns.iter().any(|column| Some(&column.name) == self.rowid.as_ref()) => {
                "computes from the rowid"
            }
            () if compares(expression) => "compares values",
            () => {
                let mut row = vec!["NULL".to_owned()];
                for column in columns {
                    // `min`, `max` and `nullif` go by the column's collation.
                    let collation = collation(self.sql, &column.name).unwrap_or("BINARY");
                    row.push(format!(
                        "{} COLLATE {collation} AS {}",
                        self.value(column)?,
                        quote(&column.name)
                    ));
                }
                return Ok(format!("(SELECT {} FROM (SELECT {}))", self.fitted(expression), row.join(", ")));
            }
        };
        Err(Error::invalid(format!(
            "its expression {cause}, so a trigger cannot tell which row a REPLACE deletes"
        ))
        .fix("index plain columns, and move any condition into the index's WHERE"))
    }

    fn columns_in(&self, expression: &str) -> Vec<&'a Column> {
        let words = leaves(expression);
        let is_named =
            |column: &&Column| words.iter().any(|word| !word.starts_with('\'') && names(word, &column.name));
        self.table.columns.iter().filter(is_named).collect()
    }
}

/// In a column's definition a lone name is text, where in an expression it would be a column.
fn default_expression(default: &str) -> String {
    let keywords = ["null", "true", "false", "current_time", "current_date", "current_timestamp"];
    let is_name = default.starts_with(|first: char| first.is_alphabetic() || "_\"`[".contains(first));
    match leaves(default)[..] {
        [word] if is_name && word == default && !is_word(word, &keywords) => {
            crate::Engine::Sqlite.text(&unquote(word))
        }
        _ => format!("({default})"),
    }
}

/// A comparison converts by its column's affinity, which a trigger's `NEW` values lack.
fn compares(expression: &str) -> bool {
    let words = leaves(expression);
    words.iter().enumerate().any(|(place, word)| {
        let (before, after) = (place.checked_sub(1).map_or("", |place| words[place]), &words[place + 1..]);
        let next = |skipped| after.iter().find(|word| !is_word(word, &[skipped])).copied().unwrap_or("");
        match word.to_ascii_lowercase().as_str() {
            // `->` and `->>` read JSON.
            ">" => !["-", ">"].contains(&before),
            "=" | "<" | "in" | "between" => true,
            "is" => !is_word(next("not"), &["null"]),
            "case" => !is_word(next(""), &["when"]),
            _ => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_comparisons_with_values_depend_on_affinity() {
        for expression in ["a > '3'", "iif(a IS 1, b, c)", "CASE a WHEN 1 THEN b END", "(a IN (1))"] {
            assert!(compares(expression), "{expression}");
        }
        for expression in ["lower(a)", "a ->> '$.x = 1'", "CASE WHEN a IS NOT NULL THEN b END"] {
            assert!(!compares(expression), "{expression}");
        }
    }

    #[test]
    fn a_lone_name_as_a_default_is_text() {
        let shown = ["none", "\"x\"", "CURRENT_DATE", "-1", "random()"].map(default_expression);
        assert_eq!(shown, ["'none'", "'x'", "(CURRENT_DATE)", "(-1)", "(random())"]);
    }
}
