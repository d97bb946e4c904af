//! The sync target `queue:`.
//!
//! Each row is an order key. An event that voids its whole table must run after all of the table's
//! tasks and before all later ones, so for as long as that matters they share one key.

use std::collections::HashMap;

use rowtide_queue::{MAX_ARGUMENT_BYTES, MAX_NAME_BYTES, NewTask, Work, order_keys};

use crate::sync::Request;
use crate::sync::target::queue::{Call, Procedure, Queue};
use crate::{Connection, Location, Result};

pub(crate) const QUEUE: Queue = Queue { add, max_change_bytes: MAX_ARGUMENT_BYTES - "[]".len() };

/// About four days' worth. A dead task lets its row's later changes pass, which no outage should cause.
const MAX_ATTEMPTS: u16 = 100;

fn task(procedure: &Procedure, change: &str) -> NewTask {
    let task = NewTask::new(&procedure.server, Work::Procedure(procedure.name.clone()));
    NewTask {
        database: procedure.database.clone(),
        args: format!("[{change}]"),
        max_attempts: MAX_ATTEMPTS,
        ..task
    }
}

/// Refuses a request for a queue whose server or procedure is missing, before anything is enabled.
pub(crate) fn check(source: &mut Connection, request: &Request) -> Result<()> {
    let Ok(Some(procedure)) = Procedure::parse(request.to.as_deref().unwrap_or_default()) else {
        return Ok(());
    };
    let mut state = request.state.as_ref().map(|state| state.parse::<Location>()?.connect()).transpose()?;
    super::checker().check(state.as_mut().unwrap_or(source), &task(&procedure, "{}"))
}

fn add(db: &mut Connection, procedure: &Procedure, calls: Vec<Call>) -> Result<()> {
    let (server, mut tasks, mut is_merged) = (&procedure.server, Vec::new(), HashMap::new());
    for Call { table, row, change } in calls {
        if row.is_none() {
            super::enqueue_all(db, &std::mem::take(&mut tasks))?;
            order_keys::merge(db, server, shortened(&table))?;
            is_merged.insert(table.clone(), true);
        } else if !is_merged.contains_key(&table) {
            is_merged.insert(table.clone(), order_keys::is_in_use(db, server, shortened(&table))?);
        }
        let row = row.filter(|_| !is_merged[&table]).unwrap_or_default();
        tasks
            .push(NewTask { order_key: Some(shortened(&(table + &row)).into()), ..task(procedure, &change) });
    }
    super::enqueue_all(db, &tasks).map(drop)
}

/// Rows whose keys differ only further on run in turn, which does no harm.
fn shortened(key: &str) -> &str {
    &key[..key.floor_char_boundary(MAX_NAME_BYTES)]
}
