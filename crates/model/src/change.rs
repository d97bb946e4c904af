use crate::{Lsn, UpdateMask, Value};

/// The `__$operation` of a change row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Delete = 1,
    Insert = 2,
    /// The row before an update.
    BeforeUpdate = 3,
    /// The row after an update.
    AfterUpdate = 4,
    /// An insert or an update; only in net changes read `all with merge`.
    Merge = 5,
}

impl Operation {
    pub fn from_code(code: i64) -> Option<Operation> {
        use Operation::*;
        [Delete, Insert, BeforeUpdate, AfterUpdate, Merge].into_iter().find(|known| *known as i64 == code)
    }
}

/// One row of all changes or net changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The commit LSN, shared by the whole transaction.
    pub lsn: Lsn,
    /// Orders the changes of a transaction across tables. Net changes have none.
    pub seqval: Option<Lsn>,
    pub operation: Operation,
    /// Net changes have one only for updates read `all with mask`.
    pub mask: Option<UpdateMask>,
    /// The captured columns, by ordinal.
    pub values: Vec<Value>,
}
