//! Queues, services, contracts and message types. Everyone may read them, and an administrator change them.

use rowtide_db::{Connection, Error, Result, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Lower ids are left for what is built in.
pub const FIRST_OBJECT_ID: i32 = 65536;

#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// Zero until it is stored.
    pub id: i32,
    pub schema: String,
    pub name: String,
    /// The view whose privileges are the queue's, as SQL.
    pub relation: String,
    pub disabled_at: Option<i64>,
    /// Five rollbacks in a row disable it.
    pub handles_poison: bool,
    pub rollbacks: i32,
    pub activation: Activation,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activation {
    pub is_enabled: bool,
    pub procedure: Option<String>,
    pub max_readers: u16,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub id: i32,
    pub name: String,
    pub definition: Definition,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Definition {
    MessageType {
        validation: char,
    },
    Contract(Vec<Usage>),
    /// It is the target of dialogs on these contracts only.
    Service {
        queue: i32,
        contracts: Vec<String>,
    },
}

/// Who may send a type of message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub message_type: String,
    pub by_initiator: bool,
    pub by_target: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub queues: Vec<Queue>,
    pub objects: Vec<Object>,
}

fn parsed<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::failed(format!("a stored queue or service is damaged: {error}")))
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these are plain values")
}

impl Catalog {
    /// Empty where nothing is installed.
    pub fn load(db: &mut Connection) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        if !super::is_installed(db)? {
            return Ok(catalog);
        }
        let queues: Vec<(_, _, _, _, _, _, _, String)> =
            db.query("SELECT * FROM rowtide.dialog_queues ORDER BY id", &[])?;
        for (id, schema, name, relation, disabled_at, handles_poison, rollbacks, activation) in queues {
            let activation = parsed(&activation)?;
            catalog.queues.push(Queue {
                id,
                schema,
                name,
                relation,
                disabled_at,
                handles_poison,
                rollbacks,
                activation,
            });
        }
        let objects: Vec<(_, _, String)> =
            db.query("SELECT id, name, definition FROM rowtide.dialog_objects ORDER BY id", &[])?;
        for (id, name, definition) in objects {
            catalog.objects.push(Object { id, name, definition: parsed(&definition)? });
        }
        Ok(catalog)
    }

    /// The names of a queue's services.
    pub fn services_on(&self, queue: &Queue) -> Vec<&str> {
        let services = self.objects.iter().filter(|object| object.queue() == Some(queue.id));
        services.map(|service| service.name.as_str()).collect()
    }
}

impl Queue {
    /// Adds it, or replaces the one with its id.
    pub fn store(&self, db: &mut Connection) -> Result<()> {
        let Queue { id, schema, name, relation, disabled_at, handles_poison, rollbacks, activation } = self;
        db.execute(
            "INSERT INTO rowtide.dialog_queues
             SELECT coalesce(nullif($1, 0), max(id) + 1, 1), $2, $3, $4, $5, $6, $7, $8 FROM rowtide.dialog_queues WHERE true
             ON CONFLICT (id) DO UPDATE SET disabled_at = $5, handles_poison = $6, rollbacks = $7, activation = $8",
            params![*id, schema, name, relation, *disabled_at, *handles_poison, *rollbacks, json(activation)],
        )
        .map(drop)
    }

    pub fn remove(&self, db: &mut Connection) -> Result<()> {
        db.execute("DELETE FROM rowtide.dialog_queues WHERE id = $1", params![self.id]).map(drop)
    }
}

impl Object {
    /// Of a service.
    pub fn queue(&self) -> Option<i32> {
        if let Definition::Service { queue, .. } = self.definition { Some(queue) } else { None }
    }

    /// Adds it if its id is zero, and else replaces the one with its id.
    pub fn store(&self, db: &mut Connection) -> Result<()> {
        db.execute(
            "INSERT INTO rowtide.dialog_objects
             SELECT coalesce(nullif($1, 0), max(id) + 1, $2), $3, $4, $5 FROM rowtide.dialog_objects WHERE true
             ON CONFLICT (id) DO UPDATE SET definition = $4, queue = $5",
            params![self.id, FIRST_OBJECT_ID, &self.name, json(&self.definition), self.queue()],
        )
        .map(drop)
    }

    pub fn remove(&self, db: &mut Connection) -> Result<()> {
        db.execute("DELETE FROM rowtide.dialog_objects WHERE id = $1", params![self.id]).map(drop)
    }
}
