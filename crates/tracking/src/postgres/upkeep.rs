//! Putting a table's triggers and functions in place, and keeping them in step with its DDL.

use rowtide_db::catalog::TableKind;
use rowtide_db::postgres::{LOCK_TIMEOUT, lock_table};
use rowtide_db::state::{Readers, share_function};
use rowtide_db::{Connection, Error, ErrorKind, Result, params};
use rowtide_model::TableName;

use super::{functions, trigger};
use crate::TrackedTable;
use crate::table::Condition;

/// What the triggers are on now, if they are still there.
pub(crate) fn locate(db: &mut Connection, id: i32) -> Result<Option<TableName>> {
    let found: Option<(String, String)> = db.query_opt(
        "SELECT nspname, relname FROM rowtide.tracked_tables
         JOIN pg_trigger ON tgrelid = source AND tgname = 'rowtide_track_' || id
         JOIN pg_class c ON c.oid = source JOIN pg_namespace n ON n.oid = relnamespace WHERE id = $1",
        params![id],
    )?;
    Ok(found.map(|(schema, table)| TableName::new(schema, table)))
}

/// The id of the tracked table whose triggers this one has.
pub(crate) fn id_on(db: &mut Connection, table: &TableName) -> Result<Option<i32>> {
    db.query_opt(
        // The subqueries fix the plan, which is made before the statistics know of many new tables.
        "SELECT id FROM rowtide.tracked_tables
         WHERE source = (SELECT oid FROM pg_class WHERE relname = $2
                           AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1))::regclass
           AND (SELECT true FROM pg_trigger WHERE tgrelid = source AND tgname = ('rowtide_track_' || id)::name)",
        params![&table.schema, &table.table],
    )
}

pub(crate) fn inspect(db: &mut Connection, table: &TrackedTable) -> Result<Condition> {
    let problem = db.query_one("SELECT rowtide.tracking_problem($1)", params![table.id])?;
    Ok(match problem {
        Some(cause) => Condition::Broken(cause),
        None if table.source.kind == TableKind::Partitioned || !table.is_current() => Condition::Outdated,
        None => Condition::Sound,
    })
}

/// Creates the functions and triggers, and returns the version from which they see everything.
pub(crate) fn attach(db: &mut Connection, tables: &[TrackedTable]) -> Result<i64> {
    for table in tables {
        require_owner(db, table)?;
        functions::create(db, table)?;
    }
    // Last, since each table's writers wait from then until the commit.
    tables.iter().try_for_each(|table| create_triggers(db, table))?;
    let version = recorded_version(db)?;
    tables.iter().try_for_each(|table| note_triggers(db, table, version))?;
    Ok(version)
}

fn create_triggers(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    let (id, function) = (table.id, trigger::function_name(table.id));
    lock_table(db, &table.name, "SHARE ROW EXCLUSIVE")?;
    db.batch(&format!(
        "DROP FUNCTION IF EXISTS {function} CASCADE; {create_function};
         CREATE TRIGGER rowtide_track_{id} AFTER INSERT OR UPDATE OR DELETE ON {name}
             FOR EACH ROW EXECUTE FUNCTION {function};
         ALTER TABLE {name} ENABLE ALWAYS TRIGGER rowtide_track_{id}",
        create_function = trigger::create_function(table),
        name = db.engine().table(&table.name),
    ))?;
    // Whoever adds a partition must be able to call it.
    share_function(db, &function, Readers::Everyone)?;
    watch_truncates(db, table)
}

fn note_triggers(db: &mut Connection, table: &TrackedTable, version: i64) -> Result<()> {
    let key = table.key.iter().map(|column| column.id.to_string()).collect::<Vec<_>>().join(",");
    db.execute(
        "UPDATE rowtide.tracked_tables SET source = $2::oid, key_columns = $3, verified_version = $4,
             shape = rowtide.tracking_key_shape($2::oid),
             triggers = ARRAY(SELECT oid FROM rowtide.tracking_triggers(id, $2::oid))
         WHERE id = $1",
        params![
            table.id,
            table.source.id,
            format!("{{{key}}}"),
            (table.source.kind == TableKind::Partitioned).then_some(version)
        ],
    )
    .map(drop)
}

/// Follows harmless DDL. Only a new partition is ever locked.
pub(crate) fn update(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    if !table.is_current() {
        db.batch(&trigger::create_function(table))?;
        functions::create(db, table)?;
    }
    if table.source.kind != TableKind::Partitioned {
        return Ok(());
    }
    let version = recorded_version(db)?;
    watch_truncates(db, table)?;
    // One statement, so that the triggers that it lists are those that it has checked.
    db.execute(
        "UPDATE rowtide.tracked_tables tracked SET verified_version = $2, triggers = present.oids
         FROM (SELECT array_agg(oid ORDER BY oid) AS oids, count(*) = 2 * count(DISTINCT tgrelid) AS are_paired
               FROM rowtide.tracking_triggers($1, $3::oid)) AS present
         WHERE id = $1 AND are_paired AND (verified_version, triggers) <> ($2, present.oids)
           AND rowtide.tracking_problem(id) IS NULL",
        params![table.id, version, table.source.id],
    )
    .map(drop)
}

pub(crate) fn detach(db: &mut Connection, id: i32) -> Result<()> {
    if let Some(name) = locate(db, id)? {
        lock_table(db, &name, "ACCESS EXCLUSIVE")?;
    }
    db.batch(&format!("DROP FUNCTION IF EXISTS {} CASCADE", trigger::function_name(id)))?;
    functions::remove(db, id)
}

pub(crate) fn break_history(db: &mut Connection, id: i32, cause: &str) -> Result<()> {
    db.execute("SELECT rowtide.tracking_break($1, $2)", params![id, cause]).map(drop)
}

/// Partitions inherit no statement trigger, and each can be truncated alone.
fn watch_truncates(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    let name = format!("rowtide_track_truncate_{}", table.id);
    let unwatched: Vec<String> = db.query(
        "SELECT oid::regclass::text FROM rowtide.tracking_tree($1::oid) AS member
         WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = member.oid AND tgname = $2)",
        params![table.source.id, &name],
    )?;
    for member in unwatched {
        db.batch(&format!(
            "SET LOCAL lock_timeout = '{LOCK_TIMEOUT}';
             CREATE TRIGGER {name} AFTER TRUNCATE ON {member} EXECUTE FUNCTION {};
             ALTER TABLE ONLY {member} ENABLE ALWAYS TRIGGER {name}",
            trigger::function_name(table.id)
        ))?;
    }
    Ok(())
}

/// The first call after a recovery only resumes counting.
fn recorded_version(db: &mut Connection) -> Result<i64> {
    db.batch("SELECT sys.change_tracking_current_version()")?;
    db.query_one("SELECT sys.change_tracking_current_version()", &[])
}

fn require_owner(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    let (owner, is_owner): (String, bool) = db.query_one(
        "SELECT relowner::regrole::text, pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = $1",
        params![table.source.id],
    )?;
    if is_owner {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Denied, format!("{} belongs to the role {owner}", table.name))
        .fix(format!("connect as {owner}, or GRANT {owner} TO this role")))
}
