//! `CREATE`, `ALTER` and `DROP`: the choice among them, and those of databases and schemas.

use super::Parser;
use crate::error::{Error, Result};
use crate::syntax::{
    AlterDatabase, DatabaseOption, ObjectKind, RetentionUnit, SchemaStatement, StatementKind,
};

pub(super) const MODULE_KINDS: [(&str, ObjectKind); 4] = [
    ("PROCEDURE", ObjectKind::Procedure),
    ("PROC", ObjectKind::Procedure),
    ("VIEW", ObjectKind::View),
    ("FUNCTION", ObjectKind::Function),
];

impl Parser<'_> {
    pub(super) fn definition(&mut self) -> Result<StatementKind> {
        let start = self.next;
        if let Some(statement) = self.principal_statement()? {
            return Ok(StatementKind::Security(statement.into()));
        }
        let statement = if self.eat("CREATE DATABASE") {
            return self.create_database();
        } else if self.eat("ALTER DATABASE") {
            return Ok(StatementKind::AlterDatabase(self.alter_database()?.into()));
        } else if self.eat("DROP DATABASE") {
            return Ok(StatementKind::DropDatabase {
                if_exists: self.eat("IF EXISTS"),
                names: self.list(Self::name)?,
            });
        } else if self.eat("ALTER TABLE") {
            let table = self.object_name()?;
            if let Some(enable) =
                self.choose(&[("ENABLE CHANGE_TRACKING", true), ("DISABLE CHANGE_TRACKING", false)])
            {
                let option =
                    |parser: &mut Self| parser.on_or_off().and_then(|on| parser.expect(")").map(|()| on));
                let track_columns = self.after("WITH ( TRACK_COLUMNS_UPDATED =", option)? == Some(true);
                return Ok(StatementKind::TrackTable { table, enable, track_columns });
            }
            match self.alteration()? {
                Some(alteration) => SchemaStatement::AlterTable(table, alteration),
                None => return Ok(StatementKind::Block(Vec::new())),
            }
        } else {
            self.schema_statement()?
        };
        let is_module = matches!(statement, SchemaStatement::Module(_));
        let text = if is_module { self.text.to_owned() } else { self.text_since(start) };
        Ok(StatementKind::Schema(statement.into(), text))
    }

    fn schema_statement(&mut self) -> Result<SchemaStatement> {
        if self.eat("CREATE TABLE") {
            self.create_table()
        } else if self.eat("TRUNCATE TABLE") {
            Ok(SchemaStatement::Truncate(self.object_name()?))
        } else if self.eat("CREATE SCHEMA") {
            Ok(SchemaStatement::CreateSchema {
                name: self.name()?,
                owner: self.after("AUTHORIZATION", Self::principal)?,
            })
        } else if self.eat("DROP SCHEMA") {
            Ok(SchemaStatement::DropSchema { if_exists: self.eat("IF EXISTS"), name: self.name()? })
        } else if self.eat("DROP INDEX") {
            self.drop_index()
        } else if self.at_any(&["CREATE INDEX", "CREATE UNIQUE", "CREATE CLUSTERED", "CREATE NONCLUSTERED"]) {
            self.create_index()
        } else {
            self.module_or_drop()
        }
    }

    fn module_or_drop(&mut self) -> Result<SchemaStatement> {
        let (start, at) = (self.next, self.position());
        let verbs = ["CREATE OR ALTER", "CREATE", "ALTER", "DROP"].map(|verb| (verb, verb));
        let verb = self.choose(&verbs).ok_or_else(|| self.unexpected())?;
        let kind = if verb == "DROP" && self.eat("TABLE") {
            Some(ObjectKind::Table)
        } else {
            self.choose(&MODULE_KINDS)
        };
        let Some(kind) = kind else {
            let error = match self.word() {
                "" => self.unexpected(),
                word => Error::unsupported(format_args!("{verb} {word}")).at(at),
            };
            // A trigger's body is the rest of its batch.
            if verb != "DROP" && self.at("TRIGGER") {
                self.next = self.tokens.len() - 1;
            }
            return Err(error);
        };
        if verb == "DROP" {
            return Ok(SchemaStatement::Drop {
                kind,
                if_exists: self.eat("IF EXISTS"),
                names: self.list(Self::object_name)?,
            });
        }
        if self.tokens[..start].iter().any(|token| token.text != ";") || !self.program.variables.is_empty() {
            let kind = kind.name().to_ascii_uppercase();
            return Err(Error::syntax(
                111,
                format!("'{verb} {kind}' must be the first statement in a query batch."),
            )
            .at(at));
        }
        self.module(kind, verb != "ALTER", verb != "CREATE")
            .map(|module| SchemaStatement::Module(module.into()))
    }

    fn create_database(&mut self) -> Result<StatementKind> {
        let name = self.name()?;
        match self.at_any(&["ON", "LOG", "COLLATE", "CONTAINMENT", "FOR", "AS", "WITH"]) {
            true => Err(self.unsupported(format_args!("CREATE DATABASE … {}", self.word()))),
            false => Ok(StatementKind::CreateDatabase(name)),
        }
    }

    fn alter_database(&mut self) -> Result<AlterDatabase> {
        let name = if self.eat("CURRENT") { None } else { Some(self.name()?) };
        if !self.eat("SET") {
            return Err(self.unsupported(format_args!("ALTER DATABASE … {}", self.peek().text)));
        }
        let at = self.position();
        let options = self.list(Self::database_option)?;
        if options.len() > 1
            && options.iter().any(|option| matches!(option, Some(DatabaseOption::ChangeTracking { .. })))
        {
            let message = "Change tracking options for ALTER DATABASE cannot be combined \
                with other ALTER DATABASE options.";
            return Err(Error::new(22114, message).at(at));
        }
        self.eat_any(&["WITH ROLLBACK IMMEDIATE", "WITH NO_WAIT"]);
        Ok(AlterDatabase { name, options: options.into_iter().flatten().collect() })
    }

    fn database_option(&mut self) -> Result<Option<DatabaseOption>> {
        if self.eat("ALLOW_SNAPSHOT_ISOLATION") {
            Ok(Some(DatabaseOption::AllowSnapshotIsolation(self.on_or_off()?)))
        } else if self.eat("READ_COMMITTED_SNAPSHOT") {
            Ok(Some(DatabaseOption::ReadCommittedSnapshot(self.on_or_off()?)))
        } else if self.eat("CHANGE_TRACKING") {
            self.change_tracking().map(Some)
        } else if self.eat_any(&[
            "MULTI_USER",
            "READ_WRITE",
            "ONLINE",
            "RECOVERY SIMPLE",
            "RECOVERY FULL",
            "ENABLE_BROKER",
        ]) {
            Ok(None)
        } else {
            Err(self.unsupported(format_args!("the database option {}", self.peek().text)))
        }
    }

    fn change_tracking(&mut self) -> Result<DatabaseOption> {
        let enable = self.after("=", Self::on_or_off)?;
        let (mut retention, mut auto_cleanup) = (None, None);
        if enable.is_none() || (enable == Some(true) && self.at("(") && !self.at("( SELECT")) {
            self.list_in_parentheses(|parser| {
                let at = parser.position();
                let is_repeated = if parser.eat("AUTO_CLEANUP =") {
                    auto_cleanup.replace(parser.on_or_off()?).is_some()
                } else {
                    parser.expect("CHANGE_RETENTION =")?;
                    retention.replace((parser.integer()?, parser.retention_unit()?)).is_some()
                };
                let message = "ALTER DATABASE change tracking option was specified more than once.";
                if is_repeated { Err(Error::new(5091, message).at(at)) } else { Ok(()) }
            })?;
        }
        Ok(DatabaseOption::ChangeTracking { enable, retention, auto_cleanup })
    }

    fn retention_unit(&mut self) -> Result<RetentionUnit> {
        let units = [
            ("MINUTES", RetentionUnit::Minutes),
            ("HOURS", RetentionUnit::Hours),
            ("DAYS", RetentionUnit::Days),
        ];
        self.choose(&units).ok_or_else(|| {
            Error::syntax(155, format!("'{}' is not a recognized CHANGE_RETENTION option.", self.peek().text))
                .at(self.position())
        })
    }
}
