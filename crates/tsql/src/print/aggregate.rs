//! Aggregates, windows and order.

use rowtide_db::Engine;

use super::expression::{Compared, unpadded};
use super::{Printer, postgres_type};
use crate::error::Result;
use crate::tree::{Aggregate, AggregateFunction, Expr, Order, Window};
use crate::types::{Family, family};

impl Printer {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate, call: &Expr) -> Result<String> {
        // Inside a plain aggregate, a key is the value of one row again.
        let keys = if aggregate.window.is_none() { std::mem::take(&mut self.group_keys) } else { Vec::new() };
        let sql = self.aggregate_call(aggregate, call);
        self.group_keys.extend(keys);
        sql
    }

    fn aggregate_call(&mut self, aggregate: &Aggregate, call: &Expr) -> Result<String> {
        let over =
            aggregate.window.as_ref().map(|window| self.window(window)).transpose()?.unwrap_or_default();
        let name = match aggregate.function {
            AggregateFunction::Min => return self.extreme("min", call, &over),
            AggregateFunction::Max => return self.extreme("max", call, &over),
            AggregateFunction::Count if call.args.is_empty() => return Ok(format!("count(*){over}")),
            AggregateFunction::Count => "count",
            AggregateFunction::Sum if self.engine == Engine::Sqlite && family(call.ty) == Family::Exact => {
                "tsql_sum"
            }
            AggregateFunction::Sum => "sum",
            AggregateFunction::StringAgg => "string_agg",
            AggregateFunction::Window(name) => name,
        };
        let args = match aggregate.is_distinct {
            true => format!("DISTINCT {}", self.keys(&call.args, false)?.join(", ")),
            false => self.list(&call.args, Self::value)?.join(", "),
        };
        let sql = format!("{name}({args}{}){over}", self.order_by(&aggregate.order)?);
        Ok(if self.is_postgres() { format!("({sql})::{}", postgres_type(call.ty)) } else { sql })
    }

    fn extreme(&mut self, name: &str, call: &Expr, over: &str) -> Result<String> {
        let key = self.keys(&call.args, true)?.remove(0);
        Ok(match (self.engine, family(call.ty)) {
            (Engine::Postgres, Family::Text) => unpadded(&format!("({name}({key}){over})")),
            (Engine::Postgres, Family::Binary) => format!("(pg_temp.tsql_{name}({key}){over})"),
            (Engine::Postgres, Family::Guid) => {
                let sortable = format!("{key}::text || {}", self.value(&call.args[0])?);
                format!("right({name}(({sortable}) COLLATE \"C\"){over}, 36)::uuid")
            }
            (Engine::Postgres, Family::Offset) => {
                let sortable =
                    format!("to_char({key}, 'YYYYMMDDHH24MISSUS') || {}", self.value(&call.args[0])?);
                format!("substr({name}(({sortable}) COLLATE \"C\"){over}, 21)")
            }
            _ => format!("{name}({key}){over}"),
        })
    }

    fn window(&mut self, window: &Window) -> Result<String> {
        let partition = window.partition.iter().filter(|key| key.varies);
        let partition = self.list(partition, |printer, key| printer.key(key, Compared::of([key], false)))?;
        let partition = if partition.is_empty() {
            String::new()
        } else {
            format!("PARTITION BY {}", partition.join(", "))
        };
        Ok(format!(
            " OVER ({partition}{} {})",
            self.order_by(&window.order)?,
            window.frame.as_deref().unwrap_or("")
        ))
    }

    /// NULL comes first. Saying so where none can occur would keep PostgreSQL from using an index.
    pub(super) fn order_by(&mut self, order: &[Order]) -> Result<String> {
        let keys = self.list(
            order.iter().filter(|key| key.value.varies),
            |printer, Order { value, is_descending }| {
                let nulls = match (printer.is_postgres() && value.is_nullable, is_descending) {
                    (false, _) => "",
                    (true, false) => " NULLS FIRST",
                    (true, true) => " NULLS LAST",
                };
                Ok(format!(
                    "{}{}{nulls}",
                    printer.key(value, Compared::of([value], true))?,
                    if *is_descending { " DESC" } else { "" }
                ))
            },
        )?;
        Ok(if keys.is_empty() { String::new() } else { format!(" ORDER BY {}", keys.join(", ")) })
    }
}
