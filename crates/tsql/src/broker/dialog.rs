//! `BEGIN DIALOG`, `SEND` and `END CONVERSATION`.

use rowtide_model::tsql::{SqlType, SqlValue};
use rowtide_queue::dialogs::{self, Definition, Endpoint, NewDialog};

use super::catalog::{END_DIALOG, ERROR, Objects, require_receive};
use super::{changing, now};
use crate::Session;
use crate::error::{Error, Result};
use crate::syntax::{BeginDialog, BrokerObject, Ending, Expr};
use crate::system::Given;
use crate::types::{self, NVARCHAR_MAX};

const GUID: SqlType = SqlType::UniqueIdentifier;
const MAX_DESCRIPTION_CHARACTERS: usize = 3000;

/// The values of a statement's operands. One that it lacks is NULL.
pub fn operands<const N: usize>(
    session: &mut Session,
    id: u64,
    operands: [(Option<&Expr>, SqlType); N],
) -> Result<[SqlValue; N]> {
    let given: Vec<_> =
        operands.iter().filter_map(|(value, sql_type)| Some(((*value)?, Some(*sql_type)))).collect();
    let mut values = session.operands(id, &given)?.into_iter().map(|(value, _)| value);
    Ok(operands.map(|(value, _)| value.and_then(|_| values.next()).unwrap_or_default()))
}

/// A handle or a group, as it is stored.
pub fn id_of(value: &SqlValue) -> Result<String> {
    match value {
        SqlValue::Guid(id) => Ok(id.to_string()),
        _ => Err(Error::new(8418, "The conversation handle is missing. Specify a conversation handle.")),
    }
}

pub fn no_dialog(handle: &str) -> Error {
    Error::new(8426, format!("The conversation handle \"{handle}\" is not found."))
}

/// An endpoint that the caller may use.
fn endpoint(session: &mut Session, objects: &Objects, handle: &SqlValue) -> Result<Endpoint> {
    let handle = id_of(handle)?;
    let found = if objects.0.queues.is_empty() { None } else { dialogs::find(changing(session)?, &handle)? };
    let (queue, endpoint) = found
        .and_then(|own| Some((objects.queue_of(&own.service)?, own)))
        .ok_or_else(|| no_dialog(&handle))?;
    require_receive(session, queue).map(|()| endpoint)
}

pub fn begin(session: &mut Session, id: u64, dialog: &BeginDialog) -> Result<()> {
    let text = |value| (Some(value), NVARCHAR_MAX);
    let related = (dialog.related.as_ref().map(|related| &related.id), GUID);
    let given = [
        text(&dialog.service),
        text(&dialog.far_service),
        text(&dialog.contract),
        related,
        (dialog.lifetime.as_ref(), SqlType::Int),
    ];
    let [service, far_service, contract, related, lifetime] = operands(session, id, given)?;

    let objects = Objects::load(session)?;
    let service = &objects.get(BrokerObject::Service, service.name().unwrap_or_default())?.name;
    let contract = &objects.get(BrokerObject::Contract, contract.name().unwrap_or_default())?.name;
    let far_service = far_service.text().filter(|name| (1..=256).contains(&name.chars().count()));
    let far_service =
        far_service.ok_or_else(|| Error::new(8423, "The target service's name is missing or too long."))?;
    objects.queue_of(service).map_or(Ok(()), |queue| require_receive(session, queue))?;
    let group = match &dialog.related {
        None => dialogs::new_id(),
        Some(given) if given.is_group => id_of(&related)?,
        Some(_) => endpoint(session, &objects, &related)?.group,
    };
    let now = now(session);
    let expires_at = match lifetime.int() {
        Some(seconds @ 1..) => Some(now + seconds * 1000),
        _ if dialog.lifetime.is_none() => None,
        _ => return Err(Error::new(8411, "The dialog lifetime must be a positive number of seconds.")),
    };

    let db = changing(session)?;
    let handle = dialogs::begin(db, NewDialog { service, far_service, contract, group, expires_at })?;
    if expires_at.is_some() {
        let own = dialogs::find(db, &handle)?.ok_or_else(|| no_dialog(&handle))?;
        dialogs::tell_itself(db, &own, ERROR, &expiry(), now, expires_at)?;
    }
    let sql_type = session.frame().program.variables[dialog.handle].sql_type;
    types::check_conversion(GUID, sql_type, false)?;
    let handle = types::convert(handle.into(), NVARCHAR_MAX, GUID, None)?;
    session.frame().values[dialog.handle] = types::convert(handle, GUID, sql_type, None)?;
    Ok(())
}

