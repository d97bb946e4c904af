//! Queries.

use std::sync::Arc;

use rowtide_db::Engine;
use rowtide_model::tsql::SqlType;

use super::expression::Compared;
use super::{Parameter, Printer, fill, lookup, postgres_type};
use crate::catalog::{Column, Storage, Table};
use crate::error::{Error, Result};
use crate::extension::{Host, Rows};
use crate::syntax::{Hints, JoinKind, SetOperator};
use crate::tree::{Body, Expr, From, Op, Query, Relation, Select, Source};
use crate::types::{Family, NVARCHAR_MAX, family};

/// SQLite takes 500 in one set operation.
const MAX_SET_MEMBERS: usize = 400;

/// The form that a query gives its columns in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Items {
    /// As [`Query::columns`] says.
    Stored,
    Values,
    /// Values with exactly their types, as the members of a recursion must have.
    Typed,
    /// For this process to read.
    Results,
}

impl Printer {
    pub(super) fn query(&mut self, query: &Query, items: Items) -> Result<String> {
        if query.is_correlated && !self.is_postgres() {
            self.looked_up.extend(lookup::unindexed_source(query));
        }
        let stored = match &query.body {
            Body::Select(select) if !select.is_distinct || items == Items::Stored => {
                return self.select(select, items);
            }
            Body::Select(select) => self.select(select, Items::Stored)?,
            Body::Values(rows) => self.values(rows)?,
            Body::Set(first, rest) => self.set(query, first, rest)?,
            Body::Recursive(id, members) => {
                let members = self.list(members, |printer, member| printer.query(member, Items::Typed))?;
                format!("WITH RECURSIVE r{id} AS ({}) SELECT * FROM r{id}", members.join(" UNION ALL "))
            }
        };
        if matches!(items, Items::Stored | Items::Results) {
            return Ok(stored);
        }
        Ok(format!(
            "SELECT {} FROM ({stored}) s{}",
            self.items(&columns_of(query), |printer, item| printer.item(item, items, true))?,
            usize::MAX
        ))
    }

    fn items(
        &mut self,
        items: &[Expr],
        mut print: impl FnMut(&mut Self, &Expr) -> Result<String>,
    ) -> Result<String> {
        let items = self.list(items.iter().enumerate(), |printer, (index, item)| {
            Ok(format!("{} AS c{index}", print(printer, item)?))
        })?;
        Ok(if items.is_empty() { "1".into() } else { items.join(", ") })
    }

    fn item(&mut self, item: &Expr, form: Items, is_plain: bool) -> Result<String> {
        let storage = item.as_column().map(|column| &column.storage);
        match form {
            Items::Stored if is_plain => self.stored_value(item),
            // Reading a value converts it too, and in less time.
            Items::Results if storage == Some(&Storage::Padded) || !self.is_postgres() => {
                self.stored_value(item)
            }
            Items::Results if storage == Some(&Storage::Instant) => self.stored_value(item),
            Items::Typed if self.is_postgres() => {
                let collation = if postgres_type(item.ty) == "text" { " COLLATE \"default\"" } else { "" };
                Ok(format!("{}::{}{collation}", self.value(item)?, postgres_type(item.ty)))
            }
            _ => self.value(item),
        }
    }

    /// A value that is equal to another just if SQL Server says so, and that still shows all of itself.
    fn distinct_item(&mut self, item: &Expr, how: Compared) -> Result<String> {
        match (self.is_postgres() && family(item.ty) == Family::Offset, item.as_column()) {
            (false, _) => self.key(item, how),
            (true, Some(column)) if column.storage == Storage::Instant => self.value(item),
            (true, _) => Err(Error::unsupported(
                "DISTINCT, UNION, EXCEPT or INTERSECT of datetimeoffset values on PostgreSQL",
            )),
        }
    }

