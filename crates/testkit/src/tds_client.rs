//! tiberius, the Rust driver for SQL Server, behind blocking calls.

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
        let client = runtime.block_on(async {
            let socket = TcpStream::connect(("127.0.0.1", self.port)).await?;
            socket.set_nodelay(true)?;
            Client::connect(config, socket.compat_write()).await
        })?;
        Ok(TdsClient { client, runtime })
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
}
