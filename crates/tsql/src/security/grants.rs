//! The statements that change an embedded database's users, roles and permissions.

use rowtide_db::{Connection, Engine};

use super::logins::{Logins, SA_ID};
use super::policy::{CONTROL, DBO, FIXED_ROLES, PUBLIC, Policy, Principal, Rule, Scope};
use super::rights::standing;
use super::store::Document;
use super::{is_sysadmin, not_allowed, not_found, principal_exists, require_owner};
use crate::Session;
use crate::catalog::{Object, Table};
use crate::error::{Error, Result};
use crate::syntax::{Permission, PermissionVerb, PrincipalKind, Securable, Security, same_name};

const OBJECT_RIGHTS: [&str; 10] = [
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "EXECUTE",
    "REFERENCES",
    "ALTER",
    CONTROL,
    "VIEW DEFINITION",
    "VIEW CHANGE TRACKING",
];

const DATABASE_RIGHTS: [&str; 6] =
    ["CONNECT", "VIEW DATABASE STATE", "CREATE TABLE", "CREATE VIEW", "CREATE PROCEDURE", "CREATE FUNCTION"];

fn change(session: &mut Session, work: impl FnOnce(&mut Policy) -> Result<()>) -> Result<()> {
    session.write(|db| {
        let mut policy = Policy::load(db)?;
        work(&mut policy)?;
        Ok(policy.save(db)?)
    })
}

pub fn execute(session: &mut Session, statement: &Security) -> Result<()> {
    match statement {
        Security::Permission(permission) => return set_permission(session, permission),
        Security::Authorize { on, owner } => return authorize(session, on, owner),
        _ => require_owner(session)?,
    }
    match statement {
        Security::CreateUser { name, login } => {
            let login = login.as_deref().map(|login| login_id(session, login)).transpose()?;
            change(session, |policy| policy.add_user(name, login))
        }
        Security::CreateRole { owner: Some(owner), .. } if !same_name(owner, DBO) => {
            Err(Error::unsupported("a role that dbo does not own"))
        }
        Security::CreateRole { name, .. } => change(session, |policy| policy.add(name, true, None)),
        Security::Drop { kind, name, if_exists } => {
            change(session, |policy| policy.remove(name, *kind == PrincipalKind::Role, *if_exists))
        }
        Security::Membership { role, member, is_added, .. } => {
            change(session, |policy| policy.set_member(role, member, *is_added))
        }
        _ => unreachable!("the rest are the server's"),
    }
}

fn login_id(session: &mut Session, name: &str) -> Result<u64> {
    let unknown =
        |_| Error::new(15007, format!("'{name}' is not a valid login or you do not have permission."));
    Logins::of(session)?.named(name).map(|login| login.id).map_err(unknown)
}

fn special(name: &str) -> Error {
    Error::new(15405, format!("Cannot use the special principal '{name}'."))
}

fn is_fixed(name: &str) -> bool {
    name == DBO || FIXED_ROLES.iter().any(|(role, ..)| *role == name)
}

impl Policy {
    fn exact(&self, name: &str) -> Result<String> {
        self.find(name).map(|(exact, _)| exact).ok_or_else(|| not_found("user or role", name))
    }

    fn add(&mut self, name: &str, is_role: bool, login: Option<u64>) -> Result<()> {
        if self.find(name).is_some() {
            return Err(principal_exists(15023, name));
        }
        self.principals.push(Principal { name: name.into(), is_role, login });
        Ok(())
    }

    fn add_user(&mut self, name: &str, login: Option<u64>) -> Result<()> {
        if login == Some(SA_ID) {
            return Err(special("sa"));
        }
        if login.is_some() && (self.owner == login || self.principals.iter().any(|user| user.login == login))
        {
            return Err(Error::new(15063, "The login already has an account under a different user name."));
        }
        self.add(name, false, login)?;
        let (principal, right) = (name.into(), "CONNECT".into());
        self.rules.push(Rule { principal, right, scope: Scope::Database, column: None, denies: false });
        Ok(())
    }

