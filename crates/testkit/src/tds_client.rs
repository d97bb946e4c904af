//! tiberius, the Rust driver for SQL Server, behind blocking calls.

use std::hint::black_box;
use std::io;

use futures_util::TryStreamExt;
use rowtide_model::tsql::{Done, Sink, SqlColumn, SqlError, SqlValue};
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
        TdsClient::connect(self.port, user, password, database)
    }
}

impl TdsClient {
    /// Logs in at a port on loopback.
    pub fn connect(port: u16, user: &str, password: &str, database: &str) -> tiberius::Result<TdsClient> {
        let mut config = Config::new();
        config.authentication(AuthMethod::sql_server(user, password));
        config.database(database);
        config.encryption(EncryptionLevel::NotSupported);
        config.command_timeout(None);
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let socket = std::net::TcpStream::connect(("127.0.0.1", port))?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let client = runtime.block_on(async {
            Client::connect(config, TcpStream::from_std(socket.try_clone()?)?.compat_write()).await
        })?;
        Ok(TdsClient { client, runtime, socket })
    }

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

    /// Hands the session over to rowtide's own client, which decodes large results faster.
    pub fn into_own_client(self) -> OwnClient {
        self.socket.set_nonblocking(false).unwrap();
        OwnClient(rowtide_tds::Client::new(self.socket, |_| None))
    }
}

/// The client that reads linked servers.
pub struct OwnClient(rowtide_tds::Client<std::net::TcpStream>);

impl OwnClient {
    /// Decodes a result without keeping it.
    pub fn count_rows(&mut self, text: &str) -> usize {
        let mut count = RowCount(0);
        self.0.batch(text, &mut count).unwrap();
        count.0
    }
}

struct RowCount(usize);

impl Sink for RowCount {
    fn columns(&mut self, _: &[SqlColumn]) -> io::Result<()> {
        Ok(())
    }

    fn row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        black_box(row);
        self.0 += 1;
        Ok(())
    }

    fn done(&mut self, _: Done) -> io::Result<()> {
        Ok(())
    }

    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        Err(io::Error::other(message.message.clone()))
    }
}