    fn select(&mut self, select: &Select, form: Items) -> Result<String> {
        let (locking, mut clauses) = (self.locking(select), String::new());
        if let Some(from) = &select.from {
            clauses = format!(" FROM {}", self.from(from)?);
        }
        if let Some(filter) = &select.filter {
            clauses += &format!(" WHERE {}", self.value(filter)?);
        }
        let outer_keys = self.group_keys.len();
        clauses += &self.group_by(select.group.as_deref().unwrap_or_default())?;
        if let Some(having) = &select.having {
            clauses += &format!(" HAVING {}", self.value(having)?);
        }
        let items = self.items(&select.items, |printer, item| match select.is_distinct {
            true => printer.distinct_item(item, Compared::of([item], false)),
            false => printer.item(item, form, select.group.is_none()),
        })?;
        if !select.group.as_ref().is_some_and(Vec::is_empty) {
            clauses += &self.order_by(&select.order)?;
        } else if !has_aggregate(select) {
            // Only an aggregate among its items makes SQLite take all rows as one group.
            clauses = format!(" FROM (SELECT count(*){clauses}) one");
        }
        self.group_keys.truncate(outer_keys);
        match (&select.limit, &select.offset) {
            // SQLite would prepare the statement again for each value of a bare parameter.
            (Some(limit), _) => {
                clauses += &format!(" LIMIT {}{}", self.value(limit)?, self.engine.pick("", " + 0"))
            }
            (None, Some(_)) => clauses += self.engine.pick("", " LIMIT -1"),
            (None, None) => {}
        }
        if let Some(offset) = &select.offset {
            clauses += &format!(" OFFSET {}", self.value(offset)?);
        }
        let sql =
            format!("SELECT {}{items}{clauses}{locking}", if select.is_distinct { "DISTINCT " } else { "" });
        let claims_rows = form != Items::Results && select.limit.is_some() && !locking.is_empty();
        Ok(if claims_rows { super::locking::run_once(sql) } else { sql })
    }

