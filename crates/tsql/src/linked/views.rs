//! `sys.servers`, and the other lists of linked servers. None shows a password.

use rowtide_db::state::servers::{self, LinkedServer, Mapping};
use rowtide_model::tsql::{SqlColumn, SqlType, SqlValue};

use super::options::{Options, Origin};
use super::registry;
use crate::Session;
use crate::error::Result;
use crate::extension::{ProcedureCall, Rows};
use crate::syntax::same_name;
use crate::system::{self, Given, SystemView, row};

pub const VIEWS: &[SystemView] = &[SystemView::new(
    "sys.servers",
    "server_id int, name sysname, product sysname, provider sysname, data_source nvarchar(4000),
     location nvarchar(4000), provider_string nvarchar(4000), catalog sysname, connect_timeout int,
     query_timeout int, is_linked bit, is_remote_login_enabled bit, is_rpc_out_enabled bit,
     is_data_access_enabled bit, is_collation_compatible bit, uses_remote_collation bit, collation_name sysname,
     lazy_schema_validation bit, is_system bit, is_publisher bit, is_subscriber bit, is_distributor bit,
     is_nonsql_subscriber bit, is_remote_proc_transaction_promotion_enabled bit, modify_date datetime,
     is_rda_server bit",
    all_servers,
)];

/// This server is the first, with the id 0.
fn all_servers(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let name = system::SERVER_NAME.to_owned();
    let own = LinkedServer {
        id: 0,
        key: String::new(),
        url: name.clone(),
        name,
        max_tasks: None,
        properties: String::new(),
        modified_at: session.now(),
        is_inherited: false,
    };
    let linked = registry::with_home(session, |db| Ok(servers::list(db)?))?;
    Ok([own].iter().chain(&linked).map(server_row).collect())
}

fn server_row(server: &LinkedServer) -> Vec<SqlValue> {
    let (options, is_linked) = (Options::of(server), server.id != 0);
    let Origin { product, provider, host, catalog, .. } = &options.origin;
    let (own_product, own_provider) = match server.url.split_once("://") {
        Some((scheme, _)) if !same_name(scheme, "sqlserver") => ("PostgreSQL", "PostgreSQL"),
        None if is_linked => ("SQLite", "SQLite"),
        _ => ("SQL Server", "SQLNCLI"),
    };
    let (product, provider) =
        (product.as_deref().unwrap_or(own_product), provider.as_deref().unwrap_or(own_provider));
    let mut row =
        row![server.id, server.name, product, provider, host.as_ref().unwrap_or(&server.url), (), ()];
    row.extend(row![catalog, options.connect_timeout, options.query_timeout, is_linked, false]);
    row.extend(row![!options.refuses_calls, is_linked && !options.refuses_data_access, false, false, ()]);
    row.extend(row![false, false, false, false, false, false]);
    row.extend(row![is_linked && !options.calls_unpromoted, server.modified_at, false]);
    row
}

pub(super) fn list_servers(call: &mut ProcedureCall) -> Result<i32> {
    let shown = |row: Vec<SqlValue>| [1, 3, 2, 4, 6, 5, 7].map(|column| row[column].clone()).into();
    let rows = all_servers(call.session, &[])?.into_iter().map(shown).collect();
    let columns =
        "SRV_NAME sysname, SRV_PROVIDERNAME sysname, SRV_PRODUCT sysname, SRV_DATASOURCE nvarchar(4000),
                   SRV_PROVIDERSTRING nvarchar(4000), SRV_LOCATION nvarchar(4000), SRV_CAT sysname";
    call.answer(columns, rows)
}

pub(super) fn list_logins(call: &mut ProcedureCall) -> Result<i32> {
    registry::require_administrator(call.session)?;
    let [wanted_server, wanted_login] = call.given();
    let is_wanted = |wanted: &SqlValue, own: Option<&str>| {
        wanted.name().is_none_or(|wanted| own.is_some_and(|own| same_name(own, wanted)))
    };
    let mut rows = Rows::new();
    registry::with_home(call.session, |db| {
        for server in servers::list(db)?.iter().filter(|server| is_wanted(&wanted_server, Some(&server.name)))
        {
            for Mapping { local_login, uses_self, user, .. } in servers::logins(db, server)? {
                if is_wanted(&wanted_login, local_login.as_deref()) {
                    rows.push(row![server.name, local_login, i32::from(uses_self), user]);
                }
            }
        }
        Ok(())
    })?;
    let name = |name| SqlColumn::new(name, SqlType::SYSNAME);
    let is_self = SqlColumn::new("Is Self Mapping", SqlType::SmallInt);
    call.result(&[name("Linked Server"), name("Local Login"), is_self, name("Remote Login")], rows)
        .map(|()| 0)
}