pub fn send(
    session: &mut Session,
    id: u64,
    handles: &[Expr],
    kind: &Expr,
    body: Option<&Expr>,
) -> Result<()> {
    let mut given = vec![(kind, Some(NVARCHAR_MAX))];
    given.extend(handles.iter().map(|handle| (handle, Some(GUID))).chain(body.map(|body| (body, None))));
    let mut values: Vec<_> = session.operands(id, &given)?.into_iter().map(|(value, _)| value).collect();
    let body = values.pop_if(|_| body.is_some());
    if body.as_ref().is_some_and(SqlValue::is_null) {
        return Err(Error::new(8433, "The message body may not be NULL. A zero-length string is allowed."));
    }
    let objects = Objects::load(session)?;
    let kind = &objects.get(BrokerObject::MessageType, values[0].name().unwrap_or_default())?.name;
    for handle in &values[1..] {
        let from = endpoint(session, &objects, handle)?;
        check_contract(&objects, &from, kind)?;
        send_one(session, &objects, &from, kind, body.as_ref().and_then(Given::bytes))?;
    }
    Ok(())
}

fn check_contract(objects: &Objects, from: &Endpoint, kind: &str) -> Result<()> {
    let Definition::Contract(usages) = &objects.get(BrokerObject::Contract, &from.contract)?.definition
    else {
        unreachable!("it is a contract")
    };
    let mut usages = usages.iter().filter(|usage| usage.message_type == kind).peekable();
    if usages.peek().is_none() {
        return Err(Error::new(
            8431,
            format!("The message type '{kind}' is not part of the service contract."),
        ));
    }
    if usages.any(|usage| if from.is_initiator { usage.by_initiator } else { usage.by_target }) {
        return Ok(());
    }
    let sender = if from.is_initiator { "TARGET" } else { "INITIATOR" };
    Err(Error::new(8432, format!("The message type '{kind}' is marked SENT BY {sender} in the contract.")))
}

fn send_one(
    session: &mut Session,
    objects: &Objects,
    from: &Endpoint,
    kind: &str,
    body: Option<&[u8]>,
) -> Result<()> {
    let ended = || {
        Error::new(8429, "The conversation endpoint is not in a valid state for SEND: the dialog has ended.")
    };
    let now = now(session);
    let db = changing(session)?;
    if !from.is_open(now) {
        return Err(ended());
    }
    if from.is_new() && !objects.accepts(&from.far_service, &from.contract) {
        let body = error_body(-8408, &lacks_contract(&from.far_service, &from.contract));
        return Ok(dialogs::refuse(db, from, ERROR, &body, now)?);
    }
    if !dialogs::send(db, from, kind, body, now, None)? {
        return Err(ended());
    }
    if from.is_new() && from.expires_at.is_some() {
        dialogs::send(db, from, ERROR, Some(&expiry()), now, from.expires_at)?;
    }
    Ok(())
}

pub fn end(session: &mut Session, id: u64, handle: &Expr, ending: &Ending) -> Result<()> {
    let error = |place: usize| if let Ending::Error(parts) = ending { Some(&parts[place]) } else { None };
    let given = [(Some(handle), GUID), (error(0), SqlType::Int), (error(1), NVARCHAR_MAX)];
    let [handle, code, description] = operands(session, id, given)?;
    let objects = Objects::load(session)?;
    let own = endpoint(session, &objects, &handle)?;
    match (ending, code.int(), description.text()) {
        (Ending::Plain, ..) => end_with(session, &own, END_DIALOG, None),
        (Ending::Cleanup, ..) => Ok(dialogs::end(changing(session)?, &own)?),
        (_, Some(code @ 1..), Some(text)) if text.chars().count() <= MAX_DESCRIPTION_CHARACTERS => {
            fail(session, &own, code, text)
        }
        _ => Err(Error::new(
            8424,
            "The error needs a code above zero and a description of up to 3000 characters.",
        )),
    }
}

/// Ends one side, and sends the other an error.
pub fn fail(session: &mut Session, own: &Endpoint, code: i64, description: &str) -> Result<()> {
    end_with(session, own, ERROR, Some(&error_body(code, description)))
}

fn end_with(session: &mut Session, own: &Endpoint, kind: &str, body: Option<&[u8]>) -> Result<()> {
    let now = now(session);
    let db = changing(session)?;
    if !own.is_new() && own.is_open(now) {
        dialogs::send(db, own, kind, body, now, None)?;
    }
    Ok(dialogs::end(db, own)?)
}

/// A service has been created. Dialogs that have waited for it fail if it lacks their contract.
pub fn refuse_waiting_dialogs(session: &mut Session, service: &str, contracts: &[String]) -> Result<()> {
    for target in dialogs::all_endpoints(changing(session)?)? {
        if target.service == service && !contracts.contains(&target.contract) {
            fail(session, &target, -8408, &lacks_contract(service, &target.contract))?;
        }
    }
    Ok(())
}

fn lacks_contract(service: &str, contract: &str) -> String {
    format!("Target service '{service}' does not support contract '{contract}'.")
}

fn expiry() -> Vec<u8> {
    error_body(-8489, "The dialog has exceeded the specified LIFETIME.")
}

/// XML in UTF-16, with an encoding mark.
fn error_body(code: i64, description: &str) -> Vec<u8> {
    let description = description.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let xml = format!(
        "\u{feff}<Error xmlns=\"{ERROR}\"><Code>{code}</Code><Description>{description}</Description></Error>"
    );
    xml.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
