//! What `SELECT` shows of queues, services and dialogs.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use rowtide_db::state::may_administer;
use rowtide_model::tsql::SqlValue;
use rowtide_queue::dialogs::{self, Definition, Endpoint, Message, Queue};

use super::catalog::{Objects, name_of};
use super::now;
use crate::catalog::Object;
use crate::error::{Error, Result};
use crate::extension::{Right, Rows};
use crate::syntax::{self, BrokerObject};
use crate::system::{Given, SystemView, row};
use crate::{Session, security};

/// The function behind each queue's view.
pub const MESSAGES: &str = "sys.fn_queue_messages";
/// What the running `RECEIVE` has taken.
pub const RECEIVED: &str = "sys.received_messages";

const MESSAGE_COLUMNS: &str = "status tinyint, priority tinyint, queuing_order bigint,
    conversation_group_id uniqueidentifier, conversation_handle uniqueidentifier, message_sequence_number bigint,
    service_name nvarchar(512), service_id int, service_contract_name nvarchar(256), service_contract_id int,
    message_type_name nvarchar(256), message_type_id int, validation nchar(2), message_body varbinary(max),
    message_enqueue_time datetime";

pub const VIEWS: &[SystemView] = &[
    SystemView { name: MESSAGES, parameters: "nvarchar(max)", columns: MESSAGE_COLUMNS, rows: messages },
    SystemView::new(RECEIVED, MESSAGE_COLUMNS, |session, _| Ok(session.broker.received.clone())),
    SystemView::new(
        "sys.service_queues",
        "name sysname, object_id int, schema_id int, type char(2), type_desc nvarchar(60), is_ms_shipped bit,
         max_readers smallint, activation_procedure nvarchar(776), is_activation_enabled bit, is_receive_enabled bit,
         is_enqueue_enabled bit, is_retention_enabled bit, is_poison_message_handling_enabled bit",
        queues,
    ),
    SystemView::new("sys.services", "name sysname, service_id int, principal_id int, service_queue_id int", services),
    SystemView::new("sys.service_contracts", "name sysname, service_contract_id int, principal_id int", contracts),
    SystemView::new(
        "sys.service_message_types",
        "name sysname, message_type_id int, principal_id int, validation char(2)",
        message_types,
    ),
    SystemView::new(
        "sys.conversation_endpoints",
        "conversation_handle uniqueidentifier, conversation_id uniqueidentifier, is_initiator bit,
         service_contract_id int, conversation_group_id uniqueidentifier, service_id int, lifetime datetime,
         state char(2), state_desc nvarchar(60), far_service nvarchar(256), send_sequence bigint",
        endpoints,
    ),
    SystemView::new(
        "sys.transmission_queue",
        "conversation_handle uniqueidentifier, to_service_name nvarchar(256), from_service_name nvarchar(256),
         service_contract_name nvarchar(256), enqueue_time datetime, message_sequence_number bigint,
         message_type_name nvarchar(256), message_body varbinary(max), transmission_status nvarchar(4000)",
        undelivered,
    ),
];

fn time(milliseconds: i64) -> Option<Timestamp> {
    Timestamp::from_millisecond(milliseconds).ok()
}

fn id(objects: &Objects, kind: BrokerObject, name: &str) -> Option<i32> {
    objects.exactly(kind, name).map(|object| object.id)
}

fn validation(definition: &Definition) -> Option<String> {
    if let Definition::MessageType { validation } = definition { Some(validation.to_string()) } else { None }
}

pub(super) fn message_row(objects: &Objects, to: &Endpoint, message: &Message) -> Vec<SqlValue> {
    const READY: i32 = 1;
    const PRIORITY: i32 = 5;
    let kind = objects.exactly(BrokerObject::MessageType, &message.kind);
    let mut row = row![READY, PRIORITY, message.id, to.group, to.handle, message.sequence];
    row.extend(row![to.service, id(objects, BrokerObject::Service, &to.service)]);
    row.extend(row![to.contract, id(objects, BrokerObject::Contract, &to.contract)]);
    row.extend(row![
        message.kind,
        kind.map(|kind| kind.id),
        kind.and_then(|kind| validation(&kind.definition))
    ]);
    row.extend(row![SqlValue::from(message.body.clone()), time(message.sent_at.max(message.due_at))]);
    row
}

/// Whether a message was sent while its queue was disabled, and so counts as not delivered yet.
fn is_held_back(queue: &Queue, message: &Message) -> bool {
    queue.disabled_at.is_some_and(|since| message.sent_at > since)
}

