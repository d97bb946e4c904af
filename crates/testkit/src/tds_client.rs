//! tiberius, the Rust driver for SQL Server, behind blocking calls.

use std::io::{BufReader, Read, Write};

use futures_util::TryStreamExt;
use tiberius::{AuthMethod, Client, Config, EncryptionLevel, Row, ToSql};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::TdsServer;

/// One unencrypted connection.
pub struct TdsClient {
    client: Client<Compat<TcpStream>>,
    runtime: Runtime,
    socket: std::net::TcpStream,
}

impl TdsServer {
    pub fn connect(&self) -> TdsClient {
        self.try_connect(self.user, TdsServer::PASSWORD, TdsServer::DATABASE).unwrap()
    }

    pub fn try_connect(&self, user: &str, password: &str, database: &str) -> tiberius::Result<TdsClient> {
        let mut config = Config::new();
        config.authentication(AuthMethod::sql_server(user, password));
        config.database(database);
        config.encryption(EncryptionLevel::NotSupported);
        config.command_timeout(None);
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let socket = std::net::TcpStream::connect(("127.0.0.1", self.port))?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let client = runtime.block_on(async {
            Client::connect(config, TcpStream::from_std(socket.try_clone()?)?.compat_write()).await
        })?;
        Ok(TdsClient { client, runtime, socket })
    }
}

impl TdsClient {
    /// Runs the driver's own asynchronous calls.
    pub fn with<T>(&mut self, work: impl AsyncFnOnce(&mut Client<Compat<TcpStream>>) -> T) -> T {
        self.runtime.block_on(work(&mut self.client))
    }

    /// Sends a batch, and returns the rows of all its results.
    pub fn batch(&mut self, text: &str) -> tiberius::Result<Vec<Row>> {
        self.with(async |client| client.simple_query(text).await?.into_row_stream().try_collect().await)
    }

    /// Calls `sp_executesql` with `@P1`, `@P2` and so on.
    pub fn query(&mut self, text: &str, parameters: &[&dyn ToSql]) -> tiberius::Result<Vec<Row>> {
        self.with(async |client| client.query(text, parameters).await?.into_row_stream().try_collect().await)
    }

    /// The first value that a batch returns, which is an `int`.
    #[track_caller]
    pub fn number(&mut self, text: &str) -> i32 {
        self.batch(text).unwrap()[0].get(0).unwrap()
    }

    /// Reads a result without keeping it.
    pub fn count_rows(&mut self, text: &str) -> tiberius::Result<usize> {
        self.with(async |client| {
            let rows = client.simple_query(text).await?.into_row_stream();
            rows.try_fold(0, async |count, _| Ok(count + 1)).await
        })
    }

    /// Sends one short query past the driver, and receives its packets without decoding a row. Returns
    /// the count of rows with which the response ends.
    pub fn drain(&mut self, text: &str) -> std::io::Result<u64> {
        const NO_HEADERS: [u8; 4] = [4, 0, 0, 0];
        let text = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let [high, low] = (12 + text.len() as u16).to_be_bytes();
        self.socket.set_nonblocking(false)?;
        self.socket.write_all(&[&[1, 1, high, low, 0, 0, 1, 0], &NO_HEADERS[..], &text].concat())?;

        let (mut input, mut header, mut tail) =
            (BufReader::with_capacity(1 << 16, &self.socket), [0; 8], vec![]);
        while header[1] == 0 {
            input.read_exact(&mut header)?;
            tail.drain(..tail.len().saturating_sub(8));
            let size = u16::from_be_bytes([header[2], header[3]]) - 8;
            input.by_ref().take(size.into()).read_to_end(&mut tail)?;
        }
        self.socket.set_nonblocking(true)?;
        Ok(u64::from_le_bytes(*tail.last_chunk().unwrap()))
    }
}
