//! Whether the session may do something.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_db::{Connection, Engine, params};

use super::logins::{Login, Logins, SA_ID};
use super::policy::{CONTROL, DBO, OWNERS, Policy, Rights, Scope};
use super::store::Document;
use super::{not_allowed, postgres};
use crate::Session;
use crate::catalog::{self, Entry, Object};
use crate::error::{Ends, Error, Result};
use crate::extension::{Access, Right};
use crate::syntax::same_name;

/// This process's changes count at once, and another's after this long at most.
const LIFETIME: Duration = Duration::from_secs(1);

/// What a session knows of its own rights.
#[derive(Default)]
pub struct Remembered {
    /// On the embedded server, once the password has been checked.
    pub(super) login_id: Option<u64>,
    /// The database whose queue has started the session.
    activated_in: Option<Arc<str>>,
    /// When it was read, and the server's catalog version then.
    as_of: Option<(Instant, u64)>,
    databases: HashMap<Arc<str>, Arc<Standing>>,
    /// On PostgreSQL, the procedures, views and functions that it has been found to have the use of.
    usable: Vec<(Arc<str>, i32)>,
}

/// The session's rights in one embedded database.
pub(super) struct Standing {
    pub login: Option<Login>,
    pub rights: Rights,
    schemas: Vec<(i32, String)>,
}

fn remembered(session: &mut Session) -> &mut Remembered {
    let version = session.server.catalog_version();
    // A snapshot may be older than the version.
    let has_snapshot = session.links.iter().any(|link| link.snapshot.is_some());
    let own = &mut session.system.rights;
    if !own.as_of.is_some_and(|(read, known)| known == version && read.elapsed() < LIFETIME) {
        *own = Remembered {
            login_id: own.login_id,
            activated_in: own.activated_in.take(),
            as_of: Some((Instant::now(), version)),
            ..Remembered::default()
        };
    }
    own.as_of = own.as_of.filter(|_| !has_snapshot);
    own
}

/// Keeps a trusted session from lending this process's rights to whoever may alter a procedure. On the
/// embedded server it becomes `dbo` of its database, and nobody elsewhere. PostgreSQL has no change of
/// role that code cannot undo, so there it runs only what belongs to roles that have those rights.
pub fn confine_for_activation(session: &mut Session) {
    if session.server.folder().is_some() {
        (session.is_trusted, session.login.user) = (false, "##activation##".into());
    }
    session.system.rights =
        Remembered { activated_in: Some(session.database.clone()), ..Remembered::default() };
}

/// Whether an object is in a schema that a user other than `dbo` owns, on the embedded server.
pub fn has_other_owner(session: &mut Session, schema: &str) -> Result<bool> {
    if session.engine() == Engine::Postgres {
        return Ok(false);
    }
    let scope = standing(session)?.schema(schema);
    let owners = session.look_up(|db| Ok(Policy::load(db)?.schema_owners))?;
    Ok(owners.iter().any(|(id, owner)| Some(Scope::Schema(*id)) == scope && owner != DBO))
}

fn is_sa(session: &Session) -> bool {
    session.is_trusted || session.system.rights.login_id == Some(SA_ID)
}

pub(super) fn standing(session: &mut Session) -> Result<Arc<Standing>> {
    let database = session.database.clone();
    if let Some(known) = remembered(session).databases.get(&database) {
        return Ok(known.clone());
    }
    let id = if is_sa(session) { Some(SA_ID) } else { session.system.rights.login_id };
    let login = Logins::of(session)?.0.into_iter().find(|login| Some(login.id) == id);
    let (rights, schemas) =
        session.look_up(|db| Ok((Caller(login.clone()).rights(db)?, catalog::schemas(db)?)))?;
    let is_activated_here = session.system.rights.activated_in.as_ref() == Some(&database);
    let rights = if is_activated_here { Rights::of_sysadmin() } else { rights };
    let standing = Arc::new(Standing { login, rights, schemas });
    session.system.rights.databases.insert(database, standing.clone());
    Ok(standing)
}