fn messages(session: &mut Session, arguments: &[SqlValue]) -> Result<Rows> {
    let name = syntax::parse_name(arguments[0].text().unwrap_or_default()).unwrap_or_default();
    let (objects, now) = (Objects::load(session)?, now(session));
    let queue = objects.queue(session, &name)?.ok_or_else(|| Error::invalid_object(&name))?;
    session.require(Right::Select, &name_of(queue))?;
    session.read(|db| {
        let (mut rows, mut endpoints) = (Rows::new(), HashMap::new());
        for service in objects.0.services_on(queue) {
            for message in dialogs::peek(db, service, now)?.iter().filter(|own| !is_held_back(queue, own)) {
                if !endpoints.contains_key(&message.handle) {
                    endpoints.insert(message.handle.clone(), dialogs::find(db, &message.handle)?);
                }
                rows.extend(endpoints[&message.handle].as_ref().map(|to| message_row(&objects, to, message)));
            }
        }
        Ok(rows)
    })
}

/// The id of a queue's view, if the caller may know of it.
fn object_id(session: &mut Session, queue: &Queue) -> Result<Option<i32>> {
    let Some(Object::Module(entry)) = session.object(&name_of(queue))? else { return Ok(None) };
    Ok(security::visible(session, vec![(*entry).clone()])?.pop().map(|entry| entry.id))
}

fn queues(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let (schemas, mut rows) = (session.look_up(crate::catalog::schemas)?, Rows::new());
    for queue in &Objects::load(session)?.0.queues {
        let Some(id) = object_id(session, queue)? else { continue };
        let schema = schemas.iter().find(|(_, name)| *name == queue.schema).map(|(id, _)| *id);
        let (activation, is_on) = (&queue.activation, queue.disabled_at.is_none());
        let mut row =
            row![queue.name, id, schema, "SQ", "SERVICE_QUEUE", false, i32::from(activation.max_readers)];
        row.extend(row![
            activation.procedure,
            activation.is_enabled,
            is_on,
            is_on,
            false,
            queue.handles_poison
        ]);
        rows.push(row);
    }
    Ok(rows)
}

fn services(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let (objects, mut rows) = (Objects::load(session)?, Rows::new());
    for service in objects.all(BrokerObject::Service) {
        let queue =
            objects.queue_of(&service.name).map(|queue| object_id(session, queue)).transpose()?.flatten();
        rows.extend(queue.map(|queue| row![service.name, service.id, 1, queue]));
    }
    Ok(rows)
}

fn contracts(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    Ok(Objects::load(session)?.all(BrokerObject::Contract).map(|own| row![own.name, own.id, 1]).collect())
}

fn message_types(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let objects = Objects::load(session)?;
    Ok(objects
        .all(BrokerObject::MessageType)
        .map(|own| row![own.name, own.id, 1, validation(&own.definition)])
        .collect())
}

/// Only the database's owner sees any.
fn visible_endpoints(session: &mut Session) -> Result<Vec<Endpoint>> {
    let is_owner = security::require_owner(session).is_ok();
    session.read(|db| match is_owner && dialogs::is_installed(db)? && may_administer(db)? {
        true => Ok(dialogs::all_endpoints(db)?),
        false => Ok(Vec::new()),
    })
}

fn endpoints(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let (objects, now) = (Objects::load(session)?, now(session));
    let shown = |own: Endpoint| {
        let service = id(&objects, BrokerObject::Service, &own.service)?;
        let (state, described) = match own.is_open(now) {
            true if own.is_new() => ("SO", "STARTED_OUTBOUND"),
            true => ("CO", "CONVERSING"),
            false => ("DI", "DISCONNECTED_INBOUND"),
        };
        // Both sides have it, and it gives away neither's handle.
        let halves =
            if own.is_initiator { [&own.handle, &own.far_handle] } else { [&own.far_handle, &own.handle] };
        let dialog = format!("{}{}", halves[0].get(..18)?, halves[1].get(18..)?);
        let mut row =
            row![own.handle, dialog, own.is_initiator, id(&objects, BrokerObject::Contract, &own.contract)];
        row.extend(row![
            own.group,
            service,
            own.expires_at.and_then(time),
            state,
            described,
            own.far_service,
            own.sent
        ]);
        Some(row)
    };
    Ok(visible_endpoints(session)?.into_iter().filter_map(shown).collect())
}

fn undelivered(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let (objects, endpoints, mut rows) = (Objects::load(session)?, visible_endpoints(session)?, Rows::new());
    let by_handle: HashMap<_, _> = endpoints.iter().map(|own| (&own.handle, own)).collect();
    for service in endpoints.iter().map(|own| &own.service).collect::<BTreeSet<_>>() {
        let queue = objects.queue_of(service);
        let status = match queue {
            Some(queue) if queue.disabled_at.is_none() => continue,
            Some(_) => "The target queue is disabled.",
            None => "The target service name could not be found.",
        };
        for message in session.read(|db| Ok(dialogs::waiting_for(db, service)?))? {
            let is_waiting = queue.is_none_or(|queue| is_held_back(queue, &message));
            let Some(to) = by_handle.get(&message.handle).filter(|_| is_waiting) else { continue };
            let mut row = row![to.far_handle, service, to.far_service, to.contract, time(message.sent_at)];
            row.extend(row![message.sequence, message.kind, SqlValue::from(message.body), status]);
            rows.push(row);
        }
    }
    Ok(rows)
}
