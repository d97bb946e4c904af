//! `CREATE`, `ALTER` and `DROP` of services, contracts and message types.

use rowtide_queue::dialogs::{self, Definition, FIRST_OBJECT_ID, Object, Usage};

use super::catalog::Objects;
use super::{changing, dialog, queue};
use crate::Session;
use crate::error::{Error, Result};
use crate::security::{self, not_found};
use crate::syntax::{BrokerDefinition, BrokerObject, ObjectName};

pub fn run(session: &mut Session, definition: &BrokerDefinition) -> Result<()> {
    security::require_owner(session)?;
    session.write(|db| Ok(dialogs::install(db)?))?;
    let objects = &Objects::load(session)?;
    match definition {
        BrokerDefinition::CreateMessageType(name, validation) => {
            create(session, objects, name, Definition::MessageType { validation: *validation })
        }
        BrokerDefinition::CreateContract(name, usages) => {
            check_usages(objects, usages)?;
            create(session, objects, name, Definition::Contract(usages.clone()))
        }
        BrokerDefinition::CreateService { name, queue, contracts } => {
            let definition = service(session, objects, queue, contracts.clone())?;
            create(session, objects, name, definition)?;
            dialog::refuse_waiting_dialogs(session, name, contracts)
        }
        BrokerDefinition::AlterService { name, queue, contracts } => {
            alter_service(session, objects, name, queue.as_ref(), contracts)
        }
        BrokerDefinition::Drop(kind, name) => drop_object(session, objects, *kind, name),
        BrokerDefinition::CreateQueue(name, options) => queue::create(session, objects, name, options),
        BrokerDefinition::AlterQueue(name, options) => queue::alter(session, objects, name, options),
        BrokerDefinition::DropQueue(name) => queue::remove(session, objects, name),
    }
}

fn existing<'a>(objects: &'a Objects, kind: BrokerObject, name: &str) -> Result<&'a Object> {
    objects.find(kind, name).ok_or_else(|| not_found(kind.name(), name))
}

fn create(session: &mut Session, objects: &Objects, name: &str, definition: Definition) -> Result<()> {
    let object = Object { id: 0, name: name.into(), definition };
    if objects.find(BrokerObject::of(&object), name).is_some() {
        return Err(Error::name_taken(name));
    }
    Ok(object.store(changing(session)?)?)
}

fn check_usages(objects: &Objects, usages: &[Usage]) -> Result<()> {
    for usage in usages {
        existing(objects, BrokerObject::MessageType, &usage.message_type)?;
    }
    match usages.iter().any(|usage| usage.by_initiator) {
        true => Ok(()),
        false => Err(Error::new(9677, "A contract must have at least one message SENT BY INITIATOR or ANY.")),
    }
}

fn service(
    session: &mut Session,
    objects: &Objects,
    queue: &ObjectName,
    contracts: Vec<String>,
) -> Result<Definition> {
    for contract in &contracts {
        existing(objects, BrokerObject::Contract, contract)?;
    }
    Ok(Definition::Service { queue: queue::existing(session, objects, queue)?.id, contracts })
}

fn alter_service(
    session: &mut Session,
    objects: &Objects,
    name: &str,
    new_queue: Option<&ObjectName>,
    changes: &[(String, bool)],
) -> Result<()> {
    let mut object = existing(objects, BrokerObject::Service, name)?.clone();
    let Definition::Service { queue, contracts } = &mut object.definition else {
        unreachable!("it is a service")
    };
    for (contract, is_added) in changes {
        existing(objects, BrokerObject::Contract, contract)?;
        contracts.retain(|own| own != contract);
        contracts.extend(is_added.then(|| contract.clone()));
    }
    if let Some(name) = new_queue {
        *queue = queue::existing(session, objects, name)?.id;
    }
    Ok(object.store(changing(session)?)?)
}

fn drop_object(session: &mut Session, objects: &Objects, kind: BrokerObject, name: &str) -> Result<()> {
    let object = existing(objects, kind, name)?;
    let uses = |other: &&Object| match (kind, &other.definition) {
        (BrokerObject::MessageType, Definition::Contract(usages)) => {
            usages.iter().any(|own| own.message_type == name)
        }
        (BrokerObject::Contract, Definition::Service { contracts, .. }) => {
            contracts.iter().any(|own| own == name)
        }
        _ => false,
    };
    if let Some(user) =
        objects.0.objects.iter().find(uses).or(Some(object).filter(|own| own.id < FIRST_OBJECT_ID))
    {
        let user = if user.id < FIRST_OBJECT_ID { "the broker itself" } else { &user.name };
        return Err(in_use(kind.name(), name, user));
    }
    for endpoint in dialogs::all_endpoints(changing(session)?)? {
        if kind == BrokerObject::Contract && endpoint.contract == name {
            return Err(in_use(kind.name(), name, "an open dialog"));
        } else if kind == BrokerObject::Service && endpoint.service == object.name {
            dialog::fail(session, &endpoint, -8469, "Remote service has been dropped.")?;
        }
    }
    Ok(object.remove(changing(session)?)?)
}

pub fn in_use(kind: &str, name: impl std::fmt::Display, user: &str) -> Error {
    Error::new(3716, format!("The {kind} '{name}' cannot be dropped because it is used by {user}."))
}
