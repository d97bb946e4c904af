//! Logins, users, roles and permissions.

use super::Parser;
use crate::error::Result;
use crate::syntax::{LoginOptions, Permission, PermissionVerb, PrincipalKind, Securable, Security};

impl Parser<'_> {
    pub(super) fn principal(&mut self) -> Result<String> {
        if self.eat("PUBLIC") { Ok("public".into()) } else { self.name() }
    }

    /// `None` if the `CREATE`, `ALTER` or `DROP` that comes next is about something else.
    pub(super) fn principal_statement(&mut self) -> Result<Option<Security>> {
        let drops = [
            ("DROP LOGIN", PrincipalKind::Login),
            ("DROP USER", PrincipalKind::User),
            ("DROP ROLE", PrincipalKind::Role),
        ];
        Ok(Some(if self.eat("CREATE LOGIN") {
            Security::CreateLogin { name: self.name()?, options: self.login_options()? }
        } else if self.eat("ALTER LOGIN") {
            let name = self.name()?;
            let options = match self.choose(&[("ENABLE", true), ("DISABLE", false)]) {
                None => self.login_options()?,
                is_enabled => LoginOptions { is_enabled, ..LoginOptions::default() },
            };
            Security::AlterLogin { name, options }
        } else if self.eat("CREATE USER") {
            self.create_user()?
        } else if self.eat("CREATE ROLE") {
            Security::CreateRole { name: self.name()?, owner: self.after("AUTHORIZATION", Self::principal)? }
        } else if let Some(is_server_role) =
            self.choose(&[("ALTER ROLE", false), ("ALTER SERVER ROLE", true)])
        {
            let role = self.principal()?;
            self.refuse(&["WITH NAME"])?;
            let is_added = self
                .choose(&[("ADD MEMBER", true), ("DROP MEMBER", false)])
                .ok_or_else(|| self.unexpected())?;
            Security::Membership { role, is_server_role, is_added, member: self.name()? }
        } else if self.eat("ALTER AUTHORIZATION ON") {
            let on = self.securable()?;
            self.expect("TO")?;
            Security::Authorize { on, owner: self.name()? }
        } else if let Some(kind) = self.choose(&drops) {
            Security::Drop { kind, if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else {
            return Ok(None);
        }))
    }

    fn login_options(&mut self) -> Result<LoginOptions> {
        self.refuse(&["FROM WINDOWS", "FROM EXTERNAL", "FROM CERTIFICATE", "FROM ASYMMETRIC"])?;
        self.expect("WITH")?;
        let mut options = LoginOptions::default();
        self.list(|parser| {
            if parser.eat("PASSWORD =") {
                options.password = Some(parser.string()?);
                options.old_password = parser.after("OLD_PASSWORD =", Self::string)?;
                parser.refuse(&["HASHED", "MUST_CHANGE"])
            } else if parser.eat("DEFAULT_DATABASE =") {
                parser.name().map(|name| options.default_database = Some(name))
            } else if parser.eat_any(&["CHECK_POLICY =", "CHECK_EXPIRATION ="]) {
                parser.on_or_off().map(drop)
            } else {
                Err(parser.unsupported(format_args!("the login option {}", parser.word())))
            }
        })?;
        Ok(options)
    }

    fn create_user(&mut self) -> Result<Security> {
        let name = self.name()?;
        let login = if self.eat_any(&["FOR LOGIN", "FROM LOGIN"]) {
            Some(self.name()?)
        } else {
            (!self.eat("WITHOUT LOGIN")).then(|| name.clone())
        };
        self.refuse(&["WITH PASSWORD", "FROM EXTERNAL"])?;
        if self
            .after("WITH DEFAULT_SCHEMA =", Self::name)?
            .is_some_and(|schema| !schema.eq_ignore_ascii_case("dbo"))
        {
            return Err(self.unsupported("a default schema other than dbo"));
        }
        Ok(Security::CreateUser { name, login })
    }

    pub(super) fn permission(&mut self) -> Result<Security> {
        let verbs = [
            ("GRANT", PermissionVerb::Grant),
            ("DENY", PermissionVerb::Deny),
            ("REVOKE", PermissionVerb::Revoke),
        ];
        let verb = self.choose(&verbs).ok_or_else(|| self.unexpected())?;
        self.refuse(&["GRANT OPTION FOR"])?;
        let mut rights = self.list(|parser| Ok((parser.right()?, parser.optional_names()?)))?;
        let on = self.after("ON", Self::securable)?.unwrap_or(Securable::Database(None));
        let columns = self.optional_names()?;
        rights.iter_mut().for_each(|(_, own)| own.extend(columns.iter().cloned()));
        if !(verb == PermissionVerb::Revoke && self.eat("FROM")) {
            self.expect("TO")?;
        }
        let principals = self.list(Self::principal)?;
        let with_grant_option = self.eat("WITH GRANT OPTION");
        self.eat("CASCADE");
        Ok(Security::Permission(Permission { verb, rights, on, principals, with_grant_option }))
    }

    fn right(&mut self) -> Result<String> {
        let mut words = Vec::new();
        while self.word().starts_with(char::is_alphabetic) && !self.at_any(&["ON", "TO", "FROM"]) {
            words.push(match self.word() {
                "EXEC" => "EXECUTE".to_owned(),
                // A queue is a view, and that is its right to take messages.
                "RECEIVE" => "DELETE".to_owned(),
                word => word.to_owned(),
            });
            self.advance();
        }
        if words.is_empty() { Err(self.unexpected()) } else { Ok(words.join(" ")) }
    }

    fn securable(&mut self) -> Result<Securable> {
        if self.eat("DATABASE ::") {
            return Ok(Securable::Database(Some(self.name()?)));
        }
        if self.eat("SCHEMA ::") {
            return Ok(Securable::Schema(self.name()?));
        }
        if !self.eat("OBJECT ::") && self.word_ahead(1) == "::" {
            return Err(self.unsupported(format_args!("permissions on {}::", self.word())));
        }
        Ok(Securable::Object(self.object_name()?))
    }
}
