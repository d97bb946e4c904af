//! The procedures that add, change and drop linked servers.

use rowtide_db::state::servers::{self, LinkedServer, Password, RemoteLogin};
use rowtide_db::{Connection, Remote};
use rowtide_model::tsql::SqlValue;

use super::options::{Options, Origin};
use super::pool::{self, Lease, Purpose};
use super::{registry, views};
use crate::error::{Error, Result};
use crate::extension::ProcedureCall;
use crate::security;
use crate::syntax::same_name;
use crate::system::{Given, SystemProcedure};

pub const PROCEDURES: &[SystemProcedure] = &[
    SystemProcedure {
        name: "sp_addlinkedserver",
        parameters: "@server sysname, @srvproduct nvarchar(128) = NULL, @provider nvarchar(128) = NULL,
                     @datasrc nvarchar(4000) = NULL, @location nvarchar(4000) = NULL,
                     @provstr nvarchar(4000) = NULL, @catalog sysname = NULL",
        run: add_server,
    },
    SystemProcedure {
        name: "sp_dropserver",
        parameters: "@server sysname, @droplogins char(10) = NULL",
        run: drop_server,
    },
    SystemProcedure {
        name: "sp_addlinkedsrvlogin",
        parameters: "@rmtsrvname sysname, @useself varchar(8) = 'TRUE', @locallogin sysname = NULL,
                     @rmtuser sysname = NULL, @rmtpassword nvarchar(4000) = NULL",
        run: add_login,
    },
    SystemProcedure {
        name: "sp_droplinkedsrvlogin",
        parameters: "@rmtsrvname sysname, @locallogin sysname",
        run: drop_login,
    },
    SystemProcedure {
        name: "sp_serveroption",
        parameters: "@server sysname, @optname varchar(35), @optvalue nvarchar(128)",
        run: set_option,
    },
    SystemProcedure { name: "sp_testlinkedserver", parameters: "@servername sysname", run: test_server },
    SystemProcedure { name: "sp_linkedservers", parameters: "", run: views::list_servers },
    SystemProcedure {
        name: "sp_helplinkedsrvlogin",
        parameters: "@rmtsrvname sysname = NULL, @locallogin sysname = NULL",
        run: views::list_logins,
    },
];

const SQL_SERVER: &str = "SQL Server";
/// How the names of SQL Server's providers start.
const TDS_PROVIDERS: [&str; 3] = ["SQLNCLI", "MSOLEDBSQL", "SQLOLEDB"];

/// Runs an administrator's change, all or nothing.
fn change(call: &mut ProcedureCall, work: impl FnOnce(&mut Connection) -> Result<()>) -> Result<i32> {
    registry::require_administrator(call.session)?;
    if call.session.transaction.count > 0 {
        return Err(Error::new(15002, "The procedure cannot be executed within a transaction."));
    }
    let mut refusal = None;
    let outcome = registry::with_home(call.session, |db| {
        Ok(db.transaction(|db| work(db).map_err(|error| refusal.insert(error).sql.as_ref().clone().into()))?)
    });
    outcome.map(|()| 0).map_err(|error| refusal.unwrap_or(error))
}

fn existing(db: &mut Connection, name: &SqlValue) -> Result<LinkedServer> {
    let name = name.name().unwrap_or_default();
    let unknown = || Error::new(15015, format!("The server '{name}' does not exist. See sys.servers."));
    servers::find(db, name)?.ok_or_else(unknown)
}

fn invalid(what: impl std::fmt::Display) -> Error {
    Error::new(15600, format!("An invalid parameter or option was specified: {what}.")).severity(15)
}

fn add_server(call: &mut ProcedureCall) -> Result<i32> {
    let given = call.given::<7>();
    let [name, product, provider, source, location, settings, catalog] =
        given.each_ref().map(|value| value.name().filter(|text| !text.is_empty()));
    change(call, |db| {
        let name = name.ok_or_else(|| invalid("@server is empty"))?;
        if servers::find(db, name)?.is_some() {
            return Err(Error::new(15028, format!("The server '{name}' already exists.")));
        }
        if location.is_some() {
            return Err(Error::unsupported("@location"));
        }
        let is_plain =
            product.map_or(provider.is_none() && source.is_none(), |own| same_name(own, SQL_SERVER));
        if is_plain && provider.is_some() {
            return Err(Error::new(15428, "You cannot specify a provider for product 'SQL Server'."));
        }
        if is_plain && source.or(settings).or(catalog).is_some() {
            return Err(Error::new(15426, "You must specify a provider name with this set of properties."));
        }
        let host = Some(source.unwrap_or(name)).filter(|source| !is_url_or_path(source, provider));
        if host.is_some() && !is_plain && provider.is_none() {
            return Err(Error::new(15427, "You must specify a provider name for unknown product."));
        }
        let url = match host {
            Some(host) => url_of(host, provider, settings)?,
            None if settings.is_some() => {
                return Err(invalid("with a URL, options go in the URL and not in @provstr"));
            }
            None => source.unwrap_or(name).into(),
        };
        let server = servers::add(db, name, &url, None)?;
        if Remote::parse(&url)?.path().is_none() && !url.contains('@') {
            servers::set_login(db, name, None, &RemoteLogin { uses_self: true, ..RemoteLogin::default() })?;
        }
        let product = if is_plain { Some(SQL_SERVER) } else { product };
        let [product, provider, host, catalog] =
            [product, provider, host, catalog].map(|text| text.map(Into::into));
        let refuses_calls = host.is_some() && !is_plain;
        let origin = Origin { url: server.url, product, provider, host, catalog };
        Ok(Options { origin, refuses_calls, ..Options::default() }.store(db, name)?)
    })
}