    /// PostgreSQL lets only a key itself be selected, which for text is its comparable form. Any
    /// spelling in the group will do for the group, as in SQL Server.
    fn group_by(&mut self, keys: &[Expr]) -> Result<String> {
        let (mut printed, mut stand_ins) = (Vec::new(), Vec::new());
        for key in keys {
            printed.push(self.key(key, Compared::of([key], false))?);
            stand_ins.push(match family(key.ty) {
                _ if !self.is_postgres() => continue,
                Family::Text | Family::Offset => (key.clone(), format!("min({})", self.value(key)?)),
                _ => (key.clone(), printed[printed.len() - 1].clone()),
            });
        }
        self.group_keys.extend(stand_ins);
        Ok(if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", printed.join(", ")) })
    }

    fn values(&mut self, rows: &[Vec<Expr>]) -> Result<String> {
        let names: Vec<_> =
            (0..rows[0].len()).map(|index| format!("column{} AS c{index}", index + 1)).collect();
        let rows =
            self.list(rows, |printer, row| Ok(format!("({})", printer.list(row, Self::value)?.join(", "))))?;
        Ok(format!("SELECT {} FROM (VALUES {}) v", names.join(", "), rows.join(", ")))
    }

    fn set(&mut self, whole: &Query, first: &Query, rest: &[(SetOperator, Query)]) -> Result<String> {
        let is_distinct = rest.iter().any(|(operator, _)| *operator != SetOperator::UnionAll);
        let member = |printer: &mut Self, member: &Query| {
            let mut collations = whole.columns.iter().map(|column| column.collation);
            let items = printer.items(&columns_of(member), |printer, item| {
                let collation = collations.next().expect("each member has the whole's columns");
                let how = Compared { collation, ignores_padding: true, is_ordered: false };
                if is_distinct { printer.distinct_item(item, how) } else { printer.value(item) }
            })?;
            Ok::<_, Error>(format!(
                "SELECT {items} FROM ({}) s{}",
                printer.query(member, Items::Stored)?,
                usize::MAX
            ))
        };
        let mut sql = member(self, first)?;
        for (count, (operator, next)) in (1..).zip(rest) {
            if count % MAX_SET_MEMBERS == 0 {
                sql = format!("SELECT * FROM ({sql}) part");
            }
            sql += &format!(
                " {} {}",
                ["UNION", "UNION ALL", "INTERSECT", "EXCEPT"][*operator as usize],
                member(self, next)?
            );
        }
        Ok(sql)
    }

    fn from(&mut self, from: &From) -> Result<String> {
        let (left, kind, right, on) = match from {
            From::Source(source) => return self.source(source),
            From::Join { left, kind, right, on } => (self.from(left)?, *kind, right, on),
        };
        let is_apply = matches!(kind, JoinKind::CrossApply | JoinKind::OuterApply);
        let right = match &**right {
            From::Source(source) => match &source.relation {
                Relation::Query(query) if is_apply && query.is_correlated => {
                    self.applied(source.id, query)?
                }
                _ => self.source(source)?,
            },
            join => format!("({})", self.from(join)?),
        };
        let word = match kind {
            JoinKind::Left | JoinKind::OuterApply => "LEFT JOIN",
            JoinKind::Right => "RIGHT JOIN",
            JoinKind::Full => "FULL JOIN",
            _ => "JOIN",
        };
        Ok(format!(
            "{left} {word} {right} ON {}",
            on.as_ref().map_or(Ok("1 = 1".into()), |on| self.value(on))?
        ))
    }

    /// On SQLite only a table function's argument may refer to the sources on its left.
    fn applied(&mut self, id: usize, query: &Query) -> Result<String> {
        let rows = self.query(query, Items::Stored)?;
        if self.is_postgres() {
            return Ok(format!("LATERAL ({rows}) s{id}"));
        }
        self.applied.insert(id);
        let cell = |Column { sql, sql_type, .. }: &Column| match family(*sql_type) {
            Family::Binary => format!("iif({sql} IS NULL, NULL, hex({sql}))"),
            _ => sql.clone(),
        };
        let cells: Vec<_> = query.columns.iter().map(cell).collect();
        Ok(format!(
            "json_each((SELECT json_group_array(json_array({})) FROM ({rows}))) s{id}",
            cells.join(", ")
        ))
    }

    /// The first table that is printed decides the database in which the statement runs.
    pub(super) fn is_local(&mut self, database: &Arc<str>) -> bool {
        self.database.get_or_insert_with(|| database.clone()) == database
    }

    fn source(&mut self, source: &Source) -> Result<String> {
        if let Relation::Table(table, _) = &source.relation {
            self.tables.push(table.clone());
        }
        let relation = match &source.relation {
            Relation::Table(table, hints) if self.is_local(&table.database) => {
                let sql = self.hinted_table(source.id, table, *hints);
                if self.looked_up.contains(&source.id) { lookup::as_derived_table(table, &sql) } else { sql }
            }
            Relation::Table(_, hints) if hints.skips_locked => {
                return Err(Error::unsupported("READPAST on a table of a second database in one query"));
            }
            Relation::Table(table, _) => self.fetched(table)?,
            Relation::Query(query) => format!("({})", self.query(query, Items::Stored)?),
            Relation::Rows { types, args, rows } => {
                let columns: Vec<_> = types
                    .iter()
                    .enumerate()
                    .map(|(index, sql_type)| (format!("c{index}"), *sql_type, ""))
                    .collect();
                self.rows(&columns, args.clone(), rows.clone())
            }
            Relation::Native { database, sql, args, prepare } if self.is_local(database) => {
                let mut prepared = Vec::new();
                if let Some((types, host)) = prepare {
                    prepared = types.iter().map(|sql_type| self.placeholder(*sql_type)).collect();
                    self.parameters.push(Parameter::Several(args.clone(), host.clone()));
                }
                fill(sql, |index| {
                    args.get(index)
                        .map_or_else(|| Ok(prepared[index - args.len()].clone()), |arg| self.value(arg))
                })?
            }
            Relation::Native { .. } => {
                return Err(Error::unsupported(
                    "one database's change data after another database's table in one query",
                ));
            }
            Relation::Recursion(id) => format!("r{id}"),
        };
        Ok(format!("{relation} s{}", source.id))
    }

    /// A table of another database is read whole, and sent along.
    fn fetched(&mut self, table: &Arc<Table>) -> Result<String> {
        let all = || table.columns.iter().chain(&table.locator);
        let items = all().enumerate().map(|(index, column)| Expr::column(0, index, column)).collect();
        let select = Select {
            items,
            from: Some(From::source(0, Relation::Table(table.clone(), Hints::default()))),
            ..Select::default()
        };
        let sql = super::query(self.engine, &Query::select(select, []))?;
        let cast = |column: &Column| if column.storage == Storage::Instant { "::timestamptz" } else { "" };
        let columns: Vec<_> =
            all().map(|column| (column.sql.clone(), column.sql_type, cast(column))).collect();
        Ok(self.rows(&columns, Vec::new(), Arc::new(move |session, _| session.all_rows(&sql))))
    }

    /// Each column is its name, its type and a cast.
    fn rows(&mut self, columns: &[(String, SqlType, &str)], args: Vec<Expr>, rows: Host<Rows>) -> String {
        let json = self.placeholder(NVARCHAR_MAX);
        self.parameters.push(Parameter::Rows(args, rows));
        let cell = |(index, (name, sql_type, cast)): (usize, &(String, SqlType, &str))| {
            format!("{}{cast} AS {name}", self.json_cell("value", index, *sql_type))
        };
        let cells = columns.iter().enumerate().map(cell).collect::<Vec<_>>().join(", ");
        let each = match self.engine {
            Engine::Postgres => format!("jsonb_array_elements({json}::jsonb)"),
            Engine::Sqlite => format!("json_each({json})"),
        };
        format!("(WITH r AS MATERIALIZED (SELECT {cells} FROM {each}) SELECT * FROM r)")
    }
}

/// A query's columns, for a `SELECT` that is put around it.
pub(super) fn columns_of(query: &Query) -> Vec<Expr> {
    query.columns.iter().enumerate().map(|(index, column)| Expr::column(usize::MAX, index, column)).collect()
}

pub(super) fn has_aggregate(select: &Select) -> bool {
    select.items.iter().any(|item| item.any(&|part| matches!(part.op, Op::Aggregate(_))))
}
