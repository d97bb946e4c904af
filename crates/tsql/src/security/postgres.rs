//! T-SQL's security statements as PostgreSQL's own. Logins, users and roles are all roles there.

use rowtide_db::{Connection, Engine, Location, params, quote};

use super::logins::{SA, VIEW_SERVER_STATE};
use super::policy::{FIXED_ROLES, PUBLIC};
use super::{needs_password, not_found, principal_exists};
use crate::Session;
use crate::backend::Intent;
use crate::catalog::postgres::designation;
use crate::catalog::{self, Entry, Object};
use crate::error::{Error, Result};
use crate::syntax::{
    LoginOptions, ObjectKind, Permission, PermissionVerb, PrincipalKind, Securable, Security, same_name,
};

const TABLE_RIGHTS: [&str; 5] = ["SELECT", "INSERT", "UPDATE", "DELETE", "REFERENCES"];

/// Fails a login whose password PostgreSQL has not checked, since it trusts this host or this process.
/// A client on loopback gains nothing by that, if it could connect over TCP just as we do.
pub fn require_proof(session: &Session) -> Result<()> {
    let Location::Postgres(settings) = session.location() else { return Ok(()) };
    if !(session.login.is_remote || settings.uses_socket()) || !settings.needs_no_password()? {
        return Ok(());
    }
    let message = format!(
        "Login failed for user '{}'. PostgreSQL does not ask rowtide for this role's password, so it cannot be \
         checked. Give the role a scram-sha-256 line in pg_hba.conf.",
        session.login.user
    );
    Err(Error::new(18456, message).severity(14))
}

/// The exact spelling wins.
pub fn find_role(db: &mut Connection, name: &str) -> Result<Option<String>> {
    let find =
        "SELECT rolname FROM pg_roles WHERE lower(rolname::text) = lower($1) ORDER BY rolname <> $1, rolname";
    Ok(db.query_opt(find, params![name])?)
}

/// Whether the session's role has a T-SQL right on an object.
pub fn holds(db: &mut Connection, right: &str, entry: &Entry) -> Result<bool> {
    let id = entry.id as u32;
    let is_routine = matches!(entry.kind, ObjectKind::Procedure | ObjectKind::Function);
    let owns = "SELECT pg_has_role(coalesce((SELECT relowner FROM pg_class WHERE oid = $1),
                                            (SELECT proowner FROM pg_proc WHERE oid = $1)), 'USAGE')";
    let held: Option<bool> = match right {
        "VIEW DEFINITION" => Some(true),
        "ALTER" | "CONTROL" => db.query_one(owns, params![id])?,
        "SELECT" | "EXECUTE" if is_routine => {
            db.query_one("SELECT has_function_privilege($1::oid, 'EXECUTE')", params![id])?
        }
        "VIEW CHANGE TRACKING" => return holds(db, "SELECT", entry),
        _ if is_routine || !TABLE_RIGHTS.contains(&right) => None,
        _ => db.query_one("SELECT has_table_privilege($1::oid, $2)", params![id, right])?,
    };
    Ok(held == Some(true))
}

/// An existing role, as SQL.
fn role(session: &mut Session, name: &str) -> Result<String> {
    if same_name(name, PUBLIC) {
        return Ok("PUBLIC".into());
    }
    match session.look_up(|db| find_role(db, name))? {
        Some(exact) => Ok(quote(&exact)),
        None if FIXED_ROLES.iter().any(|(fixed, ..)| same_name(fixed, name)) => {
            let remedy = "grant the permissions themselves, as in GRANT SELECT TO a_user";
            Err(Error::unsupported(format_args!("the fixed role {name} on PostgreSQL; {remedy}")))
        }
        None => Err(not_found("login, user or role", name)),
    }
}

/// A role that is about to be made, as SQL.
fn new_role(session: &mut Session, name: &str, number: i32) -> Result<String> {
    session.check_name(name)?;
    match session.look_up(|db| find_role(db, name))? {
        Some(_) => Err(principal_exists(number, name)),
        None => Ok(quote(name)),
    }
}

