//! Service Broker's statements, as written.

use rowtide_queue::dialogs::Usage;

use super::{Expr, ObjectName, Statement};

#[derive(Debug)]
pub enum Broker {
    Define(BrokerDefinition),
    BeginDialog(BeginDialog),
    Send { handles: Vec<Expr>, message_type: Expr, body: Option<Expr> },
    Receive(Receive),
    EndConversation(Expr, Ending),
}

#[derive(Debug)]
pub enum BrokerDefinition {
    /// With the first letter of its validation.
    CreateMessageType(String, char),
    CreateContract(String, Vec<Usage>),
    CreateService {
        name: String,
        queue: ObjectName,
        contracts: Vec<String>,
    },
    /// Each contract comes with whether it is added.
    AlterService {
        name: String,
        queue: Option<ObjectName>,
        contracts: Vec<(String, bool)>,
    },
    CreateQueue(ObjectName, Vec<QueueOption>),
    AlterQueue(ObjectName, Vec<QueueOption>),
    DropQueue(ObjectName),
    Drop(BrokerObject, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerObject {
    MessageType,
    Contract,
    Service,
}

#[derive(Debug)]
pub enum QueueOption {
    Status(bool),
    PoisonHandling(bool),
    ActivationStatus(bool),
    Procedure(ObjectName),
    MaxReaders(u16),
    DropActivation,
}

#[derive(Debug)]
pub struct BeginDialog {
    /// The variable that takes the handle.
    pub handle: usize,
    pub service: Expr,
    pub far_service: Expr,
    pub contract: Expr,
    pub related: Option<Related>,
    pub lifetime: Option<Expr>,
}

/// A dialog by its handle, or a group of dialogs.
#[derive(Debug)]
pub struct Related {
    pub id: Expr,
    pub is_group: bool,
}

#[derive(Debug)]
pub enum Ending {
    Plain,
    /// The code and the description.
    Error(Box<[Expr; 2]>),
    Cleanup,
}

#[derive(Debug)]
pub struct Receive {
    pub queue: ObjectName,
    pub top: Option<Expr>,
    pub only: Option<Related>,
    pub waits: bool,
    pub timeout: Option<Expr>,
    /// The `SELECT` or `INSERT` that does with the messages what the statement says.
    pub delivery: Statement,
}
