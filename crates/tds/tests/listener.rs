//! What no driver sends on purpose, against a listener on loopback with a session that echoes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rowtide_model::tsql::{
    Argument, BulkRows, Called, Login, Outcome, Sink, SqlError, SqlType, TransactionRequest,
};
use rowtide_tds::{Backend, Cancel, Certificate, Encryption, Listener, Session, Settings};

const BATCH: u8 = 0x01;
const RPC: u8 = 0x03;
const ATTENTION: u8 = 0x06;
const BULK_LOAD: u8 = 0x07;
const LOGIN: u8 = 0x10;
const PRELOGIN: u8 = 0x12;
const LAST: u8 = 1;
const ABANDONED: u8 = 3;
const NO_HEADERS: [u8; 4] = [4, 0, 0, 0];
/// One nullable `tinyint` column with no name, and one row.
const BULK_ROW: [u8; 15] = [0x81, 1, 0, 0, 0, 0, 0, 1, 0, 0x26, 1, 0, 0xD1, 1, 7];

struct Echo;

struct EchoSession {
    cancels: Option<mpsc::Receiver<()>>,
}

impl Backend for Echo {
    type Session = EchoSession;
    const STACK_SIZE: usize = 1 << 20;

    fn login(&self, _: &Login) -> Result<EchoSession, SqlError> {
        Ok(EchoSession { cancels: None })
    }
}

fn say(sink: &mut dyn Sink, text: &str) -> Outcome {
    let sent = sink.message(&SqlError::new(0, text).severity(0)).and_then(|()| sink.flush());
    sent.map_or(Outcome::Closed, |()| Outcome::Finished)
}

impl Session for EchoSession {
    fn id(&self) -> u16 {
        51
    }

    fn database(&self) -> &str {
        "echo"
    }

    fn start_request(&mut self) -> Cancel {
        let (sender, receiver) = mpsc::channel();
        self.cancels = Some(receiver);
        Arc::new(move || _ = sender.send(()))
    }

    fn run_batch(&mut self, text: &str, sink: &mut dyn Sink) -> Outcome {
        let outcome = say(sink, text);
        match text {
            "wait" => self.cancels.take().unwrap().recv().map_or(Outcome::Closed, |()| Outcome::Cancelled),
            "panic" => panic!("a fault in one session"),
            _ => outcome,
        }
    }

    fn call(&mut self, procedure: &str, _: Vec<Argument>, sink: &mut dyn Sink) -> Called {
        Called { outcome: say(sink, procedure), status: Some(0), outputs: Vec::new() }
    }

    fn transaction(&mut self, request: TransactionRequest, sink: &mut dyn Sink) -> Outcome {
        say(sink, &format!("{request:?}"))
    }

    fn bulk_load(&mut self, rows: &mut BulkRows<'_>, _: &[SqlType], sink: &mut dyn Sink) -> Outcome {
        let loaded: Result<Vec<_>, _> = std::iter::from_fn(|| rows().transpose()).collect();
        say(sink, &loaded.map_or_else(|error| error.message, |rows| format!("{} rows", rows.len())))
    }

    fn reset(&mut self, _: bool) -> Result<(), SqlError> {
        Ok(())
    }
}

/// Returns only when the listener has stopped, so every test also proves that no session is stuck.
fn with_listener<T>(adjust: impl FnOnce(&mut Settings), test: impl FnOnce(SocketAddr) -> T) -> T {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let mut settings = Settings::new(Certificate::generate().unwrap());
    adjust(&mut settings);
    let (listener, stop) = (Listener::bind("127.0.0.1:0", settings).unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| listener.serve(&Echo, &stop));
        let _stop = StopOnDrop(&stop);
        test(listener.address())
    })
}

struct Peer(TcpStream);

impl Peer {
    fn connect(address: SocketAddr) -> Peer {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Peer(socket)
    }

    /// Offers no encryption, and returns the server's choice.
    fn prelogin(&mut self) -> u8 {
        self.send(PRELOGIN, LAST, &[1, 0, 6, 0, 1, 0xFF, 2]);
        let reply = self.receive();
        reply[usize::from(reply[7])]
    }

    fn try_login(address: SocketAddr, version: u8) -> (Peer, String) {
        let mut peer = Peer::connect(address);
        peer.prelogin();
        let mut login = [0; 94];
        login[4..8].copy_from_slice(&[4, 0, 0, version]);
        let reply = peer.ask(LOGIN, LAST, &login);
        (peer, reply)
    }

    fn login(address: SocketAddr) -> Peer {
        let (peer, reply) = Peer::try_login(address, 0x74);
        assert!(reply.contains("us_english"), "{reply}");
        peer
    }

    fn send(&mut self, kind: u8, status: u8, payload: &[u8]) {
        let [high, low] = (payload.len() as u16 + 8).to_be_bytes();
        self.0.write_all(&[&[kind, status, high, low, 0, 0, 0, 0], payload].concat()).unwrap();
    }

    fn receive_packet(&mut self) -> (bool, Vec<u8>) {
        let mut header = [0; 8];
        self.0.read_exact(&mut header).unwrap();
        let mut payload = vec![0; usize::from(u16::from_be_bytes([header[2], header[3]])) - 8];
        self.0.read_exact(&mut payload).unwrap();
        (header[1] == LAST, payload)
    }

    fn receive(&mut self) -> Vec<u8> {
        let (is_last, payload) = self.receive_packet();
        if is_last { payload } else { [payload, self.receive()].concat() }
    }