pub fn execute(session: &mut Session, statement: &Security) -> Result<()> {
    let database = quote(&session.database);
    let sql = match statement {
        Security::CreateLogin { options: LoginOptions { password: None, .. }, .. } => {
            return Err(needs_password());
        }
        Security::CreateLogin { name, options } => {
            format!("CREATE ROLE {} LOGIN {}", new_role(session, name, 15025)?, attributes(session, options)?)
        }
        Security::AlterLogin { name, options } => {
            format!("ALTER ROLE {} {}", role(session, name)?, attributes(session, options)?)
        }
        Security::CreateUser { name, login: Some(login) } if same_name(name, login) => {
            format!("GRANT CONNECT ON DATABASE {database} TO {}", role(session, login)?)
        }
        Security::CreateUser { name, login: Some(login) } => {
            let (user, login) = (new_role(session, name, 15023)?, role(session, login)?);
            format!("CREATE ROLE {user} ROLE {login}; GRANT CONNECT ON DATABASE {database} TO {user}")
        }
        Security::CreateUser { name, login: None } | Security::CreateRole { name, .. } => {
            format!("CREATE ROLE {}", new_role(session, name, 15023)?)
        }
        Security::Drop { name, if_exists: true, .. }
            if session.look_up(|db| find_role(db, name))?.is_none() =>
        {
            return Ok(());
        }
        Security::Drop { kind, name, .. } => drop_principal(session, *kind, name)?,
        Security::Membership { role: name, is_server_role: true, member, is_added } => {
            match same_name(name, "sysadmin") {
                true => format!(
                    "ALTER ROLE {} {}SUPERUSER",
                    role(session, member)?,
                    if *is_added { "" } else { "NO" }
                ),
                false => return Err(Error::unsupported(format_args!("the server role {name}"))),
            }
        }
        Security::Membership { role: name, member, is_added, .. } => {
            let (verb, link) = if *is_added { ("GRANT", "TO") } else { ("REVOKE", "FROM") };
            format!("{verb} {} {link} {}", role(session, name)?, role(session, member)?)
        }
        Security::Permission(permission) => permission_sql(session, permission)?,
        Security::Authorize { on, owner } => authorize(session, on, owner)?,
    };
    if let Security::AlterLogin { name, options } = statement
        && same_name(name, &session.login.user)
        && !session.is_trusted
    {
        return alter_own_login(session, &sql, options);
    }
    session.enter(Intent::Write)?.batch(&sql)
}

/// The session needs its password for each further database.
fn alter_own_login(session: &mut Session, sql: &str, options: &LoginOptions) -> Result<()> {
    if options.old_password.as_ref().is_some_and(|old| *old != session.login.password) {
        return Err(super::not_allowed());
    }
    session.enter(Intent::Write)?.batch(sql)?;
    options.password.iter().for_each(|password| session.login.password.clone_from(password));
    Ok(())
}

/// The password is sent as its SCRAM verifier, so that no log of PostgreSQL's can show it.
fn attributes(session: &mut Session, options: &LoginOptions) -> Result<String> {
    if options
        .default_database
        .as_deref()
        .is_some_and(|name| !same_name(name, "master") && !same_name(name, &session.server.home()))
    {
        return Err(Error::unsupported("DEFAULT_DATABASE on PostgreSQL; let the client name its database"));
    }
    let password = match options.password.as_deref() {
        Some("") => return Err(needs_password()),
        Some(password) => {
            format!("PASSWORD '{}'", postgres_protocol::password::scram_sha_256(password.as_bytes()))
        }
        None => String::new(),
    };
    Ok(password + options.is_enabled.map_or("", |is_enabled| if is_enabled { " LOGIN" } else { " NOLOGIN" }))
}

/// `DROP OWNED` takes back what a role has been granted. It would also drop what the role owns.
fn drop_principal(session: &mut Session, kind: PrincipalKind, name: &str) -> Result<String> {
    let role = role(session, name)?;
    let facts =
        "SELECT rolcanlogin, EXISTS (SELECT FROM pg_shdepend WHERE refobjid = r.oid AND deptype = 'o'),
                        EXISTS (SELECT FROM pg_auth_members WHERE roleid = r.oid)
                 FROM pg_roles r WHERE oid = $1::regrole";
    let (is_login, owns, has_members): (bool, bool, bool) =
        session.look_up(|db| Ok(db.query_one(facts, params![&role])?))?;
    match kind {
        PrincipalKind::Login => Ok(format!("DROP ROLE {role}")),
        _ if owns => {
            Err(Error::new(15138, format!("The principal '{name}' owns objects, and cannot be dropped.")))
        }
        PrincipalKind::User if is_login => Ok(format!("DROP OWNED BY {role}")),
        PrincipalKind::Role if is_login => Err(not_found("role", name)),
        PrincipalKind::Role if has_members => {
            Err(Error::new(15144, "The role has members. It must be empty before it can be dropped."))
        }
        _ => Ok(format!("DROP OWNED BY {role}; DROP ROLE {role}")),
    }
}