impl Standing {
    pub fn schema(&self, name: &str) -> Option<Scope> {
        self.schemas.iter().find(|(_, own)| same_name(own, name)).map(|(id, _)| Scope::Schema(*id))
    }

    pub fn path(&self, entry: &Entry) -> Vec<Scope> {
        [Some(Scope::Database), self.schema(&entry.schema), Some(Scope::Object(entry.id))]
            .into_iter()
            .flatten()
            .collect()
    }

    fn holds_all(&self, right: &str, entry: &Entry, columns: &[String]) -> bool {
        let path = self.path(entry);
        match columns {
            [] => self.rights.holds(right, &path, None),
            _ => columns.iter().all(|column| self.rights.holds(right, &path, Some(column))),
        }
    }
}

/// The embedded server's login, for looking into databases without entering them.
pub struct Caller(Option<Login>);

impl Caller {
    pub fn of(session: &mut Session) -> Result<Caller> {
        Ok(Caller(if session.engine() == Engine::Sqlite { standing(session)?.login.clone() } else { None }))
    }

    fn rights(&self, db: &mut Connection) -> rowtide_db::Result<Rights> {
        Ok(match &self.0 {
            Some(login) if login.is_sysadmin => Rights::of_sysadmin(),
            Some(login) => Policy::load(db)?.rights_of(login.id),
            None => Rights::default(),
        })
    }

    pub fn may_see_jobs(&self, db: &mut Connection) -> rowtide_db::Result<bool> {
        match db.engine() {
            Engine::Postgres => db.query_one("SELECT has_table_privilege('rowtide.jobs', 'SELECT')", &[]),
            Engine::Sqlite => Ok(self.rights(db)?.is_in(OWNERS)),
        }
    }
}

/// Runs before each execution of a statement, on both engines, so it must be quick.
pub fn check(session: &mut Session, access: &Access) -> Result<()> {
    let is_postgres = session.engine() == Engine::Postgres;
    if is_sa(session) && !(is_postgres && session.system.rights.activated_in.is_some()) {
        return Ok(());
    }
    if is_postgres {
        return check_module(session, access);
    }
    let standing = standing(session)?;
    let (rights, database) = (&standing.rights, session.database.clone());
    let right = match access.right {
        Right::Connect => return check_connect(session, &standing),
        Right::AlterServer if is_sysadmin(session)? => return Ok(()),
        Right::AlterServer => return Err(may_not("CREATE or DROP DATABASE", "master")),
        _ if rights.is_dbo() => return Ok(()),
        Right::AlterSchema if rights.holds("ALTER", &[Scope::Database], None) => return Ok(()),
        Right::AlterSchema => return Err(may_not("CREATE or DROP SCHEMA", &database)),
        Right::Create(kind) => {
            let right = format!("CREATE {}", kind.name().to_uppercase());
            let path: Vec<_> =
                [Scope::Database].into_iter().chain(standing.schema(access.object.schema_or_dbo())).collect();
            let may = rights.holds(&right, &[Scope::Database], None) && rights.holds("ALTER", &path, None);
            return if may { Ok(()) } else { Err(may_not(&right, &database)) };
        }
        Right::Select => "SELECT",
        Right::Insert => "INSERT",
        Right::Update => "UPDATE",
        Right::Delete => "DELETE",
        Right::Execute => "EXECUTE",
        Right::Alter => "ALTER",
    };
    check_object(session, &standing, right, access)
}

fn may_not(right: &str, database: &str) -> Error {
    Error::new(262, format!("{right} permission denied in database '{database}'.")).severity(14)
}

fn denied(session: &Session, right: &str, entry: &Entry) -> Error {
    let (name, database, schema) = (&entry.name, &session.database, &entry.schema);
    let message = format!(
        "The {right} permission was denied on the object '{name}', database '{database}', schema '{schema}'."
    );
    Error::new(229, message).severity(14).state(5)
}