    fn remove(&mut self, name: &str, is_role: bool, if_exists: bool) -> Result<()> {
        let Some((name, _)) = self.find(name).filter(|(_, own)| *own == is_role) else {
            return if if_exists {
                Ok(())
            } else {
                Err(not_found(if is_role { "role" } else { "user" }, name))
            };
        };
        if is_fixed(&name) {
            return Err(special(&name));
        }
        if self.members.iter().any(|(role, _)| *role == name) {
            return Err(Error::new(
                15144,
                "The role has members. It must be empty before it can be dropped.",
            ));
        }
        if self.schema_owners.iter().any(|(_, owner)| *owner == name) {
            return Err(Error::new(
                15138,
                "The database principal owns a schema in the database, and cannot be dropped.",
            ));
        }
        self.principals.retain(|principal| principal.name != name);
        self.members.retain(|(_, member)| *member != name);
        self.rules.retain(|rule| rule.principal != name);
        Ok(())
    }

    fn set_member(&mut self, role: &str, member: &str, is_added: bool) -> Result<()> {
        let (role, _) =
            self.find(role).filter(|(_, is_role)| *is_role).ok_or_else(|| not_found("role", role))?;
        let member = self.exact(member)?;
        if role == PUBLIC || is_fixed(&member) {
            return Err(special(if role == PUBLIC { &role } else { &member }));
        }
        if is_added && self.with_roles(&role).contains(&member) {
            return Err(Error::new(15413, "Cannot make a role a member of itself."));
        }
        let pair = (role, member);
        self.members.retain(|known| *known != pair);
        self.members.extend(is_added.then_some(pair));
        Ok(())
    }

    /// A rule about a whole object replaces those about its columns.
    fn set_rule(&mut self, rule: Rule, verb: PermissionVerb) {
        self.rules.retain(|known| {
            let is_same =
                (&known.principal, &known.right, known.scope) == (&rule.principal, &rule.right, rule.scope);
            !(is_same && (rule.column.is_none() || known.column == rule.column))
        });
        self.rules.extend((verb != PermissionVerb::Revoke).then_some(rule));
    }
}

/// The scopes down to a securable, and the names of its columns if it is a table.
fn resolve(session: &mut Session, on: &Securable) -> Result<(Vec<Scope>, Vec<String>)> {
    let standing = standing(session)?;
    let is_here =
        |name: &Option<String>| name.as_deref().is_none_or(|name| same_name(name, &session.database));
    match on {
        Securable::Database(name) if is_here(name) => Ok((vec![Scope::Database], Vec::new())),
        Securable::Schema(name) => Ok((
            vec![Scope::Database, standing.schema(name).ok_or_else(|| not_found("schema", name))?],
            Vec::new(),
        )),
        Securable::Object(name) if is_here(&name.database) && !name.is_temporary() => {
            match session.object(name)? {
                Some(Object::Table(table)) => Ok((
                    standing.path(&table.entry),
                    table.columns.iter().map(|column| column.name.clone()).collect(),
                )),
                Some(Object::Module(entry)) => Ok((standing.path(&entry), Vec::new())),
                None => Err(not_found("object", name)),
            }
        }
        _ => Err(Error::new(
            4610,
            "You can only grant or revoke permissions on objects in the current database.",
        )),
    }
}

fn set_permission(session: &mut Session, permission: &Permission) -> Result<()> {
    if permission.with_grant_option {
        return Err(Error::unsupported("WITH GRANT OPTION on the embedded server; grant CONTROL"));
    }
    if super::is_about_capture(permission)? {
        return require_owner(session);
    }
    let (path, all_columns) = resolve(session, &permission.on)?;
    if !standing(session)?.rights.holds(CONTROL, &path, None) {
        return Err(not_allowed());
    }
    let (scope, mut rights) = (path[path.len() - 1], Vec::new());
    for (right, columns) in &permission.rights {
        let is_known = OBJECT_RIGHTS.contains(&&**right)
            || (scope == Scope::Database && DATABASE_RIGHTS.contains(&&**right));
        if !is_known || !(columns.is_empty() || ["SELECT", "UPDATE", "REFERENCES"].contains(&&**right)) {
            return Err(Error::unsupported(format_args!("the permission {right} here")));
        }
        rights.extend(columns.is_empty().then_some((right, None)));
        for name in columns {
            let exact = all_columns
                .iter()
                .find(|column| same_name(column, name))
                .ok_or_else(|| Error::invalid_column(name))?;
            rights.push((right, Some(exact.clone())));
        }
    }
    change(session, |policy| {
        for name in &permission.principals {
            let principal = policy.exact(name)?;
            if principal != PUBLIC && is_fixed(&principal) {
                return Err(special(&principal));
            }
            for (right, column) in &rights {
                let (principal, right, denies) =
                    (principal.clone(), right.to_string(), permission.verb == PermissionVerb::Deny);
                let rule = Rule { principal, right, scope, column: column.clone(), denies };
                refuse_hollow_revoke(policy, &rule, permission.verb)?;
                policy.set_rule(rule, permission.verb);
            }
        }
        Ok(())
    })
}