fn schemas(session: &mut Session, wanted: Option<&str>) -> Result<Vec<String>> {
    let all = session.look_up(catalog::schemas)?.into_iter().map(|(_, name)| name);
    let chosen = all.filter(|name| wanted.is_none_or(|wanted| same_name(wanted, name)));
    let chosen: Vec<_> =
        chosen.map(|name| quote(&catalog::native_name(Engine::Postgres, &name, "").schema)).collect();
    if chosen.is_empty() { Err(not_found("schema", wanted.unwrap_or_default())) } else { Ok(chosen) }
}

fn authorize(session: &mut Session, on: &Securable, owner: &str) -> Result<String> {
    // Scripts hand a database to `sa` to have it owned by an administrator, as it is.
    if (same_name(owner, SA) || same_name(owner, "dbo"))
        && session.look_up(|db| find_role(db, owner))?.is_none()
    {
        return Ok(String::new());
    }
    let what = match on {
        Securable::Database(name) => {
            let name = name.clone().unwrap_or_else(|| session.database.to_string());
            format!(
                "DATABASE {}",
                quote(&session.find_database(&name)?.ok_or_else(|| not_found("database", &name))?)
            )
        }
        Securable::Schema(name) => format!("SCHEMA {}", schemas(session, Some(name))?[0]),
        Securable::Object(name) => {
            let (entry, _) = object(session, name)?;
            designation(entry.kind, &entry.native)
        }
    };
    Ok(format!("ALTER {what} OWNER TO {}", role(session, owner)?))
}

/// With the names of its columns, if it is a table.
fn object(session: &mut Session, name: &crate::syntax::ObjectName) -> Result<(Entry, Vec<String>)> {
    match session.object(name)?.filter(|_| !name.is_temporary()) {
        _ if session.database_of(name)?.as_ref() != Some(&session.database) => Err(not_found("object", name)),
        Some(Object::Table(table)) => {
            Ok((table.entry.clone(), table.columns.iter().map(|column| column.name.clone()).collect()))
        }
        Some(Object::Module(entry)) => Ok(((*entry).clone(), Vec::new())),
        None => Err(not_found("object", name)),
    }
}

/// Writes `GRANT what TO principals`, or the `REVOKE` that undoes it.
struct Grants {
    is_granted: bool,
    /// As SQL.
    principals: Vec<String>,
    ending: String,
    statements: Vec<String>,
}

impl Grants {
    fn add(&mut self, prefix: &str, what: &str) {
        let verb = if self.is_granted { "GRANT" } else { "REVOKE" };
        self.statements.push(format!("{prefix}{verb} {what} {}", self.ending));
    }

    /// Nothing in a schema can be used without this, so it is given along and never taken back.
    fn open_schema(&mut self, schema: &str) {
        if self.is_granted {
            self.add("", &format!("USAGE ON SCHEMA {schema}"));
        }
    }

    /// Later objects are covered too, if the role that grants makes them.
    fn on_all(&mut self, right: &str, schema: &str) {
        let (present, later) =
            if right == "EXECUTE" { ("PROCEDURES", "ROUTINES") } else { ("TABLES", "TABLES") };
        self.open_schema(schema);
        self.add("", &format!("{right} ON ALL {present} IN SCHEMA {schema}"));
        self.add(&format!("ALTER DEFAULT PRIVILEGES IN SCHEMA {schema} "), &format!("{right} ON {later}"));
    }
}

fn permission_sql(session: &mut Session, permission: &Permission) -> Result<String> {
    if permission.verb == PermissionVerb::Deny {
        return Err(Error::unsupported("DENY on PostgreSQL, which has only GRANT and REVOKE"));
    }
    if super::is_about_capture(permission)? {
        return Ok(String::new());
    }
    let principals =
        permission.principals.iter().map(|name| role(session, name)).collect::<Result<Vec<_>>>()?;
    let (list, is_granted) = (principals.join(", "), permission.verb == PermissionVerb::Grant);
    let ending = match (is_granted, permission.with_grant_option) {
        (true, true) => format!("TO {list} WITH GRANT OPTION"),
        (true, false) => format!("TO {list}"),
        (false, _) => format!("FROM {list} CASCADE"),
    };
    let mut grants = Grants { is_granted, principals, ending, statements: Vec::new() };
    for (right, columns) in &permission.rights {
        add_right(session, &mut grants, right, columns, &permission.on)?;
    }
    Ok(grants.statements.join("; "))
}