fn is_url_or_path(source: &str, provider: Option<&str>) -> bool {
    source.contains('/') || provider.is_some_and(|provider| same_name(provider, "SQLite"))
}

/// `host` may have a port, after a comma or a colon.
fn url_of(host: &str, provider: Option<&str>, settings: Option<&str>) -> Result<String> {
    let provider = provider.unwrap_or(TDS_PROVIDERS[0]);
    let scheme = match provider.to_ascii_uppercase() {
        upper if upper == "POSTGRESQL" => "postgres",
        upper if TDS_PROVIDERS.iter().any(|start| upper.starts_with(start)) => "sqlserver",
        _ => return Err(Error::unsupported(format_args!("the provider {provider}"))),
    };
    if host.contains(['@', '?', ';', '=']) {
        return Err(invalid("@datasrc is neither a host nor a URL"));
    }
    // Any other setting may be a password, which no message may repeat.
    let option = |setting: &str| {
        let (key, value) = setting.split_once('=').unwrap_or_default();
        let (key, value) = (key.replace(' ', ""), value.trim());
        let is_known =
            ["Encrypt", "TrustServerCertificate", "sslmode"].iter().any(|known| same_name(known, &key));
        match is_known && !value.contains('&') {
            true => Ok(format!("{}={value}", key.to_lowercase())),
            false => Err(invalid("@provstr takes only Encrypt, TrustServerCertificate and sslmode")),
        }
    };
    let settings = settings.unwrap_or_default().split(';').filter(|setting| !setting.trim().is_empty());
    let options = settings.map(option).collect::<Result<Vec<_>>>()?;
    let address = host.trim().trim_start_matches("tcp:").replace(',', ":").replace(' ', "");
    Ok(format!("{scheme}://{address}?{}", options.join("&")))
}

fn drop_server(call: &mut ProcedureCall) -> Result<i32> {
    let [name, drops_logins] = call.given();
    change(call, |db| {
        let server = existing(db, &name)?;
        let is_added = |login: &servers::Mapping| login.local_login.is_some() || login.user.is_some();
        match drops_logins.name() {
            Some(word) if !same_name(word, "droplogins") => {
                Err(invalid("@droplogins is 'droplogins' or NULL"))
            }
            None if servers::logins(db, &server)?.iter().any(is_added) => {
                let message = format!("There are still linked logins for the server '{}'.", server.name);
                Err(Error::new(15190, message))
            }
            _ => Ok(servers::remove(db, &server.name)?),
        }
    })
}

fn switch(value: &SqlValue) -> Result<bool> {
    match value.name().unwrap_or_default().to_ascii_lowercase().as_str() {
        "true" | "on" => Ok(true),
        "false" | "off" => Ok(false),
        _ => Err(invalid("the value is neither 'true' nor 'false'")),
    }
}

fn add_login(call: &mut ProcedureCall) -> Result<i32> {
    let [name, uses_self, local, user, password] = call.given();
    registry::require_administrator(call.session)?;
    if let Some(login) = local.name()
        && !security::has_login(call.session, login)?
    {
        return Err(Error::new(
            15007,
            format!("'{login}' is not a valid login or you do not have permission."),
        ));
    }
    let local = local.name().map(|login| registry::login_key(call.session, login));
    change(call, |db| {
        let login = match switch(&uses_self)? {
            true => RemoteLogin { uses_self: true, ..RemoteLogin::default() },
            false => RemoteLogin {
                uses_self: false,
                user: user.name().map(Into::into),
                password: password.text().map(|text| Password::Text(text.into())),
            },
        };
        let server = existing(db, &name)?;
        Ok(servers::set_login(db, &server.name, local.as_deref(), &login)?)
    })
}

fn drop_login(call: &mut ProcedureCall) -> Result<i32> {
    let [name, local] = call.given();
    let local = local.name().map(|login| registry::login_key(call.session, login));
    change(call, |db| {
        let server = existing(db, &name)?;
        match servers::remove_login(db, &server.name, local.as_deref())? {
            true => Ok(()),
            false => {
                Err(Error::new(15185, format!("The server '{}' has no such login mapping.", server.name)))
            }
        }
    })
}

fn set_option(call: &mut ProcedureCall) -> Result<i32> {
    let [name, option, value] = call.given();
    let seconds =
        || value.name().and_then(|text| text.parse::<u16>().ok()).ok_or_else(|| invalid("not 0 to 65535 s"));
    change(call, |db| {
        let server = existing(db, &name)?;
        let mut options = Options::of(&server);
        match option.name().unwrap_or_default().to_ascii_lowercase().as_str() {
            "rpc out" => options.refuses_calls = !switch(&value)?,
            "data access" => options.refuses_data_access = !switch(&value)?,
            "remote proc transaction promotion" => options.calls_unpromoted = !switch(&value)?,
            "connect timeout" => options.connect_timeout = seconds()?.into(),
            "query timeout" => options.query_timeout = seconds()?.into(),
            // SQL Server's tools script every option. These decide nothing here.
            "rpc" | "collation compatible" | "use remote collation" | "lazy schema validation" => {
                switch(&value).map(drop)?
            }
            "dist" | "pub" | "sub" if !switch(&value)? => {}
            "collation name" if value.is_null() => {}
            other => return Err(invalid(format_args!("the server option '{other}'"))),
        }
        Ok(options.store(db, &server.name)?)
    })
}

fn test_server(call: &mut ProcedureCall) -> Result<i32> {
    let [name] = call.given();
    let pool = pool::find(call.session, name.name().unwrap_or_default(), Purpose::Test)?;
    Lease::take(call.session, pool)?.batch("SELECT 1").map(|()| 0)
}