/// SQL Server would cut the column out of a grant on its table. Doing nothing would leave it open.
fn refuse_hollow_revoke(policy: &Policy, rule: &Rule, verb: PermissionVerb) -> Result<()> {
    let grants_table = |known: &Rule| {
        (&known.principal, &known.right, known.scope) == (&rule.principal, &rule.right, rule.scope)
            && known.column.is_none()
    };
    match verb == PermissionVerb::Revoke && rule.column.is_some() && policy.rules.iter().any(grants_table) {
        true => Err(Error::unsupported("revoking one column of a permission on the whole table; use DENY")),
        false => Ok(()),
    }
}

fn authorize(session: &mut Session, on: &Securable, owner: &str) -> Result<()> {
    match on {
        Securable::Database(name) => {
            let name = name.clone().unwrap_or_else(|| session.database.to_string());
            let database = session.find_database(&name)?.ok_or_else(|| not_found("database", &name))?;
            let login = login_id(session, owner)?;
            if !is_sysadmin(session)? {
                return Err(not_allowed());
            }
            session.switched(&database, |session| {
                change(session, |policy| {
                    policy.owner = Some(login);
                    Ok(())
                })
            })
        }
        Securable::Schema(name) => {
            require_owner(session)?;
            let Some(Scope::Schema(schema)) =
                standing(session)?.schema(name).filter(|_| !same_name(name, DBO))
            else {
                return Err(not_found("schema", name));
            };
            change(session, |policy| {
                let owner = policy.exact(owner)?;
                policy.schema_owners.retain(|(id, _)| *id != schema);
                policy.schema_owners.extend((owner != DBO).then_some((schema, owner)));
                Ok(())
            })
        }
        Securable::Object(_) => Err(Error::unsupported("an object whose owner is not its schema's")),
    }
}

/// Makes the role unless it exists. The caller has checked the name and its own rights.
pub fn create_gating_role(db: &mut Connection, name: &str) -> rowtide_db::Result<()> {
    let mut policy = Policy::load(db)?;
    if policy.add(name, true, None).is_ok() { policy.save(db) } else { Ok(()) }
}

/// A later column of the same name inherits no grant. Denials stay, since change tables keep the values.
pub fn forget_columns(session: &mut Session, table: &Table, names: &[String]) -> Result<()> {
    let is_gone = |rule: &Rule| {
        let is_named = |column: &String| names.iter().any(|name| same_name(name, column));
        !rule.denies
            && rule.scope == Scope::Object(table.entry.id)
            && rule.column.as_ref().is_some_and(is_named)
    };
    if session.engine() == Engine::Postgres
        || !session.look_up(|db| Ok(Policy::load(db)?))?.rules.iter().any(is_gone)
    {
        return Ok(());
    }
    change(session, |policy| {
        policy.rules.retain(|rule| !is_gone(rule));
        Ok(())
    })
}

/// What is granted or denied on a column follows it to its new name.
pub fn rename_column(session: &mut Session, table: &Table, old: &str, new: &str) -> Result<()> {
    let is_on_it = |rule: &Rule| {
        rule.scope == Scope::Object(table.entry.id)
            && rule.column.as_ref().is_some_and(|column| same_name(column, old))
    };
    if session.engine() == Engine::Postgres
        || !session.look_up(|db| Ok(Policy::load(db)?))?.rules.iter().any(is_on_it)
    {
        return Ok(());
    }
    change(session, |policy| {
        policy.rules.iter_mut().filter(|rule| is_on_it(rule)).for_each(|rule| rule.column = Some(new.into()));
        Ok(())
    })
}