/// Every login may enter `master`.
fn check_connect(session: &Session, standing: &Standing) -> Result<()> {
    let is_master = session.database == session.server.home() && standing.login.is_some();
    if is_master || standing.rights.holds("CONNECT", &[Scope::Database], None) {
        return Ok(());
    }
    let (login, database) = (&session.login.user, &session.database);
    let message =
        format!("The server principal \"{login}\" is not able to access the database \"{database}\".");
    Err(Error::new(916, message).severity(14).ends(Ends::Scope))
}

fn check_object(session: &mut Session, standing: &Standing, right: &str, access: &Access) -> Result<()> {
    let (entry, all_columns) =
        match session.object(&access.object)?.ok_or_else(|| Error::invalid_object(&access.object))? {
            Object::Table(table) if table.is_temporary() => return Ok(()),
            Object::Table(table) => {
                (table.entry.clone(), table.columns.iter().map(|column| column.name.clone()).collect())
            }
            Object::Module(entry) => ((*entry).clone(), Vec::new()),
        };
    // A procedure, view or function uses what its owner owns with no further check.
    let is_chained = access.module.as_ref().is_some_and(|(database, schema)| {
        let schemas = standing.schema(schema).zip(standing.schema(&entry.schema));
        *database == session.database && schemas.is_some_and(|(a, b)| standing.rights.have_one_owner(a, b))
    });
    let columns = match access.right {
        // Counting rows takes every column.
        Right::Select if access.columns.is_empty() => &all_columns[..],
        Right::Select | Right::Update => &access.columns,
        _ => &[],
    };
    if (is_chained && access.right != Right::Alter) || standing.holds_all(right, &entry, columns) {
        return Ok(());
    }
    let path = standing.path(&entry);
    let may = |column: &&String| standing.rights.holds(right, &path, Some(column));
    match columns.iter().find(|column| !may(column)).filter(|_| all_columns.iter().any(|column| may(&column)))
    {
        Some(column) => {
            let message = format!(
                "The {right} permission was denied on the column '{column}' of the object '{}'.",
                entry.name
            );
            Err(Error::new(230, message).severity(14))
        }
        None => Err(denied(session, right, &entry)),
    }
}

/// PostgreSQL never sees a T-SQL procedure, view or function being used, so we ask it about the stand-in.
fn check_module(session: &mut Session, access: &Access) -> Result<()> {
    let right = match access.right {
        Right::Select => "SELECT",
        Right::Execute => "EXECUTE",
        _ => return Ok(()),
    };
    let Some(Object::Module(entry)) = session.object(&access.object)? else { return Ok(()) };
    let key = (session.database.clone(), entry.id);
    if !remembered(session).usable.contains(&key) {
        if !session.look_up(|db| postgres::holds(db, right, &entry))? {
            return Err(denied(session, right, &entry));
        }
        if session.system.rights.activated_in.is_some() {
            require_trusted_owner(session, &entry)?;
        }
        session.system.rights.usable.push(key);
    }
    Ok(())
}

/// Fails if the owner of a PostgreSQL procedure, view or function would gain rights by our running it.
fn require_trusted_owner(session: &mut Session, entry: &Entry) -> Result<()> {
    let lesser_owner = "SELECT owner::regrole::text
        FROM (SELECT relowner FROM pg_class WHERE oid = $1 UNION SELECT proowner FROM pg_proc WHERE oid = $1) AS o (owner)
        WHERE NOT pg_has_role(owner, current_user, 'MEMBER')";
    let owner: Option<String> =
        session.look_up(|db| Ok(db.query_opt(lesser_owner, params![entry.id as u32])?))?;
    let refusal = |owner| {
        let message = format!(
            "Activation does not run '{}.{}', since its owner {owner} lacks the rights of rowtide's role. \
             Give it to that role with ALTER PROCEDURE or ALTER VIEW … OWNER TO, in PostgreSQL.",
            entry.schema, entry.name
        );
        Err(Error::new(15517, message))
    };
    owner.map_or(Ok(()), refusal)
}