fn add_right(
    session: &mut Session,
    grants: &mut Grants,
    right: &str,
    columns: &[String],
    on: &Securable,
) -> Result<()> {
    let is_of_objects = TABLE_RIGHTS.contains(&right) || right == "EXECUTE";
    match (right, on) {
        (_, Securable::Database(Some(name))) if !same_name(name, &session.database) => {
            return Err(not_found("database", name));
        }
        // SELECT on the key is all that tracking asks for, and the catalog is public.
        ("VIEW CHANGE TRACKING" | "VIEW DEFINITION", _) if grants.is_granted => {}
        ("CONNECT", Securable::Database(_)) => {
            grants.add("", &format!("CONNECT ON DATABASE {}", quote(&session.database)))
        }
        (VIEW_SERVER_STATE, Securable::Database(_)) => grants.add("", "pg_monitor"),
        ("ALTER", Securable::Schema(name)) => {
            grants.add("", &format!("CREATE ON SCHEMA {}", schemas(session, Some(name))?[0]))
        }
        (_, Securable::Object(name)) if is_of_objects => {
            let (entry, all) = object(session, name)?;
            add_object_right(session, grants, right, &entry, &exact_columns(&all, columns)?)?;
        }
        (_, Securable::Schema(_) | Securable::Database(_)) if is_of_objects && columns.is_empty() => {
            let wanted = if let Securable::Schema(name) = on { Some(name.as_str()) } else { None };
            for schema in schemas(session, wanted)? {
                require_ownership(session, &schema)?;
                grants.on_all(right, &schema);
            }
        }
        _ => return Err(Error::unsupported(format_args!("the permission {right} here on PostgreSQL"))),
    }
    Ok(())
}

/// For what the role does not own, PostgreSQL would only warn.
fn require_ownership(session: &mut Session, schema: &str) -> Result<()> {
    let owns_all = "SELECT bool_and(pg_has_role(owner, 'USAGE')) FROM (
        SELECT nspowner FROM pg_namespace WHERE oid = $1::regnamespace
        UNION SELECT relowner FROM pg_class WHERE relnamespace = $1::regnamespace
        UNION SELECT proowner FROM pg_proc WHERE pronamespace = $1::regnamespace AND prokind = 'p') AS owners (owner)";
    let owns_all = session.look_up(|db| Ok(db.query_one(owns_all, params![schema])?))?;
    if owns_all { Ok(()) } else { Err(super::not_allowed()) }
}

/// Whether one of the principals holds the right on the whole table, which revoking a column would leave.
fn is_on_table(db: &mut Connection, grants: &Grants, right: &str, entry: &Entry) -> Result<bool> {
    let holders: Vec<Option<String>> = db.query(
        "SELECT (SELECT rolname FROM pg_roles WHERE oid = grantee) FROM pg_class, aclexplode(relacl)
         WHERE oid = $1 AND privilege_type = $2",
        params![entry.id as u32, right],
    )?;
    Ok(holders.iter().any(|name| grants.principals.contains(&name.as_deref().map_or("PUBLIC".into(), quote))))
}

fn exact_columns(all: &[String], listed: &[String]) -> Result<Vec<String>> {
    let exact = |name: &String| {
        all.iter()
            .find(|own| same_name(own, name))
            .map(|own| quote(own))
            .ok_or_else(|| Error::invalid_column(name))
    };
    listed.iter().map(exact).collect()
}

fn add_object_right(
    session: &mut Session,
    grants: &mut Grants,
    right: &str,
    entry: &Entry,
    columns: &[String],
) -> Result<()> {
    // PostgreSQL would only warn, and the statement would seem to have worked.
    let option = format!("{right} WITH GRANT OPTION");
    let may_pass_on = |db: &mut Connection| match entry.kind {
        ObjectKind::Table | ObjectKind::View if right != "EXECUTE" => {
            Ok(db.query_one("SELECT has_table_privilege($1::oid, $2)", params![entry.id as u32, &option])?)
        }
        _ => holds(db, "CONTROL", entry),
    };
    if !session.look_up(may_pass_on)? {
        return Err(not_found("object", &entry.name));
    }
    if !grants.is_granted
        && !columns.is_empty()
        && session.look_up(|db| is_on_table(db, grants, right, entry))?
    {
        return Err(Error::unsupported("revoking one column of a permission on the whole table"));
    }
    grants.open_schema(&quote(&entry.native.schema));
    let list = if columns.is_empty() { String::new() } else { format!("({})", columns.join(", ")) };
    match entry.kind {
        ObjectKind::Table | ObjectKind::View => {
            grants.add("", &format!("{right} {list} ON {}", Engine::Postgres.table(&entry.native)))
        }
        kind => grants.add("", &format!("EXECUTE ON {}", designation(kind, &entry.native))),
    }
    Ok(())
}
