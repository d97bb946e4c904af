//! What T-SQL keeps about a linked server, besides its URL and logins.

use std::time::Duration;

use rowtide_db::Connection;
use rowtide_db::state::servers::{self, LinkedServer};
use serde::{Deserialize, Serialize};

/// SQL Server's own default.
const QUERY_TIMEOUT: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub origin: Origin,
    pub refuses_calls: bool,
    pub refuses_data_access: bool,
    /// Calls inside a transaction run outside it, instead of being refused.
    pub calls_unpromoted: bool,
    /// In seconds. Zero stands for the default.
    pub connect_timeout: u32,
    pub query_timeout: u32,
}

/// What `sp_addlinkedserver` was given.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// What it became. The rest is void once the server is repointed.
    pub url: String,
    pub product: Option<String>,
    pub provider: Option<String>,
    pub host: Option<String>,
    pub catalog: Option<String>,
}

impl Options {
    pub fn of(server: &LinkedServer) -> Options {
        let options: Options = serde_json::from_str(&server.properties).unwrap_or_default();
        if options.origin.url == server.url {
            options
        } else {
            Options { origin: Origin::default(), ..options }
        }
    }

    pub fn store(&self, db: &mut Connection, server: &str) -> rowtide_db::Result<()> {
        servers::set_properties(db, server, &serde_json::to_string(self).expect("these are plain values"))
    }

    /// `None` leaves it to the URL.
    pub fn own_connect_limit(&self) -> Option<Duration> {
        seconds(self.connect_timeout)
    }

    /// How long a connection that has been idle may take to show that it is alive.
    pub fn check_limit(&self) -> Duration {
        self.own_connect_limit().unwrap_or(CONNECT_TIMEOUT)
    }

    /// How long the server may be silent during a request.
    pub fn query_limit(&self) -> Duration {
        seconds(self.query_timeout).unwrap_or(QUERY_TIMEOUT)
    }
}

fn seconds(count: u32) -> Option<Duration> {
    (count > 0).then(|| Duration::from_secs(count.into()))
}
