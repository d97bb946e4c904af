//! One client, from its login to its last request.
//!
//! A request that cannot be decoded gets an error, and the connection goes on, because the packets
//! around it still show where the next one starts. Broken packets end the connection.

use std::io::{self, BufReader, ErrorKind, Read};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rowtide_model::tsql::{Outcome, SessionChange, Sink, SqlError, TransactionRequest};

use crate::input::{Decoded, malformed, utf16};
use crate::login::LoginRequest;
use crate::request::{self, BulkLoad, Call, TransactionStep};
use crate::response::Response;
use crate::token::{self, DoneToken};
use crate::watch::Client;
use crate::wire::{Message, Wire, kind, violation};
use crate::{Backend, Session, Settings, handshake, lock};

pub fn serve(
    client: &Client,
    peer: SocketAddr,
    settings: &Settings,
    sessions: &AtomicUsize,
    backend: &impl Backend,
) -> io::Result<()> {
    let must_encrypt = settings.must_encrypt(peer);
    let greeted =
        handshake::greet(&mut lock(&client.wire), &client.socket, &settings.certificate, must_encrypt)?;
    let mut response = Response::new(&client.wire);
    let admitted = LoginRequest::decode(&greeted.login, greeted.is_encrypted).and_then(|mut request| {
        request.login.is_remote = !peer.ip().to_canonical().is_loopback();
        let seat = Seat::take(sessions, settings.max_sessions)?;
        let session = backend.login(&request.login)?;
        token::put_welcome(response.out(), &request, session.database());
        Ok((seat, session, request.packet_size))
    });
    drop(greeted);
    let (_seat, session, packet_size) = match admitted {
        Ok(admitted) => admitted,
        Err(refusal) => {
            response.message(&refusal)?;
            response.finish()?;
            return Err(io::Error::new(ErrorKind::PermissionDenied, refusal.message));
        }
    };
    client.set_idle();
    lock(&client.wire).session_id = session.id();
    response.finish()?;
    lock(&client.wire).packet_size = packet_size;

    let mut connection =
        Connection { client, session, response, max_request_size: settings.max_request_size };
    loop {
        connection.answer_one()?;
    }
}

/// A place among the sessions, given up when dropped.
struct Seat<'a>(&'a AtomicUsize);

impl Seat<'_> {
    fn take(taken: &AtomicUsize, limit: usize) -> Decoded<Seat<'_>> {
        let seat = Seat(taken);
        if taken.fetch_add(1, Ordering::Relaxed) < limit {
            return Ok(seat);
        }
        let cause = format!("Could not connect because the limit of {limit} connections has been reached.");
        Err(SqlError::new(17809, cause).severity(20))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Connection<'a, S> {
    client: &'a Client,
    session: S,
    response: Response<'a>,
    max_request_size: usize,
}