pub fn is_sysadmin(session: &mut Session) -> Result<bool> {
    match session.engine() {
        Engine::Postgres => {
            session.look_up(|db| Ok(db.query_one("SELECT current_setting('is_superuser')::boolean", &[])?))
        }
        Engine::Sqlite => {
            Ok(is_sa(session) || standing(session)?.login.as_ref().is_some_and(|login| login.is_sysadmin))
        }
    }
}

/// Whether the caller is in `db_owner`, or on PostgreSQL has the rights of the database's owner.
pub fn is_owner(session: &mut Session) -> Result<bool> {
    let owns = "SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()";
    match session.engine() {
        Engine::Postgres => session.look_up(|db| Ok(db.query_one(owns, &[])?)),
        Engine::Sqlite => {
            Ok(is_sa(session) || standing(session)?.rights.holds(CONTROL, &[Scope::Database], None))
        }
    }
}

/// On the embedded server, fails unless the caller is in `db_owner`. PostgreSQL decides for itself.
pub fn require_owner(session: &mut Session) -> Result<()> {
    if session.engine() == Engine::Postgres || is_owner(session)? { Ok(()) } else { Err(not_allowed()) }
}

/// The same for `VIEW DATABASE STATE`, which on PostgreSQL is `pg_monitor`.
pub fn require_state_view(session: &mut Session) -> Result<()> {
    if session.engine() == Engine::Postgres || is_sa(session) {
        return Ok(());
    }
    let standing = standing(session)?;
    let views_server = standing.login.as_ref().is_some_and(|login| login.views_state);
    match views_server || standing.rights.holds("VIEW DATABASE STATE", &[Scope::Database], None) {
        true => Ok(()),
        false => Err(may_not("VIEW DATABASE STATE", &session.database)),
    }
}

/// On the embedded server, whether the caller may read the captured `columns` of `source`. No
/// procedure or view lends its owner's rights for that.
pub fn may_read_changes(
    session: &mut Session,
    source: Option<&Entry>,
    columns: &[String],
    role: Option<&str>,
) -> Result<bool> {
    if is_sa(session) {
        return Ok(true);
    }
    let standing = standing(session)?;
    let is_owner = standing.rights.is_in(OWNERS);
    let passes_gate = is_owner || role.is_none_or(|role| standing.rights.is_in(role));
    Ok(passes_gate && source.map_or(is_owner, |source| standing.holds_all("SELECT", source, columns)))
}

/// PostgreSQL's own queries decide there.
pub fn may_read_tracking(session: &mut Session, table: &Entry, key: &[String]) -> Result<bool> {
    if session.engine() == Engine::Postgres || is_sa(session) {
        return Ok(true);
    }
    let standing = standing(session)?;
    Ok(standing.holds_all("VIEW CHANGE TRACKING", table, &[]) && standing.holds_all("SELECT", table, key))
}

/// The objects that the caller may know of. PostgreSQL's catalog is public.
pub fn visible(session: &mut Session, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    if session.engine() == Engine::Sqlite && !is_sa(session) {
        let standing = standing(session)?;
        entries.retain(|entry| standing.rights.may_know(&standing.path(entry)));
    }
    Ok(entries)
}

/// The exact name of a user or role, and whether it may have members.
pub fn find_principal(session: &mut Session, name: &str) -> Result<Option<(String, bool)>> {
    session.look_up(|db| match db.engine() {
        Engine::Postgres => Ok(postgres::find_role(db, name)?.map(|role| (role, true))),
        Engine::Sqlite => Ok(Policy::load(db)?.find(name)),
    })
}
