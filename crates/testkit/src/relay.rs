//! Stands between a client and a TDS server, to make the server seem other than it is.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

const HEADER: usize = 8;
const PAYLOAD: usize = 4096 - HEADER;
const BATCH: u8 = 1;
const END_OF_MESSAGE: u8 = 1;

/// Gives the batch to send on, or `None` to leave the client waiting.
type Hook = Box<dyn FnMut(String) -> Option<String> + Send>;

#[derive(Default)]
struct Shared {
    hooks: Vec<Hook>,
    seen: Vec<String>,
}

pub struct Relay {
    /// What reaches the database through it.
    pub url: String,
    shared: Arc<Mutex<Shared>>,
}

impl Relay {
    /// `url` gets the relay's own address.
    pub(crate) fn start(server: &str, url: impl FnOnce(&str) -> String) -> Relay {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Shared>>::default());
        let relay = Relay { url: url(&listener.local_addr().unwrap().to_string()), shared: shared.clone() };
        let server = server.to_owned();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (Ok(server), shared) = (TcpStream::connect(&server), shared.clone()) else { continue };
                std::thread::spawn(move || serve(&client, &server, &shared));
            }
        });
        relay
    }

    /// Adds a hook, which gets each batch after the earlier ones.
    pub fn hook(&self, hook: impl FnMut(String) -> Option<String> + Send + 'static) {
        self.shared.lock().unwrap().hooks.push(Box::new(hook));
    }

    pub fn replace(&self, old: &str, new: &str) {
        let (old, new) = (old.to_owned(), new.to_owned());
        self.hook(move |batch| Some(batch.replace(&old, &new)));
    }

    /// Does something just before the first batch that has `text`.
    pub fn before(&self, text: &'static str, action: impl FnOnce() + Send + 'static) {
        let mut action = Some(action);
        self.hook(move |batch| {
            action.take_if(|_| batch.contains(text)).into_iter().for_each(|action| action());
            Some(batch)
        });
    }

    pub fn remove_hooks(&self) {
        self.shared.lock().unwrap().hooks.clear();
    }

    /// The batches since the last call, as the client sent them.
    pub fn take_batches(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().unwrap().seen)
    }
}

/// Ends when either side has gone.
fn serve(client: &TcpStream, server: &TcpStream, shared: &Mutex<Shared>) {
    let close = || [client, server].map(|socket| socket.shutdown(Shutdown::Both));
    let _ = [client, server].map(|socket| socket.set_nodelay(true));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &*server, &mut &*client);
            close()
        });
        while pass_on(client, server, shared).is_ok() {}
        let _ = close();
    });
}

fn pass_on(mut client: &TcpStream, mut server: &TcpStream, shared: &Mutex<Shared>) -> io::Result<()> {
    let (mut header, mut message) = ([0; HEADER], Vec::new());
    while header[1] & END_OF_MESSAGE == 0 {
        client.read_exact(&mut header)?;
        let length = usize::from(u16::from_be_bytes([header[2], header[3]])) - HEADER;
        client.take(length as u64).read_to_end(&mut message)?;
    }
    if header[0] == BATCH {
        let text = message.split_off(u32::from_le_bytes(*message.first_chunk().unwrap()) as usize);
        let units: Vec<_> = text.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit)).collect();
        let (text, mut shared) = (String::from_utf16_lossy(&units), shared.lock().unwrap());
        shared.seen.push(text.clone());
        let Some(text) = shared.hooks.iter_mut().try_fold(text, |text, hook| hook(text)) else {
            return Ok(());
        };
        message.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
    }
    let (count, mut packets) = (message.len().div_ceil(PAYLOAD), Vec::new());
    for (number, payload) in (1..).zip(message.chunks(PAYLOAD)) {
        let [high, low] = ((HEADER + payload.len()) as u16).to_be_bytes();
        packets.extend([header[0], u8::from(number == count), high, low, 0, 0, number as u8, 0]);
        packets.extend(payload);
    }
    server.write_all(&packets)
}
