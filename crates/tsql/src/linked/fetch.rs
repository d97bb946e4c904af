//! Rows of a linked server, for a statement that runs here.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rowtide_model::tsql::{SqlColumn, SqlType, SqlValue, bracketed};

use super::pool::{self, Lease, Purpose};
use super::shipment::{self, MAX_PARAMETERS, Shipment, about_data};
use super::worker::Event;
use crate::Session;
use crate::backend::lock;
use crate::error::{Error, Result};
use crate::extension::Rows;
use crate::tree::Expr;

/// A column that another program adds is noticed after this long at most.
const DESCRIBED_FOR: Duration = Duration::from_secs(2);
const MAX_DESCRIPTIONS: usize = 500;

/// The columns of a shipment's first result set, which the server tells without running it.
pub fn describe(session: &mut Session, shipment: &Shipment) -> Result<Vec<SqlColumn>> {
    let pool = pool::find(session, &shipment.server, Purpose::Data)?;
    let null = |parameter: &Expr| shipment::argument(SqlValue::Null, parameter.ty);
    let arguments: Vec<_> = shipment.parameters.iter().map(null).collect();
    let key = format!("({}){}", shipment::declarations(&arguments), shipment.text);
    if let Some((columns, _)) =
        lock(&pool.descriptions).get(&key).filter(|(_, at)| at.elapsed() < DESCRIBED_FOR)
    {
        return Ok(columns.clone());
    }
    let (mut lease, mut first) = (Lease::take(session, pool.clone())?, None);
    (lease.profile, lease.needs_reset) = (None, true);
    let request = shipment::prepared(format!("SET FMTONLY ON; {}", shipment.text), arguments);
    let mut keep_first = |event| {
        if let Event::Columns(columns) = event {
            first.get_or_insert(columns);
        }
        Ok(())
    };
    lease.exchange(request, &mut keep_first).map_err(about_data)?;
    let columns = first.ok_or_else(|| {
        Error::new(
            7357,
            format!("The query for linked server \"{}\" returns no result set.", shipment.server),
        )
    })?;
    let mut descriptions = lock(&pool.descriptions);
    if descriptions.len() >= MAX_DESCRIPTIONS {
        descriptions.clear();
    }
    descriptions.insert(key, (columns.clone(), Instant::now()));
    Ok(columns)
}

/// One remote source. While the statement around it is bound, it learns what that needs of it.
pub struct Fetch {
    kind: Kind,
    /// What the text that is sent calls each column.
    names: Vec<String>,
    types: Vec<SqlType>,
    wish: Mutex<Wish>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Table,
    Query,
    /// Text that can only be run as it is.
    Batch,
}

#[derive(Clone)]
struct Wish {
    source: Shipment,
    filters: Vec<String>,
    /// `None` stands for all.
    columns: Option<BTreeSet<usize>>,
}

impl Fetch {
    /// The shipment's text is the table's name.
    pub fn table(source: Shipment, columns: &[SqlColumn]) -> Fetch {
        let names = columns.iter().map(|column| bracketed(&column.name)).collect();
        Fetch { kind: Kind::Table, names, ..Fetch::query(source, columns) }
    }

    pub fn query(source: Shipment, columns: &[SqlColumn]) -> Fetch {
        Fetch {
            kind: Kind::Query,
            names: (1..=columns.len()).map(|number| format!("c{number}")).collect(),
            types: columns.iter().map(|column| column.sql_type).collect(),
            wish: Mutex::new(Wish { source, filters: Vec::new(), columns: None }),
        }
    }

    pub fn batch(source: Shipment, columns: &[SqlColumn]) -> Fetch {
        Fetch { kind: Kind::Batch, ..Fetch::query(source, columns) }
    }

    pub fn takes_filters(&self) -> bool {
        self.kind != Kind::Batch
    }

    pub fn column(&self, index: usize) -> &str {
        &self.names[index]
    }

    /// From now on, each use of a column is told to [`Fetch::need`].
    pub fn need_only_what_is_named(&self) {
        lock(&self.wish).columns.get_or_insert_default();
    }

    pub fn need(&self, column: usize) {
        lock(&self.wish).columns.get_or_insert_default().insert(column);
    }

    /// Adds a condition that has a NUL for each parameter. `None` if those are too many.
    pub fn filter(&self, condition: &str, parameters: Vec<Expr>) -> Option<()> {
        let mut wish = lock(&self.wish);
        if wish.source.parameters.len() + parameters.len() > MAX_PARAMETERS {
            return None;
        }
        let names = parameters.into_iter().map(|parameter| wish.source.add(parameter)).chain([String::new()]);
        let filter = condition.split('\0').zip(names).map(|(text, name)| format!("{text}{name}")).collect();
        wish.filters.push(filter);
        Some(())
    }

    /// The text to send, and the columns that it gives.
    fn text(&self, Wish { source, filters, columns }: &Wish) -> (String, Vec<usize>) {
        let wanted: Vec<_> = match columns {
            Some(columns) => columns.iter().copied().collect(),
            None => (0..self.names.len()).collect(),
        };
        let from = match self.kind {
            Kind::Table => source.text.clone(),
            _ if filters.is_empty() && wanted.len() == self.names.len() => {
                return (source.text.clone(), wanted);
            }
            _ => format!("({}) AS q ({})", source.text, self.names.join(", ")),
        };
        let list = wanted.iter().map(|column| self.column(*column)).collect::<Vec<_>>().join(", ");
        let filter =
            if filters.is_empty() { String::new() } else { format!(" WHERE {}", filters.join(" AND ")) };
        (format!("SELECT {} FROM {from}{filter}", if list.is_empty() { "1" } else { &list }), wanted)
    }

    /// Each row has all columns, and those that nothing reads are NULL.
    pub fn rows(&self, session: &mut Session) -> Result<Rows> {
        let wish = lock(&self.wish).clone();
        let (text, wanted) = self.text(&wish);
        let request =
            shipment::prepared(shipment::settings(session) + &text, wish.source.arguments(session)?);
        let pool = pool::find(session, &wish.source.server, Purpose::Data)?;
        let mut lease = Lease::take(session, pool.clone())?;
        lease.needs_reset = self.kind == Kind::Batch;

        let (mut rows, mut result_sets, mut is_as_described) = (Rows::new(), 0, false);
        let mut collect = |event| {
            match event {
                Event::Columns(columns) if result_sets == 0 => {
                    let types = columns.iter().map(|column| column.sql_type);
                    is_as_described =
                        wanted.is_empty() || types.eq(wanted.iter().map(|index| self.types[*index]));
                    result_sets = 1;
                }
                Event::Columns(_) => result_sets += 1,
                Event::Row(values) if result_sets == 1 => {
                    let mut row = vec![SqlValue::Null; self.types.len()];
                    wanted.iter().zip(values).for_each(|(index, value)| row[*index] = value);
                    rows.push(row);
                }
                _ => {}
            }
            Ok(())
        };
        let error = match lease.exchange(request, &mut collect).map_err(about_data) {
            Ok(_) if is_as_described => return Ok(rows),
            Ok(_) => {
                let server = &wish.source.server;
                Error::new(
                    7352,
                    format!("Linked server \"{server}\" returned other columns than it had described."),
                )
            }
            Err(error) if matches!(error.sql.number, 207 | 7314) => error,
            Err(error) => return Err(error),
        };
        lock(&pool.descriptions).clear();
        // A batch may have had effects, so it is not run again.
        Err(Error { may_be_stale: self.kind != Kind::Batch, ..error })
    }
}
