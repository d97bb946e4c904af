//! What the protocol needs from whatever runs the SQL.

use std::sync::Arc;

use rowtide_model::tsql::{
    Argument, BulkRows, Called, Login, Outcome, Sink, SqlError, SqlType, TransactionRequest,
};

/// Stops a running request. It is called on another thread, and may block.
pub type Cancel = Arc<dyn Fn() + Send + Sync>;

pub trait Backend: Sync {
    type Session: Session;

    /// The stack that a session's thread needs, in bytes.
    const STACK_SIZE: usize;

    fn login(&self, login: &Login) -> Result<Self::Session, SqlError>;
}

/// One client's state. Dropping it must roll back what is uncommitted.
pub trait Session {
    /// `@@SPID`.
    fn id(&self) -> u16;

    fn database(&self) -> &str;

    /// Forgets any earlier cancel, and returns the means to cancel the request that follows.
    fn start_request(&mut self) -> Cancel;

    fn run_batch(&mut self, text: &str, sink: &mut dyn Sink) -> Outcome;

    /// Procedures that a client calls by number arrive under their names, such as `sp_executesql`.
    fn call(&mut self, procedure: &str, arguments: Vec<Argument>, sink: &mut dyn Sink) -> Called;

    fn transaction(&mut self, request: TransactionRequest, sink: &mut dyn Sink) -> Outcome;

    /// Loads rows into the table that the previous batch named with `INSERT BULK`.
    fn bulk_load(&mut self, rows: &mut BulkRows<'_>, types: &[SqlType], sink: &mut dyn Sink) -> Outcome;

    /// Returns to the state just after login, as a pool asks before it lends the connection again.
    fn reset(&mut self, keep_transaction: bool) -> Result<(), SqlError>;
}
