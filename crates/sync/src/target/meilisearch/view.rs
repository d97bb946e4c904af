//! A view of the source that gives a table's documents, looked up by the table's key.

use std::collections::HashMap;
use std::ops::ControlFlow;

use rowtide_db::{Connection, Error, Result, Value, catalog, quote};
use rowtide_model::TableName;
use rowtide_sqlserver::{self as sqlserver, Column, Server};

use super::documents;
use crate::Job;
use crate::shape::{Field, Shape};

/// The database that has the views.
pub(super) enum Viewer {
    Home(Box<Connection>),
    SqlServer(Box<Server>),
}

pub(super) struct View {
    name: TableName,
    /// Each one's name and type.
    pub columns: Vec<(String, String)>,
    /// The same as a SQL Server has them, if it is there.
    native: Vec<Column>,
    key: Vec<usize>,
}

impl Viewer {
    pub fn connect(job: &Job) -> Result<Viewer> {
        Ok(match &job.server {
            Some(url) => Viewer::SqlServer(Server::connect(url)?.into()),
            None => Viewer::Home(job.source.connect()?.into()),
        })
    }
}

impl View {
    pub fn find(viewer: &mut Viewer, text: &str, shape: &Shape) -> Result<View> {
        let mut view = match viewer {
            Viewer::Home(db) => View::in_home(db, text)?,
            Viewer::SqlServer(server) => View::in_server(server, text)?,
        };
        let is_blind = !view.native.is_empty();
        let place = |field: &Field| {
            let is_it =
                |name: &String| *name == field.name || is_blind && name.eq_ignore_ascii_case(&field.name);
            view.columns.iter().position(|(name, _)| is_it(name)).ok_or_else(|| {
                Error::invalid(format!("{} lacks {}, of the key of {}", view.name, field.name, shape.source))
                    .fix("select that column in the view, under the same name")
            })
        };
        view.key = shape.key_fields().map(place).collect::<Result<_>>()?;
        Ok(view)
    }

    fn in_home(db: &mut Connection, text: &str) -> Result<View> {
        let view = catalog::find(db, text)?;
        let columns = view.columns.into_iter().map(|column| (column.name, column.portable_type)).collect();
        Ok(View { name: view.name, columns, native: Vec::new(), key: Vec::new() })
    }

    fn in_server(server: &mut Server, text: &str) -> Result<View> {
        let view = sqlserver::catalog::find_view(server, text)?;
        let column = |column: &Column| match column.portable_type() {
            Some(type_name) => Ok((column.name.clone(), type_name)),
            None => {
                Err(Error::invalid(format!("the values of {}.{} have no one type", view.name, column.name))
                    .fix("cast it in the view"))
            }
        };
        let columns = view.columns.iter().map(column).collect::<Result<_>>()?;
        Ok(View { name: view.name, columns, native: view.columns, key: Vec::new() })
    }

    /// The view's rows with these keys, by their ids.
    pub fn rows(&self, viewer: &mut Viewer, keys: &[Vec<Value>]) -> Result<HashMap<String, Vec<Value>>> {
        let mut rows = HashMap::new();
        let mut add = |row: Vec<Value>| {
            let id = documents::id(self.key.iter().map(|&place| &row[place]));
            match rows.insert(id.clone(), row) {
                None => Ok(()),
                Some(_) => Err(Error::invalid(format!("{} has several rows with the key {id}", self.name))
                    .fix("group the view by the table's key")),
            }
        };
        match viewer {
            Viewer::Home(db) => {
                let query = self.home_query(db, keys);
                db.stream(&query, |row| add(row).map(ControlFlow::Continue))?
            }
            Viewer::SqlServer(server) => server.stream(&self.server_query(keys), add)?,
        }
        Ok(rows)
    }

    fn home_query(&self, db: &Connection, keys: &[Vec<Value>]) -> String {
        let engine = db.engine();
        let tuple = |key: &Vec<Value>| format!("({})", list(key.iter().map(|part| engine.literal(part))));
        format!(
            "SELECT {} FROM {} WHERE ({}) IN ({}{})",
            list(self.columns.iter().map(|(name, _)| quote(name))),
            engine.table(&self.name),
            list(self.key.iter().map(|&place| quote(&self.columns[place].0))),
            engine.pick("", "VALUES "),
            list(keys.iter().map(tuple)),
        )
    }

    /// T-SQL compares no rows.
    fn server_query(&self, keys: &[Vec<Value>]) -> String {
        let key = || self.key.iter().map(|&place| &self.native[place]);
        let literal = |(column, value): (&Column, &Value)| column.literal(value);
        let tuple = |values: &Vec<Value>| format!("({})", list(key().zip(values).map(literal)));
        let same_key: Vec<_> = key().map(|column| format!("v.{0} = k.{0}", quote(&column.name))).collect();
        format!(
            "SELECT {} FROM {} v JOIN (SELECT DISTINCT * FROM (VALUES {}) given ({})) k ON {}",
            list(self.native.iter().map(|column| column.select(&format!("v.{}", quote(&column.name))))),
            sqlserver::sql::table(&self.name),
            list(keys.iter().map(tuple)),
            list(key().map(|column| quote(&column.name))),
            same_key.join(" AND "),
        )
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
