//! Finding a database's queues, services, contracts and message types.

use rowtide_queue::dialogs::{Catalog, Definition, Object, Queue, Usage};

use crate::Session;
use crate::error::{Error, Result};
use crate::extension::Right;
use crate::syntax::{BrokerObject, ObjectName, same_name};

/// The name of the built-in contract, and of its one message type.
pub const DEFAULT: &str = "DEFAULT";
pub const END_DIALOG: &str = "http://schemas.microsoft.com/SQL/ServiceBroker/EndDialog";
pub const ERROR: &str = "http://schemas.microsoft.com/SQL/ServiceBroker/Error";

/// The catalog, with what every database has.
pub struct Objects(pub Catalog);

impl BrokerObject {
    pub(super) fn name(self) -> &'static str {
        match self {
            BrokerObject::MessageType => "message type",
            BrokerObject::Contract => "contract",
            BrokerObject::Service => "service",
        }
    }

    pub(super) fn of(object: &Object) -> BrokerObject {
        match object.definition {
            Definition::MessageType { .. } => BrokerObject::MessageType,
            Definition::Contract(_) => BrokerObject::Contract,
            Definition::Service { .. } => BrokerObject::Service,
        }
    }
}

impl Objects {
    pub fn load(session: &mut Session) -> Result<Objects> {
        session.look_up(|db| Ok(Objects::new(Catalog::load(db)?)))
    }

    /// The ids are SQL Server's.
    fn new(mut catalog: Catalog) -> Objects {
        let any = Usage { message_type: DEFAULT.into(), by_initiator: true, by_target: true };
        let built_in = [
            (1, ERROR, Definition::MessageType { validation: 'X' }),
            (2, END_DIALOG, Definition::MessageType { validation: 'E' }),
            (14, DEFAULT, Definition::MessageType { validation: 'N' }),
            (6, DEFAULT, Definition::Contract(vec![any])),
        ];
        catalog
            .objects
            .splice(..0, built_in.map(|(id, name, definition)| Object { id, name: name.into(), definition }));
        Objects(catalog)
    }

    pub fn all(&self, kind: BrokerObject) -> impl Iterator<Item = &Object> {
        self.0.objects.iter().filter(move |object| BrokerObject::of(object) == kind)
    }

    /// The name counts byte for byte, as that of a dialog's target does.
    pub fn exactly(&self, kind: BrokerObject, name: &str) -> Option<&Object> {
        self.all(kind).find(|object| object.name == name)
    }

    /// Only a service's name may differ in letter case.
    pub fn find(&self, kind: BrokerObject, name: &str) -> Option<&Object> {
        let is_named = |object: &&Object| kind == BrokerObject::Service && same_name(&object.name, name);
        self.exactly(kind, name).or_else(|| self.all(kind).find(is_named))
    }

    /// For a dialog's statements.
    pub fn get(&self, kind: BrokerObject, name: &str) -> Result<&Object> {
        self.find(kind, name)
            .ok_or_else(|| Error::new(208, format!("Invalid {} name '{name}'.", kind.name())))
    }

    pub fn queue_of(&self, service: &str) -> Option<&Queue> {
        let id = self.exactly(BrokerObject::Service, service)?.queue()?;
        self.0.queues.iter().find(|queue| queue.id == id)
    }

    /// The queue that a name in the session's database means.
    pub fn queue(&self, session: &mut Session, name: &ObjectName) -> Result<Option<&Queue>> {
        session.check_catalog()?;
        let Some(crate::catalog::Object::Module(entry)) = session.object(name)? else { return Ok(None) };
        Ok(self.0.queues.iter().find(|queue| (&queue.schema, &queue.name) == (&entry.schema, &entry.name)))
    }

    /// Whether a dialog on this contract may have the service as its target. One that does not exist yet may.
    pub fn accepts(&self, service: &str, contract: &str) -> bool {
        match self.exactly(BrokerObject::Service, service).map(|service| &service.definition) {
            Some(Definition::Service { contracts, .. }) => contracts.iter().any(|own| own == contract),
            _ => true,
        }
    }
}

pub fn name_of(queue: &Queue) -> ObjectName {
    ObjectName { schema: Some(queue.schema.clone()), name: queue.name.clone(), ..ObjectName::default() }
}

/// PostgreSQL checks for itself, in each operation on the queue.
pub fn require_receive(session: &mut Session, queue: &Queue) -> Result<()> {
    session.require(Right::Delete, &name_of(queue)).map_err(|mut error| {
        error.sql.message = error.sql.message.replacen("The DELETE permission", "The RECEIVE permission", 1);
        error
    })
}
