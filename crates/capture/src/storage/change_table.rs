//! Making, altering and dropping change tables.

use rowtide_db::postgres::lock_table;
use rowtide_db::{Connection, Engine, Result, params, quote};
use rowtide_model::TableName;

use crate::{CapturedColumn, Instance, postgres};

/// Our own columns, in the order in which rows are written.
pub const OWN_COLUMNS: [&str; 6] =
    ["__$start_lsn", "__$seqval", "__$operation", "__$update_mask", "__$command_id", "__$end_lsn"];

/// The primary key, which is also the order of reading.
pub(crate) const KEY: &str = r#""__$start_lsn", "__$seqval", "__$operation""#;

/// PostgreSQL allows a table 1,600 columns.
pub(crate) const MOST_COLUMNS: usize = 1600 - OWN_COLUMNS.len();

/// The table and the columns that a scan writes: five of ours, then the captured ones.
pub(crate) fn written_columns(engine: Engine, instance: &Instance) -> String {
    let names =
        OWN_COLUMNS[..5].iter().copied().chain(instance.columns.iter().map(|column| column.name.as_str()));
    format!("{} ({})", instance.change_table(engine), names.map(quote).collect::<Vec<_>>().join(", "))
}

pub(crate) fn create(db: &mut Connection, instance: &Instance) -> Result<()> {
    let engine = db.engine();
    let table = instance.change_table(engine);
    let bytes = engine.pick("bytea", "blob");
    let columns: String = instance.columns.iter().map(|column| format!("{}, ", definition(column))).collect();
    let tablespace = instance.tablespace.as_deref().map(|name| format!("TABLESPACE {}", quote(name)));
    let index_place =
        tablespace.as_ref().map_or(String::new(), |tablespace| format!("USING INDEX {tablespace}"));
    let place = engine.pick(tablespace.as_deref().unwrap_or(""), "WITHOUT ROWID");
    db.batch(&format!(
        r#"CREATE TABLE {table} ("__$start_lsn" {bytes} NOT NULL, "__$end_lsn" {bytes}, "__$seqval" {bytes} NOT NULL,
    "__$operation" int NOT NULL, "__$update_mask" {bytes}, {columns}"__$command_id" int,
    PRIMARY KEY ({KEY}) {index_place}) {place}"#
    ))?;
    if engine == Engine::Postgres {
        postgres::readers::admit(db, instance)?;
        postgres::functions::create(db, instance)?;
    }
    Ok(())
}

pub(crate) fn drop(db: &mut Connection, instance: &Instance) -> Result<()> {
    lock(db, instance)?;
    if db.engine() == Engine::Postgres {
        postgres::functions::drop(db, instance)?;
    }
    db.batch(&format!("DROP TABLE IF EXISTS {}", instance.change_table(db.engine())))
}

/// Keeps readers off a PostgreSQL change table that is about to be altered, or names the one in the way.
fn lock(db: &mut Connection, instance: &Instance) -> Result<()> {
    let name = TableName::new("cdc", format!("{}_ct", instance.name.to_ascii_lowercase()));
    let exists = "SELECT to_regclass($1) IS NOT NULL";
    if db.engine() == Engine::Postgres
        && db.query_one(exists, params![instance.change_table(Engine::Postgres)])?
    {
        lock_table(db, &name, "ACCESS EXCLUSIVE")?;
    }
    Ok(())
}

fn definition(column: &CapturedColumn) -> String {
    format!("{} {}", quote(&column.name), column.storage_type).trim_end().into()
}

pub(crate) fn add_column(db: &mut Connection, instance: &Instance, column: &CapturedColumn) -> Result<()> {
    lock(db, instance)?;
    db.batch(&format!("ALTER TABLE {} ADD COLUMN {}", instance.change_table(db.engine()), definition(column)))
}

pub(crate) fn rename_column(db: &mut Connection, instance: &Instance, from: &str, to: &str) -> Result<()> {
    lock(db, instance)?;
    let table = instance.change_table(db.engine());
    let rename = format!("ALTER TABLE {table} RENAME COLUMN {} TO {}", quote(from), quote(to));
    if db.engine() == Engine::Postgres {
        return db.batch(&rename);
    }
    // Else any view or trigger that is broken, or needs the application's extensions, would forbid it.
    db.batch("PRAGMA writable_schema = ON")?;
    let renamed = db.batch(&rename);
    db.batch("PRAGMA writable_schema = OFF").and(renamed)
}

/// A name for a column that must give up its own.
pub(crate) fn spare_name(name: &str, number: i64) -> String {
    format!("{}__{number}", &name[..name.floor_char_boundary(40)])
}

/// Gives a PostgreSQL column the type `wanted` if that keeps each stored value as it is, and else
/// `text`, which keeps any. Returns which.
pub(crate) fn retype_column(
    db: &mut Connection,
    instance: &Instance,
    name: &str,
    wanted: &str,
) -> Result<String> {
    let (table, column) = (instance.change_table(Engine::Postgres), quote(name));
    // `concat` prints a value as its type does, which a cast to text does not.
    let as_text = |column: &str| format!("CASE WHEN {column} IS NOT NULL THEN concat({column}) END");
    let differs = format!(
        "SELECT EXISTS (SELECT FROM {table} WHERE {column} IS NOT NULL AND concat(concat({column})::{wanted}) <> concat({column}))"
    );
    let kept = db.attempt(|db| db.query_one::<bool>(&differs, &[]))?.is_ok_and(|differs| !differs);
    let new_type = if kept { wanted } else { "text" };
    let alter = format!(
        "ALTER TABLE {table} ALTER {column} TYPE {new_type} USING ({})::{new_type}",
        as_text(&column)
    );
    lock(db, instance)?;
    if db.attempt(|db| db.batch(&alter))?.is_err() {
        // Someone's view depends on the column. It keeps the old one, which a trigger goes on filling.
        let place = "SELECT attnum FROM pg_attribute WHERE attrelid = $1::regclass AND attname = $2";
        let old_place: i32 = db.query_one(place, params![&table, name])?;
        let spare = quote(&spare_name(name, db.query_one("SELECT txid_current()", &[])?));
        db.batch(&format!(
            "ALTER TABLE {table} RENAME {column} TO {spare}; ALTER TABLE {table} ADD {column} {new_type};
             UPDATE {table} SET {column} = ({})::{new_type}",
            as_text(&spare)
        ))?;
        let new_place: i32 = db.query_one(place, params![&table, name])?;
        // Triggers fire in the order of their names, and a later column may feed this one's heir.
        db.batch(&format!(
            "CREATE TRIGGER feed_{} BEFORE INSERT ON {table}
             FOR EACH ROW EXECUTE FUNCTION rowtide.feed_old_column({old_place}, {new_place})",
            9999 - new_place
        ))?;
    }
    Ok(new_type.into())
}