impl<S: Session> Connection<'_, S> {
    fn answer_one(&mut self) -> io::Result<()> {
        let mut wire = lock(&self.client.wire);
        let message = wire.next_message()?;
        let payload = match message.kind {
            kind::BULK_LOAD => Some(Vec::new()),
            kind::BATCH | kind::RPC | kind::TRANSACTION | kind::ATTENTION => {
                wire.payload(self.max_request_size)?
            }
            other => return Err(violation(format!("a packet of kind 0x{other:02X} is no request"))),
        };
        let is_abandoned = wire.is_abandoned();
        drop(wire);

        // The request that this cancels has had its own response by now.
        if message.kind == kind::ATTENTION {
            return self.response.finish_with(DoneToken::CANCELLED);
        }
        let outcome = match payload {
            _ if message.resets && !self.reset(message)? => Ok(Outcome::Closed),
            _ if is_abandoned => Ok(Outcome::Cancelled),
            Some(payload) => self.run(message.kind, &payload),
            None => Err(self.too_large()),
        };
        // A client listens only once it has sent everything.
        lock(&self.client.wire).skip_payload()?;
        match outcome {
            Ok(Outcome::Finished) => self.response.finish(),
            Ok(Outcome::Cancelled) => self.response.finish_with(DoneToken::FAILED),
            Ok(Outcome::Closed) => {
                self.response.finish_with(DoneToken::FAILED)?;
                Err(ErrorKind::ConnectionAborted.into())
            }
            Err(error) => {
                self.response.message(&error)?;
                self.response.finish()
            }
        }
    }

    fn too_large(&self) -> SqlError {
        let cause = format!("The request is larger than the limit of {} bytes.", self.max_request_size);
        SqlError::new(4002, format!("{cause} Send it in parts, or as a bulk load."))
    }

    /// Whether the session is fit for its next user.
    fn reset(&mut self, message: Message) -> io::Result<bool> {
        let old = self.session.database().to_owned();
        self.session.start_request();
        if let Err(error) = self.session.reset(message.keeps_transaction) {
            return self.response.message(&error).map(|()| false);
        }
        if let Some(id) = self.response.transaction.filter(|_| !message.keeps_transaction) {
            self.response.change(SessionChange::Rollback(id))?;
        }
        token::put_reset(self.response.out());
        if old != self.session.database() {
            self.response.change(SessionChange::Database { old, new: self.session.database().to_owned() })?;
        }
        Ok(true)
    }

    fn run(&mut self, kind: u8, payload: &[u8]) -> Decoded<Outcome> {
        self.client.set_running(self.session.start_request());
        let outcome = match kind {
            kind::BULK_LOAD => self.bulk_load(),
            kind::RPC => request::body(payload).and_then(|body| self.calls(body)),
            kind::TRANSACTION => request::body(payload).and_then(|body| self.transaction(body)),
            _ => request::body(payload)
                .and_then(utf16)
                .map(|text| self.session.run_batch(&text, &mut self.response)),
        };
        self.client.set_idle();
        outcome
    }

    fn calls(&mut self, mut body: &[u8]) -> Decoded<Outcome> {
        self.response.start_call();
        loop {
            let call = Call::read(&mut body)?;
            let called = self.session.call(&call.procedure, call.arguments, &mut self.response);
            if called.outcome != Outcome::Finished {
                return Ok(called.outcome);
            }
            if self.response.end_call(&called, !body.is_empty()).is_err() {
                return Ok(Outcome::Closed);
            }
            if body.is_empty() {
                return Ok(Outcome::Finished);
            }
        }
    }

    fn transaction(&mut self, mut body: &[u8]) -> Decoded<Outcome> {
        let step = TransactionStep::read(&mut body)?;
        let is_rollback = matches!(step.request, TransactionRequest::Rollback { .. });
        let outcome = self.session.transaction(step.request, &mut self.response);
        let reached_savepoint = is_rollback && self.response.transaction.is_some();
        Ok(match step.next {
            Some(next) if outcome == Outcome::Finished && !reached_savepoint => {
                self.session.transaction(next, &mut self.response)
            }
            _ => outcome,
        })
    }

    fn bulk_load(&mut self) -> Decoded<Outcome> {
        let wire = &self.client.wire;
        let mut load = BulkLoad::start(BufReader::new(SharedWire(wire)), self.max_request_size)?;
        let types = load.types();
        let mut rows = || match load.next_row()? {
            Some(row) => Ok(Some(row)),
            // Only the last packet tells whether the client means the rows to be kept.
            None => {
                let mut wire = lock(wire);
                let is_whole = wire.skip_payload().is_ok() && !wire.is_abandoned();
                is_whole.then_some(None).ok_or_else(|| malformed("the bulk load was abandoned"))
            }
        };
        Ok(self.session.bulk_load(&mut rows, &types, &mut self.response))
    }
}

/// Reads the current message, and leaves the wire free for the response between reads.
struct SharedWire<'a>(&'a Mutex<Wire>);

impl Read for SharedWire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        lock(self.0).read(buffer)
    }
}
