//! Each connection has a thread of its own, so that a session can stop waiting for a server that has
//! frozen. The drivers block, and such a server answers no cancel either.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use rowtide_model::tsql::{Called, Done, Sink, SqlColumn, SqlError, SqlValue};

use super::peer::{Address, Request};
use super::shipment::weight;
use crate::backend::Interrupt;

/// A connection that nobody has used for this long closes.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// Rows cross between the threads in parcels of about this size, and two at most are under way.
const PARCEL_BYTES: usize = 128 << 10;

pub enum Job {
    Run(Request),
    /// Answered by [`Event::Ready`], or by the end of the thread.
    Check,
    /// Not answered.
    Reset,
}

pub enum Event {
    Ready(Interrupt),
    Columns(Vec<SqlColumn>),
    Row(Vec<SqlValue>),
    Done(Done),
    Message(SqlError),
    /// The server has asked that what has gathered be sent on.
    Flush,
    /// With whether a transaction is open.
    Finished(Called, bool),
    Failed(String),
}

/// The first event says whether it has connected.
pub fn spawn(address: Address) -> io::Result<(Sender<Job>, Receiver<Vec<Event>>)> {
    let ((jobs, inbox), (sender, events)) = (mpsc::channel(), mpsc::sync_channel(2));
    let mut outbox = Outbox { sender, parcel: Vec::new(), bytes: 0 };
    // An error means that nobody is waiting any more.
    let work = move || drop(serve(&address, &inbox, &mut outbox));
    std::thread::Builder::new().name("linked server".into()).stack_size(crate::STACK_SIZE).spawn(work)?;
    Ok((jobs, events))
}

fn serve(address: &Address, inbox: &Receiver<Job>, outbox: &mut Outbox) -> io::Result<()> {
    let mut peer = match address.connect() {
        Ok(peer) => peer,
        Err(error) => return outbox.send(Event::Failed(error.to_string())),
    };
    outbox.send(Event::Ready(peer.interrupt()))?;
    while let Ok(job) = inbox.recv_timeout(IDLE_LIMIT) {
        match job {
            Job::Run(request) => match peer.run(request, outbox) {
                Ok(called) => outbox.send(Event::Finished(called, peer.is_in_transaction()))?,
                Err(cause) => return outbox.send(Event::Failed(cause)),
            },
            Job::Check if peer.is_alive() => outbox.send(Event::Ready(peer.interrupt()))?,
            Job::Reset if peer.reset() => {}
            Job::Check | Job::Reset => break,
        }
    }
    Ok(())
}

struct Outbox {
    sender: SyncSender<Vec<Event>>,
    parcel: Vec<Event>,
    bytes: usize,
}

impl Outbox {
    fn add(&mut self, event: Event, bytes: usize) -> io::Result<()> {
        self.bytes += size_of::<Event>() + bytes;
        if self.bytes >= PARCEL_BYTES {
            return self.send(event);
        }
        self.parcel.push(event);
        Ok(())
    }

    fn send(&mut self, last: Event) -> io::Result<()> {
        self.parcel.push(last);
        self.bytes = 0;
        self.sender.send(std::mem::take(&mut self.parcel)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Sink for Outbox {
    fn columns(&mut self, columns: &[SqlColumn]) -> io::Result<()> {
        self.add(Event::Columns(columns.to_vec()), size_of_val(columns))
    }

    fn row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        self.add(Event::Row(row.to_vec()), weight(row))
    }

    fn done(&mut self, done: Done) -> io::Result<()> {
        self.add(Event::Done(done), 0)
    }

    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        self.add(Event::Message(message.clone()), message.message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send(Event::Flush)
    }
}
