//! `CREATE`, `ALTER` and `DROP QUEUE`.

use rowtide_model::tsql::{bracketed, text_literal};
use rowtide_queue::dialogs::{Activation, Queue};

use super::catalog::{Objects, name_of};
use super::define::in_use;
use super::{changing, now, views};
use crate::catalog::{Entry, Object};
use crate::error::{Error, Result};
use crate::security::{has_other_owner, not_found};
use crate::syntax::{ObjectKind, ObjectName, QueueOption, SchemaStatement, StatementKind};
use crate::{Session, linked};

/// How the text of a queue's view starts.
const MARK: &str = "/* queue */";

pub fn is_queue(entry: &Entry) -> bool {
    entry.kind == ObjectKind::View && entry.note.as_deref().is_some_and(|text| text.starts_with(MARK))
}

/// Refuses `ALTER VIEW` and `DROP VIEW` of a queue.
pub fn protect_queues(session: &mut Session, statement: &SchemaStatement) -> Result<()> {
    let names = match statement {
        SchemaStatement::Drop { kind: ObjectKind::View, names, .. } => &names[..],
        SchemaStatement::Module(module) if module.may_alter => std::slice::from_ref(&module.name),
        _ => return Ok(()),
    };
    for name in names {
        if matches!(session.object(name)?, Some(Object::Module(entry)) if is_queue(&entry)) {
            return Err(Error::new(3705, format!("'{name}' is a queue. Use ALTER QUEUE or DROP QUEUE.")));
        }
    }
    Ok(())
}

fn refuse_other_database(session: &mut Session, name: &ObjectName) -> Result<()> {
    match session.database_of(name)?.as_ref() == Some(&session.database) {
        true => Ok(()),
        false => Err(Error::unsupported(format_args!("defining {name} from another database"))),
    }
}

pub fn existing<'a>(session: &mut Session, objects: &'a Objects, name: &ObjectName) -> Result<&'a Queue> {
    refuse_other_database(session, name)?;
    objects.queue(session, name)?.ok_or_else(|| not_found("queue", name))
}

fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", bracketed(schema), bracketed(name))
}

fn change_schema(session: &mut Session, text: &str) -> Result<()> {
    let program = session.server.programs().parse("", text)?;
    let StatementKind::Schema(statement, _) = &program.statements[0].kind else {
        unreachable!("it is our own text")
    };
    session.change_schema(statement, text)
}

pub fn create(
    session: &mut Session,
    objects: &Objects,
    name: &ObjectName,
    options: &[QueueOption],
) -> Result<()> {
    refuse_other_database(session, name)?;
    let view = qualified(name.schema_or_dbo(), &name.name);
    let messages = format!("{}({})", views::MESSAGES, text_literal(&view));
    change_schema(session, &format!("{MARK} CREATE VIEW {view} AS SELECT * FROM {messages}"))?;
    let name = ObjectName { schema: Some(name.schema_or_dbo().into()), ..name.clone() };
    let Some(Object::Module(entry)) = session.object(&name)? else {
        return Err(Error::invalid_object(&name));
    };
    let queue = Queue {
        // Another program may have dropped the view of an earlier one.
        id: objects.queue(session, &name)?.map_or(0, |earlier| earlier.id),
        schema: entry.schema.clone(),
        name: entry.name.clone(),
        relation: session.engine().table(&entry.native),
        handles_poison: true,
        ..Queue::default()
    };
    store(session, queue, options)
}

pub fn alter(
    session: &mut Session,
    objects: &Objects,
    name: &ObjectName,
    options: &[QueueOption],
) -> Result<()> {
    let queue = existing(session, objects, name)?.clone();
    store(session, queue, options)
}

fn store(session: &mut Session, mut queue: Queue, options: &[QueueOption]) -> Result<()> {
    let mut asked = None;
    for option in options {
        match option {
            QueueOption::Status(true) => (queue.disabled_at, queue.rollbacks) = (None, 0),
            QueueOption::Status(false) => queue.disabled_at = queue.disabled_at.or(Some(now(session))),
            QueueOption::PoisonHandling(is_on) => queue.handles_poison = *is_on,
            QueueOption::ActivationStatus(is_on) => asked = Some(*is_on),
            QueueOption::MaxReaders(count) => queue.activation.max_readers = *count,
            QueueOption::DropActivation => queue.activation = Activation::default(),
            QueueOption::Procedure(name) => {
                let is_first = queue.activation.procedure.replace(procedure(session, name)?).is_none();
                queue.activation.is_enabled |= is_first;
            }
        }
    }
    let Activation { is_enabled, procedure, .. } = &mut queue.activation;
    *is_enabled = asked.unwrap_or(*is_enabled);
    if *is_enabled && procedure.is_none() {
        return Err(Error::new(9653, format!("The queue '{}' has no activation procedure.", queue.name)));
    }
    queue.store(changing(session)?)?;
    session.catalog_changed();
    if queue.activation.is_enabled {
        session.server.start_jobs(&session.database);
    }
    Ok(())
}

/// It will run as `dbo` or as this process's role, so only an administrator may choose it.
fn procedure(session: &mut Session, name: &ObjectName) -> Result<String> {
    linked::require_administrator(session)?;
    refuse_other_database(session, name)?;
    match session.object(name)? {
        Some(Object::Module(entry)) if entry.kind == ObjectKind::Procedure => {
            if has_other_owner(session, &entry.schema)? {
                return Err(Error::unsupported("activation of a procedure that a user other than dbo owns"));
            }
            Ok(qualified(&entry.schema, &entry.name))
        }
        _ => Err(not_found("procedure", name)),
    }
}

pub fn remove(session: &mut Session, objects: &Objects, name: &ObjectName) -> Result<()> {
    let queue = existing(session, objects, name)?;
    if let Some(service) = objects.0.services_on(queue).first() {
        return Err(in_use("queue", name_of(queue), service));
    }
    queue.remove(changing(session)?)?;
    change_schema(session, &format!("DROP VIEW {}", qualified(&queue.schema, &queue.name)))
}
