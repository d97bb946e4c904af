//! A view of the source that gives a table's documents, looked up by the table's key.

use std::collections::HashMap;
use std::ops::ControlFlow;

use rowtide_db::{Connection, Error, Result, Value, catalog, quote};

use super::documents;
use crate::shape::Shape;

pub(super) struct View {
    name: String,
    /// Each one's name and type.
    pub columns: Vec<(String, String)>,
    key: Vec<usize>,
}

impl View {
    pub fn find(db: &mut Connection, name: &str, shape: &Shape) -> Result<View> {
        let view = catalog::find(db, name)?;
        let place = |field: &crate::shape::Field| {
            view.columns.iter().position(|column| column.name == field.name).ok_or_else(|| {
                Error::invalid(format!("{} lacks {}, of the key of {}", view.name, field.name, shape.source))
                    .fix("select that column in the view, under the same name")
            })
        };
        Ok(View {
            name: shape.engine.table(&view.name),
            columns: view.columns.iter().map(|it| (it.name.clone(), it.portable_type.clone())).collect(),
            key: shape.key_fields().map(place).collect::<Result<_>>()?,
        })
    }

    /// The view's rows with these keys, by their ids.
    pub fn rows(&self, db: &mut Connection, keys: &[Vec<Value>]) -> Result<HashMap<String, Vec<Value>>> {
        let engine = db.engine();
        let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(", ");
        let tuple =
            |key: &Vec<Value>| format!("({})", list(&mut key.iter().map(|part| engine.literal(part))));
        let query = format!(
            "SELECT {} FROM {} WHERE ({}) IN ({}{})",
            list(&mut self.columns.iter().map(|(name, _)| quote(name))),
            self.name,
            list(&mut self.key.iter().map(|&place| quote(&self.columns[place].0))),
            engine.pick("", "VALUES "),
            list(&mut keys.iter().map(tuple)),
        );
        let mut rows = HashMap::new();
        db.stream(&query, |row| {
            let id = documents::id(self.key.iter().map(|&place| &row[place]));
            match rows.insert(id.clone(), row) {
                None => Ok(ControlFlow::Continue(())),
                Some(_) => Err(Error::invalid(format!("{} has several rows with the key {id}", self.name))
                    .fix("group the view by the table's key")),
            }
        })?;
        Ok(rows)
    }
}
