use std::fmt;
use std::str::FromStr;

use rowtide_db::{Error, Result, tds, without_password};

const SCHEME: &str = "sqlserver://";

/// One database of a SQL Server, with the login for it. It prints without its password.
#[derive(Clone)]
pub struct Url {
    pub(crate) settings: Box<tds::Settings>,
    storable: String,
}

impl Url {
    /// Has the password for a URL that has none.
    pub const PASSWORD_VARIABLE: &str = "ROWTIDE_SQLSERVER_PASSWORD";

    /// `None` if the text has another scheme, or none.
    pub fn detect(text: &str) -> Result<Option<Url>> {
        let is_ours = text.trim().get(..SCHEME.len()).is_some_and(|start| start.eq_ignore_ascii_case(SCHEME));
        is_ours.then(|| text.parse()).transpose()
    }

    /// As it was given, less any password.
    pub fn storable(&self) -> &str {
        &self.storable
    }

    pub fn database(&self) -> &str {
        self.settings.database().unwrap_or_default()
    }

    /// The same, for sessions that the server lists under this program's name.
    pub fn for_program(&self, name: &str) -> Url {
        let mut url = self.clone();
        url.settings.program = name.into();
        url
    }

    /// Whether both name one database, whoever logs in and how.
    pub fn is_same(&self, other: &Url) -> bool {
        let place = |url: &Url| url.to_string().rsplit('@').next().map(str::to_lowercase);
        place(self) == place(other)
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Url> {
        let rest = text.trim().split_once("://").map_or("", |(_, rest)| rest);
        let settings = tds::Settings::parse(rest)?.or_password(std::env::var(Url::PASSWORD_VARIABLE).ok());
        if settings.database().is_none() {
            return Err(Error::invalid("the SQL Server URL names no database")
                .fix("write sqlserver://USER:PASSWORD@HOST:PORT/DATABASE"));
        }
        Ok(Url { settings: Box::new(settings), storable: without_password(text) })
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