    /// The reply without its zero bytes, which makes its UTF-16 text readable.
    fn ask(&mut self, kind: u8, status: u8, payload: &[u8]) -> String {
        self.send(kind, status, payload);
        String::from_utf8_lossy(&self.receive()).replace('\0', "")
    }

    fn assert_works(&mut self) {
        assert!(self.ask(BATCH, LAST, &batch("still here")).contains("still here"));
    }

    fn assert_closed(mut self) {
        let ended = self.0.read_to_end(&mut Vec::new()).map(drop).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(()) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
    }
}

fn batch(text: &str) -> Vec<u8> {
    NO_HEADERS.into_iter().chain(text.encode_utf16().flat_map(u16::to_le_bytes)).collect()
}

#[test]
fn a_stalled_login_is_closed() {
    with_listener(
        |settings| settings.login_timeout = Duration::from_millis(50),
        |address| {
            let [silent, mut halfway] = [(); 2].map(|()| Peer::connect(address));
            halfway.send(PRELOGIN, 0, &[1]);
            silent.assert_closed();
            halfway.assert_closed();
        },
    );
}

#[test]
fn a_bad_request_ends_only_itself() {
    with_listener(
        |settings| settings.max_request_size = 1000,
        |address| {
            let mut peer = Peer::login(address);
            let call =
                |argument: &[u8]| [&NO_HEADERS[..], &[0xFF, 0xFF, 10, 0, 0, 0, 0, 0], argument].concat();
            // A `varbinary(1001)` column, and a value that fills it.
            let large_row = [&BULK_ROW[..9], &[0xA5, 0xE9, 3, 0, 0xD1, 0xE9, 3], &[1; 1001]].concat();
            for (kind, status, payload, expected) in [
                (BATCH, LAST, batch(&"x".repeat(500)), "larger than the limit of 1000 bytes"),
                (BATCH, LAST, vec![9, 0, 0, 0], "headers"),
                (BATCH, LAST, vec![4, 0, 0, 0, 0, 0xD8], "UTF-16"),
                (RPC, LAST, call(&[0xF3]), "table-valued"),
                (RPC, LAST, call(&[0x22, 0, 0, 0, 0, 0xFE, 0xFF, 0xFF, 0xFF]), "ends too early"),
                (BULK_LOAD, LAST, BULK_ROW.to_vec(), "1 rows"),
                (BULK_LOAD, LAST, large_row, "larger than 1000 bytes"),
            ] {
                let reply = peer.ask(kind, status, &payload);
                assert!(reply.contains(expected), "{reply:?}");
                peer.assert_works();
            }
        },
    );
}

#[test]
fn an_abandoned_request_has_no_effect() {
    with_listener(
        |_| {},
        |address| {
            let mut peer = Peer::login(address);
            assert!(!peer.ask(BATCH, ABANDONED, &batch("delete")).contains("delete"));
            peer.send(BULK_LOAD, 0, &BULK_ROW);
            assert!(peer.ask(BULK_LOAD, ABANDONED, &[]).contains("abandoned"));
            peer.assert_works();
        },
    );
}

#[test]
fn broken_packets_and_panics_end_only_their_connection() {
    with_listener(
        |_| {},
        |address| {
            let [mut bystander, mut short, mut mixed, mut panicking] = [(); 4].map(|()| Peer::login(address));
            let mut browser = Peer::connect(address);
            browser.0.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            short.0.write_all(&[BATCH, LAST, 0, 7, 0, 0, 0, 0]).unwrap();
            mixed.send(BATCH, 0, &NO_HEADERS);
            mixed.send(RPC, LAST, &[]);
            panicking.send(BATCH, LAST, &batch("panic"));
            [browser, short, mixed, panicking].into_iter().for_each(Peer::assert_closed);
            bystander.assert_works();
        },
    );
}

#[test]
fn a_cancel_is_acknowledged_after_the_response_and_when_idle() {
    with_listener(
        |_| {},
        |address| {
            let mut peer = Peer::login(address);
            peer.send(BATCH, LAST, &batch("wait"));
            peer.ask(ATTENTION, LAST, &[]);
            assert_eq!(peer.receive()[..2], [0xFD, 0x20]);
            peer.send(ATTENTION, LAST, &[]);
            assert_eq!(peer.receive()[..2], [0xFD, 0x20]);
            peer.assert_works();
        },
    );
}

#[test]
fn stopping_cancels_running_requests() {
    let peer = with_listener(
        |_| {},
        |address| {
            let mut peer = Peer::login(address);
            peer.send(BATCH, LAST, &batch("wait"));
            peer.receive_packet();
            peer
        },
    );
    peer.assert_closed();
}

#[test]
fn a_client_that_hangs_up_mid_request_frees_its_seat() {
    with_listener(
        |settings| settings.max_sessions = 1,
        |address| {
            let mut first = Peer::login(address);
            assert!(Peer::try_login(address, 0x74).1.contains("limit of 1 connections"));
            first.send(BATCH, LAST, &batch("wait"));
            first.receive_packet();
            drop(first);
            let is_admitted = |_| {
                std::thread::sleep(Duration::from_millis(20));
                Peer::try_login(address, 0x74).1.contains("us_english")
            };
            assert!((0..3000).any(is_admitted));
        },
    );
}

#[test]
fn old_and_unencrypted_clients_are_told_why_not() {
    with_listener(|_| {}, |address| assert!(Peer::try_login(address, 0x71).1.contains("TDS 7.3 or later")));
    with_listener(
        |settings| settings.encryption = Encryption::Always,
        |address| {
            const REQUIRED: u8 = 3;
            let mut peer = Peer::connect(address);
            assert_eq!(peer.prelogin(), REQUIRED);
            peer.assert_closed();
        },
    );
}
