//! One embedded database's users, roles and permissions, and what follows from them.

use serde::{Deserialize, Serialize};

use super::store::Document;
use crate::syntax::same_name;

pub const DBO: &str = "dbo";
pub const PUBLIC: &str = "public";
pub const OWNERS: &str = "db_owner";
pub const CONTROL: &str = "CONTROL";

/// Each with what it is granted or, with `true`, denied on the database.
pub const FIXED_ROLES: [(&str, bool, &[&str]); 7] = [
    (PUBLIC, false, &[]),
    (OWNERS, false, &[CONTROL]),
    ("db_ddladmin", false, &["ALTER"]),
    ("db_datareader", false, &["SELECT"]),
    ("db_datawriter", false, &["INSERT", "UPDATE", "DELETE"]),
    ("db_denydatareader", true, &["SELECT"]),
    ("db_denydatawriter", true, &["INSERT", "UPDATE", "DELETE"]),
];

#[derive(Default, Serialize, Deserialize)]
pub struct Policy {
    /// The login that is `dbo` here, as every sysadmin is.
    pub owner: Option<u64>,
    pub principals: Vec<Principal>,
    /// A role and one of its members, by their exact names.
    pub members: Vec<(String, String)>,
    pub rules: Vec<Rule>,
    /// The schemas that `dbo` does not own, by id.
    pub schema_owners: Vec<(i32, String)>,
}

impl Document for Policy {
    const NAME: &'static str = "permissions";
}

#[derive(Serialize, Deserialize)]
pub struct Principal {
    pub name: String,
    pub is_role: bool,
    pub login: Option<u64>,
}

/// Schemas and objects go by their ids, which are never used again.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    Database,
    Schema(i32),
    Object(i32),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rule {
    pub principal: String,
    pub right: String,
    pub scope: Scope,
    pub column: Option<String>,
    pub denies: bool,
}

/// What holds for one user.
#[derive(Default)]
pub struct Rights {
    /// `None` for a login that has no user here.
    pub user: Option<String>,
    /// The user, and its roles.
    principals: Vec<String>,
    rules: Vec<Rule>,
    schema_owners: Vec<(i32, String)>,
}

impl Policy {
    /// The exact name of a principal, and whether it is a role.
    pub fn find(&self, name: &str) -> Option<(String, bool)> {
        let fixed = FIXED_ROLES.iter().map(|(role, ..)| (*role, true)).chain([(DBO, false)]);
        let mut all =
            fixed.chain(self.principals.iter().map(|principal| (&*principal.name, principal.is_role)));
        all.find(|(own, _)| same_name(own, name)).map(|(own, is_role)| (own.into(), is_role))
    }

    /// A principal, and every role that it is in, however indirectly.
    pub fn with_roles(&self, name: &str) -> Vec<String> {
        let mut all = vec![name.to_owned(), PUBLIC.into()];
        while let Some((role, _)) =
            self.members.iter().find(|(role, member)| all.contains(member) && !all.contains(role))
        {
            all.push(role.clone());
        }
        all
    }

    pub fn rights_of(&self, login: u64) -> Rights {
        let user =
            self.principals.iter().find(|principal| principal.login == Some(login)).map(|user| &*user.name);
        let Some(user) = (self.owner == Some(login)).then_some(DBO).or(user) else {
            return Rights::default();
        };
        let rule = |principal: &str, right: &str, scope, denies| Rule {
            principal: principal.into(),
            right: right.into(),
            scope,
            column: None,
            denies,
        };
        let fixed = FIXED_ROLES.iter().flat_map(|(role, denies, rights)| {
            rights.iter().map(move |right| rule(role, right, Scope::Database, *denies))
        });
        let owned = self
            .schema_owners
            .iter()
            .map(|(schema, owner)| rule(owner, CONTROL, Scope::Schema(*schema), false));
        let principals = self.with_roles(user);
        let rules = self
            .rules
            .iter()
            .cloned()
            .chain(fixed)
            .chain(owned)
            .filter(|rule| principals.contains(&rule.principal));
        Rights {
            user: Some(user.into()),
            rules: rules.collect(),
            principals,
            schema_owners: self.schema_owners.clone(),
        }
    }
}

/// Whether a rule about `held` also speaks of `right`.
fn covers(held: &str, right: &str) -> bool {
    held == right || held == CONTROL || (held == "ALTER" && right.starts_with("CREATE "))
}

impl Rights {
    pub fn of_sysadmin() -> Rights {
        Rights { user: Some(DBO.into()), ..Rights::default() }
    }

    pub fn is_dbo(&self) -> bool {
        self.user.as_deref() == Some(DBO)
    }

    pub fn is_in(&self, role: &str) -> bool {
        self.principals.iter().any(|own| same_name(own, role))
            || (self.is_dbo() && [OWNERS, PUBLIC].iter().any(|own| same_name(own, role)))
    }

    /// `path` is the database and what lies within it, down to the thing in question. A denial anywhere
    /// on it wins. With no `column`, the right must have been granted on more than columns.
    pub fn holds(&self, right: &str, path: &[Scope], column: Option<&str>) -> bool {
        let is_for_column = |rule: &Rule| {
            rule.column.as_deref().is_none_or(|own| column.is_some_and(|asked| same_name(own, asked)))
        };
        let rules = || {
            self.rules.iter().filter(|rule| {
                covers(&rule.right, right) && path.contains(&rule.scope) && is_for_column(rule)
            })
        };
        self.is_dbo() || (rules().next().is_some() && !rules().any(|rule| rule.denies))
    }

    /// Whether the user holds any right that lets it know of an object.
    pub fn may_know(&self, path: &[Scope]) -> bool {
        let is_about_objects = |rule: &&Rule| {
            !rule.right.starts_with("CREATE ") && !["CONNECT", "VIEW DATABASE STATE"].contains(&&*rule.right)
        };
        self.is_dbo()
            || self
                .rules
                .iter()
                .filter(is_about_objects)
                .any(|rule| self.holds(&rule.right, path, rule.column.as_deref()))
    }

    pub fn have_one_owner(&self, a: Scope, b: Scope) -> bool {
        let owner = |scope| {
            self.schema_owners.iter().find(|(id, _)| Scope::Schema(*id) == scope).map(|(_, owner)| owner)
        };
        owner(a) == owner(b)
    }
}
