//! The server side of TDS, SQL Server's wire protocol, as [MS-TDS] specifies it. It knows no SQL:
//! a [`Listener`] decodes requests, hands them to a [`Session`], and encodes what comes back.
//!
//! From the socket upwards:
//!
//! - `stream` and `tls` carry bytes, and `wire` cuts them into packets and messages.
//! - `handshake` agrees on encryption and reads the login.
//! - `request` decodes batches, procedure calls, transaction requests and bulk rows.
//! - `response` and `token` encode results. `types` converts values in both directions.
//! - `connection` runs one client on its own thread; `watch` notices cancels and stalled logins.
//!
//! A [`Client`] uses the same encodings the other way round, for linked servers.
//!
//! [MS-TDS]: https://learn.microsoft.com/openspecs/windows_protocols/ms-tds/

mod backend;
mod client;
mod connection;
#[cfg(test)]
mod fuzz;
mod handshake;
mod input;
mod listener;
mod login;
mod request;
mod response;
mod stream;
mod tls;
mod token;
mod types;
mod watch;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use backend::{Backend, Cancel, Session};
pub use client::{Client, CodePage};
pub use listener::{Encryption, Listener, Settings};
pub use tls::Certificate;

/// A panic ends its own connection, and must not reach the threads that share a lock with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
