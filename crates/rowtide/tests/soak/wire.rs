//! The network between the service and a server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rowtide_testkit::wait_until;

pub struct Wire {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    connections: Mutex<Vec<Weak<Connection>>>,
    loses_replies: AtomicBool,
    lost_replies: AtomicU64,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
}

impl Wire {
    /// To a port on loopback.
    pub fn to(server_port: u16) -> Wire {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Shared>::default());
        let wire = Wire { port: listener.local_addr().unwrap().port(), shared: shared.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) {
                    shared.join(Connection { client, server });
                }
            }
        });
        wire
    }

    /// Loses the server's replies for a while, and then breaks every connection. So the clients
    /// cannot know whether their last commits have happened.
    pub fn cut(&self, silence: Duration) {
        let shared = &self.shared;
        shared.lost_replies.store(0, Ordering::SeqCst);
        shared.loses_replies.store(true, Ordering::SeqCst);
        wait_until("a reply is lost", || shared.lost_replies.load(Ordering::SeqCst) > 0);
        std::thread::sleep(silence);
        let connections = shared.connections.lock().unwrap();
        connections.iter().filter_map(Weak::upgrade).for_each(|connection| connection.close());
        shared.loses_replies.store(false, Ordering::SeqCst);
    }
}

impl Shared {
    fn join(self: &Arc<Shared>, connection: Connection) {
        let _ = [&connection.client, &connection.server].map(|socket| socket.set_nodelay(true));
        let (up, shared) = (Arc::new(connection), self.clone());
        let down = up.clone();
        let mut connections = self.connections.lock().unwrap();
        connections.retain(|known| known.strong_count() > 0);
        connections.push(Arc::downgrade(&up));
        std::thread::spawn(move || up.pass(&up.client, &up.server, || false));
        std::thread::spawn(move || down.pass(&down.server, &down.client, || shared.loses_reply()));
    }

    fn loses_reply(&self) -> bool {
        let is_lost = self.loses_replies.load(Ordering::SeqCst);
        self.lost_replies.fetch_add(is_lost.into(), Ordering::SeqCst);
        is_lost
    }
}

impl Connection {
    fn pass(&self, mut from: &TcpStream, mut to: &TcpStream, is_lost: impl Fn() -> bool) {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !is_lost() && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        self.close();
    }

    fn close(&self) {
        let _ = [&self.client, &self.server].map(|socket| socket.shutdown(Shutdown::Both));
    }
}
