//! A task for each change, once: the queue is in the database that keeps the checkpoint, and both
//! are written in one transaction.

use std::fmt;

use rowtide_db::{Connection, Error, Result, Value};

use super::event::for_each_event;
use super::json_lines::format;
use super::rejected::refusal;
use super::{Checkpoint, Checkpoints, Claimant, Rejection, Step, Target};
use crate::shape::{Shape, meta};
use crate::{Job, json};

/// About how much is handed over at a time.
const BATCH_BYTES: usize = 1 << 20;

/// What `queue:SERVER/PROCEDURE` or `queue:SERVER/DATABASE/PROCEDURE` names.
#[derive(Clone, Debug)]
pub struct Procedure {
    pub server: String,
    pub database: Option<String>,
    pub name: String,
}

/// One call of the procedure.
pub struct Call {
    /// Stands for the sync and the table. No other's starts with it.
    pub table: String,
    /// The row's key as a JSON array. `None` if the event voids all earlier ones of its table.
    pub row: Option<String>,
    /// The event as a JSON object.
    pub change: String,
}

/// The way to a task queue, which this crate does not know.
#[derive(Clone, Copy)]
pub struct Queue {
    /// Adds the calls in their order, in the open transaction.
    pub add: fn(&mut Connection, &Procedure, Vec<Call>) -> Result<()>,
    pub max_change_bytes: usize,
}

impl Procedure {
    /// `None` if the address is not a queue's.
    pub fn parse(address: &str) -> Result<Option<Procedure>> {
        let Some((_, path)) =
            address.trim().split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("queue"))
        else {
            return Ok(None);
        };
        let (server, database, name) = match path.split('/').collect::<Vec<_>>()[..] {
            [server, name] => (server, None, name),
            [server, database, name] => (server, Some(database), name),
            _ => ("", None, ""),
        };
        if server.is_empty() || name.is_empty() {
            return Err(Error::invalid("the target names no server and procedure")
                .fix("write queue:SERVER/PROCEDURE or queue:SERVER/DATABASE/PROCEDURE"));
        }
        Ok(Some(Procedure { server: server.into(), database: database.map(Into::into), name: name.into() }))
    }

    pub(super) fn open(&self, job: &Job) -> Result<Box<dyn Target>> {
        let unwired = || Error::invalid("the job has no way to a queue").fix("run it through rowtide::syncs");
        Ok(Box::new(Tasks {
            queue: job.queue.ok_or_else(unwired)?,
            procedure: self.clone(),
            sync: job.name.clone(),
            checkpoints: Checkpoints::open(job.state.connect()?)?,
            rejected: None,
        }))
    }
}

impl fmt::Display for Procedure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue:{}/", self.server)?;
        self.database.iter().try_for_each(|database| write!(f, "{database}/"))?;
        f.write_str(&self.name)
    }
}

struct Tasks {
    queue: Queue,
    procedure: Procedure,
    sync: String,
    checkpoints: Checkpoints,
    rejected: Option<Rejection>,
}

impl Target for Tasks {
    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.checkpoints.claim(claimant)
    }

    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()> {
        let Tasks { queue, procedure, sync, checkpoints, rejected } = self;
        let writers: Vec<_> = steps.iter().map(|step| Writer::new(sync, &step.shape)).collect();
        let (mut calls, mut bytes) = (Vec::new(), 0);
        *rejected = None;
        checkpoints.save_with(checkpoint, |db| {
            for_each_event(steps, |step, event| {
                let call = writers[step].call(event)?;
                if call.change.len() > queue.max_change_bytes {
                    let error = too_large(&steps[step].shape, event, queue.max_change_bytes);
                    *rejected = Some(Rejection { step, row: event.into(), error: error.clone() });
                    return Err(error);
                }
                bytes += call.change.len();
                calls.push(call);
                if bytes > BATCH_BYTES {
                    bytes = 0;
                    (queue.add)(db, procedure, std::mem::take(&mut calls))?;
                }
                Ok(())
            })?;
            (queue.add)(db, procedure, calls)
        })
    }

    fn rejections(&mut self, _: &[Step]) -> Result<Vec<Rejection>> {
        Ok(self.rejected.take().into_iter().collect())
    }
}

fn too_large(shape: &Shape, event: &[Value], limit: usize) -> Error {
    let cause = format!("its JSON has more than {limit} bytes");
    refusal("the queue", shape, event, &cause, "leave its large columns out with --exclude-columns")
}

/// Makes calls of one table's events.
struct Writer<'a> {
    shape: &'a Shape,
    table: String,
    format: (Value, rowtide_model::JsonLines),
    operation: Option<usize>,
}

impl<'a> Writer<'a> {
    fn new(sync: &str, shape: &'a Shape) -> Writer<'a> {
        let operation = shape.names().iter().position(|name| *name == meta::OPERATION);
        Writer {
            shape,
            table: json::write(&(sync, shape.name.to_string())),
            format: format(shape),
            operation,
        }
    }

    fn call(&self, event: &[Value]) -> Result<Call> {
        let (mut change, mut row) = (Vec::new(), Vec::new());
        self.format.1.write(&mut change, [&self.format.0].into_iter().chain(event))?;
        for &place in &self.shape.key {
            row.push(if row.is_empty() { b'[' } else { b',' });
            event[place].write_json(&mut row)?;
        }
        let is_break = self.operation.is_some_and(|place| event[place] == Value::Int(meta::BREAK));
        Ok(Call {
            table: self.table.clone(),
            row: (!is_break).then(|| format!("{}]", String::from_utf8_lossy(&row))),
            change: String::from_utf8_lossy(change.trim_ascii_end()).into(),
        })
    }
}
