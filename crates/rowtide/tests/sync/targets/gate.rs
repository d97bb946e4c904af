//! A way to a server, at which a sync is caught at a chosen step.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// Each write has two steps: before the server gets it, and before the sync gets the answer.
pub struct Gate {
    pub port: u16,
    /// How many steps are yet to pass. At 0 the gate is shut.
    steps: Arc<Mutex<Option<usize>>>,
}

impl Gate {
    /// `is_write` judges a request by its first bytes.
    pub fn start(server_port: u16, is_write: fn(&[u8]) -> bool) -> Gate {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gate = Gate { port: listener.local_addr().unwrap().port(), steps: Arc::default() };
        let steps = gate.steps.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                let awaits_answer = Arc::new(Mutex::new(false));
                let is_asked = awaits_answer.clone();
                relay(&client, &server, steps.clone(), move |bytes| {
                    is_write(bytes) && !std::mem::replace(&mut *is_asked.lock().unwrap(), true)
                });
                relay(&server, &client, steps.clone(), move |_| {
                    std::mem::take(&mut *awaits_answer.lock().unwrap())
                });
            }
        });
        gate
    }

    /// From that step on, counted from 1, the gate swallows everything.
    pub fn shut_at(&self, step: usize) {
        *self.steps.lock().unwrap() = Some(step);
    }

    pub fn is_shut(&self) -> bool {
        *self.steps.lock().unwrap() == Some(0)
    }

    pub fn open(&self) {
        *self.steps.lock().unwrap() = None;
    }
}

fn relay(
    from: &TcpStream,
    to: &TcpStream,
    steps: Arc<Mutex<Option<usize>>>,
    is_step: impl Fn(&[u8]) -> bool + Send + 'static,
) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let (mut buffer, mut is_shut) = (vec![0; 1 << 16], false);
        while let Ok(size @ 1..) = from.read(&mut buffer) {
            let step = usize::from(is_step(&buffer[..size]));
            if let Some(left) = &mut *steps.lock().unwrap() {
                *left = left.saturating_sub(step);
                is_shut |= *left == 0;
            }
            if !is_shut && to.write_all(&buffer[..size]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

pub fn is_http_write(request: &[u8]) -> bool {
    request.starts_with(b"POST /") || request.starts_with(b"PUT /")
}
