//! Service Broker: queues, services, contracts and message types.

use rowtide_queue::dialogs::Usage;

use super::Parser;
use crate::error::Result;
use crate::syntax::{BrokerDefinition, BrokerObject, QueueOption, same_name};

const DROPS: [(&str, BrokerObject); 3] = [
    ("DROP MESSAGE TYPE", BrokerObject::MessageType),
    ("DROP CONTRACT", BrokerObject::Contract),
    ("DROP SERVICE", BrokerObject::Service),
];

impl Parser<'_> {
    /// `None` if another kind of statement comes next.
    pub(super) fn broker_definition(&mut self) -> Result<Option<BrokerDefinition>> {
        Ok(Some(if self.eat("CREATE MESSAGE TYPE") {
            BrokerDefinition::CreateMessageType(self.owned_name()?, self.validation()?)
        } else if self.eat("CREATE CONTRACT") {
            BrokerDefinition::CreateContract(self.owned_name()?, self.list_in_parentheses(Self::usage)?)
        } else if self.eat("CREATE SERVICE") {
            let name = self.owned_name()?;
            self.expect("ON QUEUE")?;
            BrokerDefinition::CreateService {
                name,
                queue: self.object_name()?,
                contracts: self.optional_names()?,
            }
        } else if self.eat("ALTER SERVICE") {
            self.alter_service()?
        } else if self.eat("CREATE QUEUE") {
            let (name, options) = (self.object_name()?, self.queue_options()?);
            // The filegroup.
            if !self.eat("ON DEFAULT") {
                self.after("ON", Self::name_or_string)?;
            }
            BrokerDefinition::CreateQueue(name, options)
        } else if self.eat("ALTER QUEUE") {
            BrokerDefinition::AlterQueue(self.object_name()?, self.queue_options()?)
        } else if self.eat("DROP QUEUE") {
            BrokerDefinition::DropQueue(self.object_name()?)
        } else if let Some(kind) = self.choose(&DROPS) {
            BrokerDefinition::Drop(kind, self.name()?)
        } else {
            return Ok(None);
        }))
    }

    fn owned_name(&mut self) -> Result<String> {
        let name = self.name()?;
        match self.after("AUTHORIZATION", Self::name)? {
            Some(owner) if !same_name(&owner, "dbo") => Err(self.unsupported("an owner other than dbo here")),
            _ => Ok(name),
        }
    }

    fn validation(&mut self) -> Result<char> {
        let kinds = [("NONE", 'N'), ("EMPTY", 'E'), ("WELL_FORMED_XML", 'X')];
        let kind = |parser: &mut Self| {
            parser.refuse(&["VALID_XML"])?;
            parser.choose(&kinds).ok_or_else(|| parser.unexpected())
        };
        Ok(self.after("VALIDATION =", kind)?.unwrap_or('N'))
    }

    fn usage(&mut self) -> Result<Usage> {
        let message_type = self.name()?;
        self.expect("SENT BY")?;
        let senders = [("INITIATOR", (true, false)), ("TARGET", (false, true)), ("ANY", (true, true))];
        let (by_initiator, by_target) = self.choose(&senders).ok_or_else(|| self.unexpected())?;
        Ok(Usage { message_type, by_initiator, by_target })
    }

    fn alter_service(&mut self) -> Result<BrokerDefinition> {
        let (name, queue) = (self.name()?, self.after("ON QUEUE", Self::object_name)?);
        let change = |parser: &mut Self| {
            let is_added = parser.choose(&[("ADD CONTRACT", true), ("DROP CONTRACT", false)]);
            let is_added = is_added.ok_or_else(|| parser.unexpected())?;
            Ok((parser.name()?, is_added))
        };
        let contracts = if self.at("(") { self.list_in_parentheses(change)? } else { Vec::new() };
        Ok(BrokerDefinition::AlterService { name, queue, contracts })
    }

    fn queue_options(&mut self) -> Result<Vec<QueueOption>> {
        let option = |parser: &mut Self| {
            parser.refuse(&["RETENTION = ON"])?;
            if parser.eat("RETENTION = OFF") {
                Ok(Vec::new())
            } else if parser.eat("ACTIVATION") {
                Ok(parser.list_in_parentheses(Self::activation_option)?.into_iter().flatten().collect())
            } else if parser.eat("POISON_MESSAGE_HANDLING") {
                Ok(vec![QueueOption::PoisonHandling(parser.parenthesized(Self::status)?)])
            } else {
                Ok(vec![QueueOption::Status(parser.status()?)])
            }
        };
        Ok(self.after("WITH", |parser| parser.list(option))?.into_iter().flatten().flatten().collect())
    }

    fn status(&mut self) -> Result<bool> {
        self.expect("STATUS =").and_then(|()| self.on_or_off())
    }

    fn activation_option(&mut self) -> Result<Option<QueueOption>> {
        Ok(Some(if self.eat("DROP") {
            QueueOption::DropActivation
        } else if self.eat("PROCEDURE_NAME =") {
            QueueOption::Procedure(self.object_name()?)
        } else if self.eat("MAX_QUEUE_READERS =") {
            let count = i16::try_from(self.integer()?).ok().and_then(|count| u16::try_from(count).ok());
            QueueOption::MaxReaders(count.ok_or_else(|| self.unexpected_at(self.next - 1))?)
        } else if self.eat_any(&["EXECUTE AS", "EXEC AS"]) {
            let is_owner = self.eat_any(&["SELF", "OWNER"]) || same_name(&self.string()?, "dbo");
            return if is_owner {
                Ok(None)
            } else {
                Err(self.unsupported("activation as a user other than dbo"))
            };
        } else {
            QueueOption::ActivationStatus(self.status()?)
        }))
    }
}
