//! A client for SQL Server, and for anything else that speaks TDS.
//!
//! The driver is asynchronous, but gets a socket that blocks. So its futures need no runtime.

mod settings;
mod transport;
mod values;

use std::io;
use std::net::{Shutdown, TcpStream};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::TryStreamExt;
use futures_util::io::AllowStdIo;
use rowtide_model::tsql::{SqlError, SqlValue};
use tiberius::error::Error as DriverError;
use tiberius::{AuthMethod, Config, EncryptionLevel, QueryItem};

pub use self::settings::Settings;
pub use self::transport::Transport;
pub use self::values::from_driver;
use crate::{Error, ErrorKind, Result};

/// The driver's own client.
pub type Driver = tiberius::Client<AllowStdIo<Transport>>;

/// A failed login, and a right that is lacking on an object, a column, the server or for CDC.
const DENIED: [i32; 9] = [18456, 229, 230, 262, 297, 300, 15247, 22902, 22904];
/// A deadlock, a lock's timeout, and a snapshot that DDL or a setting has ended.
const BUSY: [i32; 5] = [1205, 1222, 3952, 3960, 3961];
/// A session that was killed; a server or a database that is stopping, starting or failing over; and the
/// faults that Azure calls transient.
const UNAVAILABLE: [i32; 18] = [
    596, 6005, 18401, 921, 922, 976, 983, 4060, 4221, 10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920,
    615,
];
/// No memory, or no room in a filegroup or the log.
const FULL: [i32; 4] = [701, 1101, 1105, 9002];

/// One session.
pub struct Client {
    driver: Driver,
    socket: Arc<TcpStream>,
}

/// A part of a batch's answer.
pub enum Part {
    /// Starts a result set.
    Columns(Vec<String>),
    Row(Vec<SqlValue>),
}

impl Client {
    pub fn connect(settings: &Settings) -> Result<Client> {
        let (driver, socket) =
            open(settings, |config, transport| finish(Driver::connect(config, AllowStdIo::new(transport))))?;
        Ok(Client { driver, socket: socket.into() })
    }

    /// Runs the driver's own calls.
    pub fn with<T>(&mut self, work: impl AsyncFnOnce(&mut Driver) -> T) -> T {
        finish(work(&mut self.driver))
    }

    /// Runs a batch, and hands its results to `visit` in constant memory.
    pub fn run(&mut self, batch: &str, mut visit: impl FnMut(Part) -> Result<()>) -> Result<()> {
        self.with(async |driver| {
            let mut items = driver.simple_query(batch).await?;
            while let Some(item) = items.try_next().await? {
                visit(match item {
                    QueryItem::Metadata(set) => {
                        Part::Columns(set.columns().iter().map(|column| column.name().into()).collect())
                    }
                    QueryItem::Row(row) => {
                        Part::Row(row.into_iter().map(from_driver).collect::<Result<_>>()?)
                    }
                })?;
            }
            Ok(())
        })
    }

    /// A function that ends the session from any thread. The server then rolls its transaction back.
    pub fn closer(&self) -> impl Fn() + Send + Sync + use<> {
        let socket = self.socket.clone();
        move || drop(socket.shutdown(Shutdown::Both))
    }
}

/// A connection that has logged in, for a caller that speaks TDS itself; and a second handle on its socket.
pub fn log_in(settings: &Settings) -> Result<(Transport, TcpStream)> {
    open(settings, |config, mut transport| {
        finish(tiberius::Client::connect(config, AllowStdIo::new(&mut transport))).map(drop)?;
        Ok(transport)
    })
}

/// The encoding of the `varchar` values that have this collation.
pub fn code_page([a, b, c, d, sort_id]: [u8; 5]) -> Option<&'static encoding_rs::Encoding> {
    tiberius::Collation::new(u32::from_le_bytes([a, b, c, d]), sort_id).encoding().ok()
}

fn open<T>(
    settings: &Settings,
    log_in: impl Fn(Config, Transport) -> Result<T, DriverError>,
) -> Result<(T, TcpStream)> {
    let attempt = |settings: &Settings| {
        let (transport, socket) = Transport::open(settings)?;
        let session = log_in(config(settings), transport)?;
        socket.set_read_timeout(None).and_then(|()| socket.set_write_timeout(None))?;
        Ok((session, socket))
    };
    // Azure's gateway sends each client on to the machine that has its database.
    let outcome = match attempt(settings) {
        Err(DriverError::Routing { host, port }) => attempt(&Settings { host, port, ..settings.clone() }),
        outcome => outcome,
    };
    outcome.map_err(|error| {
        let error = Error::from(error).context(format!("cannot connect to {settings}"));
        let fix = match error.kind() {
            ErrorKind::Unreachable => "check the host and port, and that the server is running",
            _ => "check the login and the database; for a certificate of your own, add ca=FILE or trustServerCertificate=true",
        };
        error.fix(fix)
    })
}

fn config(settings: &Settings) -> Config {
    let mut config = Config::new();
    config.host(&settings.host);
    config.application_name(&settings.program);
    config.authentication(AuthMethod::sql_server(&settings.user, settings.password.as_deref().unwrap_or("")));
    settings.database.iter().for_each(|database| config.database(database));
    // The transport encrypts, and the socket keeps the time.
    config.encryption(EncryptionLevel::NotSupported);
    config.handshake_timeout(None);
    config.command_timeout(None);
    config
}

fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

/// The error as the server sent it, if it did.
pub fn server_error(error: &DriverError) -> Option<SqlError> {
    let DriverError::Server(sent) = error else { return None };
    Some(SqlError {
        number: sent.code() as i32,
        severity: sent.class(),
        state: sent.state(),
        message: sent.message().into(),
        procedure: sent.procedure().into(),
        line: sent.line(),
    })
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Error {
        let kind = match error.number {
            number if DENIED.contains(&number) => ErrorKind::Denied,
            number if BUSY.contains(&number) || UNAVAILABLE.contains(&number) => ErrorKind::Busy,
            number if FULL.contains(&number) => ErrorKind::Full,
            _ => ErrorKind::Failed,
        };
        Error::new(kind, format!("{} (error {})", error.message, error.number))
            .with_code(error.number.to_string())
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Error {
        match error {
            DriverError::Io { kind: io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut, .. } => {
                Error::new(ErrorKind::Unreachable, "timed out")
            }
            DriverError::Io { kind: io::ErrorKind::InvalidData, message } => Error::failed(message),
            DriverError::Io { message, .. } => Error::new(ErrorKind::Unreachable, message),
            other => server_error(&other).map_or_else(|| Error::failed(other.to_string()), Into::into),
        }
    }
}
