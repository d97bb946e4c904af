//! Writing one table's rows into its index.

use rowtide_db::{Result, Value};

use super::client::Client;
use super::documents::{self, Format, LOAD};
use super::index::Record;
use super::view::{View, Viewer};
use crate::json;
use crate::rows::Rows;
use crate::shape::Shape;
use crate::target::rejected::{Rejected, refusal};

/// A request ends with the document that takes it past this. Large tasks index fastest.
const REQUEST_BYTES: usize = 8 << 20;
const KEYS_IN_ONE_LOOK_UP: usize = 500;
const KEYS_IN_ONE_DELETE: usize = 50_000;

pub(super) struct Writer<'a> {
    pub client: &'a Client,
    pub record: &'a Record,
    pub shape: &'a Shape,
    pub step: usize,
    /// The index's primary key, which is either a column or ours.
    pub primary_key: &'a str,
    pub format: Format,
    pub view: Option<(&'a View, &'a mut Viewer)>,
    pub rejected: &'a mut Rejected,
}

struct Document {
    json: Vec<u8>,
    /// As the step has it.
    row: Vec<Value>,
}

impl Writer<'_> {
    pub fn delete(&self, keys: &Rows) -> Result<()> {
        in_batches(keys, KEYS_IN_ONE_DELETE, |keys| {
            self.record
                .delete_documents(self.client, &keys.iter().map(|key| self.id(key)).collect::<Vec<_>>())
        })
    }

    pub fn put(&mut self, parts: &[&Rows]) -> Result<()> {
        let (mut documents, mut bytes, mut absent) = (Vec::new(), 0, Vec::new());
        let batch_size = if self.view.is_some() { KEYS_IN_ONE_LOOK_UP } else { 1 };
        for rows in parts {
            in_batches(rows, batch_size, |rows| {
                for document in self.documents(rows, &mut absent)? {
                    bytes += document.json.len();
                    documents.push(document);
                }
                if bytes >= REQUEST_BYTES || absent.len() >= KEYS_IN_ONE_DELETE {
                    bytes = 0;
                    self.send(&std::mem::take(&mut documents))?;
                    self.record.delete_documents(self.client, &std::mem::take(&mut absent))?;
                }
                Ok(())
            })?;
        }
        self.send(&documents)?;
        self.record.delete_documents(self.client, &absent)
    }

    /// Adds to `absent` the ids of the rows that the view lacks.
    fn documents(&mut self, rows: Vec<Vec<Value>>, absent: &mut Vec<String>) -> Result<Vec<Document>> {
        let key = |row: &Vec<Value>| self.shape.key.iter().map(|&place| row[place].clone()).collect();
        let keys: Vec<Vec<_>> = rows.iter().map(key).collect();
        let viewed = self.view.as_mut().map(|(view, db)| view.rows(db, &keys)).transpose()?;
        let mut documents = Vec::new();
        for (row, key) in rows.into_iter().zip(keys) {
            let id = documents::id(&key);
            let Some(values) = viewed.as_ref().map_or(Some(&row), |viewed| viewed.get(&id)) else {
                absent.push(self.id(&key));
                continue;
            };
            let mut json = b"{".to_vec();
            self.format.write(&mut json, values)?;
            if !self.has_own_key() {
                json.extend(format!(r#"{}:"{id}","#, json::write(&self.primary_key)).bytes());
            }
            json.extend(format!(r#""{LOAD}":{}}}"#, self.record.load).bytes());
            documents.push(Document { json, row });
        }
        Ok(documents)
    }

    fn has_own_key(&self) -> bool {
        self.primary_key != documents::KEY
    }

    fn id(&self, key: &[Value]) -> String {
        if self.has_own_key() { key[0].to_string() } else { documents::id(key) }
    }

    /// A task fails as a whole, so halves of it are tried to find the documents at fault.
    fn send(&mut self, documents: &[Document]) -> Result<()> {
        if documents.is_empty() {
            return Ok(());
        }
        let query =
            if self.has_own_key() { String::new() } else { format!("?primaryKey={}", documents::KEY) };
        let list = documents.iter().map(|document| &document.json[..]).collect::<Vec<_>>().join(&b',');
        let path = format!("/indexes/{}/documents{query}", self.record.index);
        match (self.client.write(&path, &[b"[", &list[..], b"]"].concat())?, documents) {
            (Ok(()), _) => Ok(()),
            (Err(failure), _) if !failure.is_due_to_a_document() => Err(failure.into()),
            (Err(failure), [Document { row, .. }]) => {
                let error = refusal("Meilisearch", self.shape, row, &failure.message, "correct the row");
                self.rejected.add(self.step, row.clone(), error)?;
                self.rejected.outcome()
            }
            (Err(_), _) => {
                let (first, second) = documents.split_at(documents.len() / 2);
                self.send(first).and_then(|()| self.send(second))
            }
        }
    }
}

fn in_batches(rows: &Rows, size: usize, mut visit: impl FnMut(Vec<Vec<Value>>) -> Result<()>) -> Result<()> {
    let mut rows = rows.values().peekable();
    while rows.peek().is_some() {
        visit(rows.by_ref().take(size).collect::<Result<_>>()?)?;
    }
    Ok(())
}
