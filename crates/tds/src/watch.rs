//! What a connection's own thread cannot do while it is blocked.
//!
//! A cancel arrives on the socket while that thread runs the query. A second thread that reads for
//! it would add a hand-over to every request. Instead one watcher looks at every running request's
//! socket each few milliseconds, so short requests pay nothing. It also ends stalled logins.

use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::wire::Wire;
use crate::{Cancel, lock};

/// A cancel is lost if it reaches the database just before the statement, so it is repeated.
const CANCEL_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// One connection, as its thread and the watcher share it.
pub struct Client {
    pub socket: Arc<TcpStream>,
    pub wire: Mutex<Wire>,
    state: Mutex<State>,
}

enum State {
    LoggingIn { deadline: Instant },
    Idle,
    Running { cancel: Cancel, cancelled_at: Option<Instant> },
}

impl Client {
    pub fn new(socket: TcpStream, login_timeout: Duration) -> Client {
        let socket = Arc::new(socket);
        let state = State::LoggingIn { deadline: Instant::now() + login_timeout };
        Client { wire: Wire::new(socket.clone()).into(), socket, state: state.into() }
    }

    pub fn set_running(&self, cancel: Cancel) {
        *lock(&self.state) = State::Running { cancel, cancelled_at: None };
    }

    /// Waits for a cancel that is under way, so that it cannot strike the next request.
    pub fn set_idle(&self) {
        *lock(&self.state) = State::Idle;
    }

    /// Wakes the connection's thread from any read or write. The next look cancels its request.
    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// The watcher's turn. It never waits, since every other connection would wait too.
    pub fn look(self: &Arc<Client>, is_stopping: bool) {
        let Ok(mut state) = self.state.try_lock() else { return };
        match &mut *state {
            State::LoggingIn { deadline } if *deadline < Instant::now() => self.close(),
            State::Running { cancel, cancelled_at }
                if cancelled_at.is_none_or(|at| at.elapsed() > CANCEL_AGAIN_AFTER)
                    && (is_stopping || self.is_interrupted()) =>
            {
                *cancelled_at = Some(Instant::now());
                let (client, cancel) = (self.clone(), cancel.clone());
                // If no thread can be had now, the cancel is repeated anyway.
                let _ = std::thread::Builder::new().spawn(move || client.cancel(&cancel));
            }
            _ => {}
        }
    }

    fn is_interrupted(&self) -> bool {
        self.wire.try_lock().is_ok_and(|mut wire| wire.is_interrupted().unwrap_or(true))
    }

    fn cancel(&self, wanted: &Cancel) {
        if let State::Running { cancel, cancelled_at: Some(_) } = &*lock(&self.state)
            && Arc::ptr_eq(cancel, wanted)
        {
            cancel();
        }
    }
}
