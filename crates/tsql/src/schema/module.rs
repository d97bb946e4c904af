//! Procedures, views and functions, which are stored as their text.

use rowtide_db::Engine;

use crate::Session;
use crate::backend::Intent;
use crate::bind::Binder;
use crate::catalog::{self, Entry, Object};
use crate::error::{Error, Result};
use crate::extension::Right;
use crate::syntax::{Module, ObjectKind, ObjectName};

impl Session {
    pub(super) fn define_module(&mut self, module: &Module, text: &str) -> Result<()> {
        let (name, kind) = (&module.name, module.body.kind());
        if name.database.is_some() {
            return Err(Error::syntax(
                166,
                "CREATE and ALTER do not allow specifying the database name as a prefix to the object name.",
            ));
        }
        self.forget_catalog();
        let entry = match self.object(name)? {
            Some(Object::Module(entry)) if module.may_alter && entry.kind == kind => {
                self.require(Right::Alter, &ObjectName::of(&entry))?;
                (*entry).clone()
            }
            Some(_) if module.may_alter => {
                return Err(Error::new(
                    2010,
                    format!("Cannot perform alter on '{name}' because it is an incompatible object type."),
                ));
            }
            None if !module.may_create => return Err(Error::invalid_object(name)),
            _ => self.require(Right::Create(kind), name).and_then(|()| self.new_entry(kind, name))?,
        };
        let program = self.frame().program.clone();
        Binder::new(self).check_module(&ObjectName::of(&entry), &program)?;
        self.enter(Intent::Write)?;
        if self.engine() == Engine::Postgres && entry.note.is_none() {
            self.native(&stand_in(&entry))?;
        }
        self.catalog_changed();
        self.write_note(&entry, text)
    }

    pub(super) fn drop_module(&mut self, kind: ObjectKind, name: &ObjectName, if_exists: bool) -> Result<()> {
        self.forget_catalog();
        let entry = match self.object(name)? {
            Some(Object::Module(entry)) if entry.kind == kind => (*entry).clone(),
            Some(Object::Table(view)) if view.entry.kind == kind => view.entry.clone(),
            _ => return self.nothing_to_drop(kind, name, if_exists),
        };
        self.in_database_of(name, |session| {
            session.require(Right::Alter, &ObjectName::of(&entry))?;
            let db = session.enter(Intent::Write)?.connection();
            match db.engine() {
                Engine::Postgres => {
                    session.native(&format!("DROP {}", catalog::postgres::designation(kind, &entry.native)))
                }
                Engine::Sqlite if entry.note.is_some() => {
                    catalog::sqlite::remove_note(db, &entry.native.table)
                }
                Engine::Sqlite => {
                    session.native(&format!("DROP VIEW {}", Engine::Sqlite.table(&entry.native)))
                }
            }?;
            session.catalog_changed();
            Ok(())
        })
    }
}

fn stand_in(entry: &Entry) -> String {
    let object = catalog::postgres::designation(entry.kind, &entry.native);
    let notice = "This is written in T-SQL, and runs only through rowtide.";
    match entry.kind {
        ObjectKind::View => format!("CREATE {object} AS SELECT '{notice}'::text AS notice"),
        _ => format!(
            "CREATE {object} LANGUAGE plpgsql AS $$ BEGIN RAISE '{notice}'; END $$;
             REVOKE ALL ON {object} FROM PUBLIC"
        ),
    }
}
