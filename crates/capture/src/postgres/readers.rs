//! Who may select from a change table.
//!
//! A policy checks each reader's rights on the source, so the table itself is normally open to all.
//! No policy stops a role with `BYPASSRLS`. While such a role lacks those rights, the table is
//! granted only to the source's own grantees and to the gating role, and the policy narrows that.

use rowtide_db::state::{Readers, share_table};
use rowtide_db::{Connection, Engine, Result, params};

use crate::Instance;

/// Opens a new change table to those who may read its source.
pub(crate) fn admit(db: &mut Connection, instance: &Instance) -> Result<()> {
    let table = instance.change_table(Engine::Postgres);
    db.batch(&format!(
        "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
         CREATE POLICY readers ON {table} FOR SELECT USING ((SELECT rowtide.may_read_changes({})))",
        instance.id
    ))?;
    share_table(db, &table, Readers::Nobody)?;
    settle(db, Some(instance.id))
}

/// Brings the grants on one change table, or on all, in line with today's roles.
pub(super) fn settle(db: &mut Connection, instance: Option<i32>) -> Result<()> {
    let statements: Vec<String> = db.query(include_str!("sql/grants.sql"), params![instance])?;
    statements.iter().try_for_each(|statement| db.batch(statement))
}
