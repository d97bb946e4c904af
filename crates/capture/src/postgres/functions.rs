//! Each instance's query functions, and who may read its change table.

use rowtide_db::state::{Readers, share_function, share_table};
use rowtide_db::{Connection, Engine, Result, params, quote};

use crate::Instance;
use crate::read::{AllFilter, NetFilter, sql};

const ENGINE: Engine = Engine::Postgres;

fn name(instance: &Instance, kind: &str) -> String {
    ENGINE.own_object("cdc", &format!("fn_cdc_get_{kind}_changes_{}", instance.name.to_ascii_lowercase()))
}

fn signature(instance: &Instance, kind: &str) -> String {
    format!("{}(bytea, bytea, text)", name(instance, kind))
}

/// Opens a new change table to those who may read its source.
pub(crate) fn expose(db: &mut Connection, instance: &Instance) -> Result<()> {
    let table = instance.change_table(ENGINE);
    db.batch(&format!(
        "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
         CREATE POLICY readers ON {table} FOR SELECT USING ((SELECT rowtide.may_read_changes({})))",
        instance.id
    ))?;
    share_table(db, &table, Readers::Everyone)?;
    create(db, instance)
}

/// Makes the functions anew, after the change table's columns or key have changed.
pub(crate) fn replace(db: &mut Connection, instance: &Instance) -> Result<()> {
    for signature in ["all", "net"].map(|kind| signature(instance, kind)) {
        if db.attempt(|db| db.batch(&format!("DROP FUNCTION IF EXISTS {signature}")))?.is_err() {
            // Someone's view depends on it. That must not stop capture, so the view keeps the old one.
            let id: u32 = db.query_one("SELECT $1::regprocedure::oid", params![&signature])?;
            db.batch(&format!("ALTER FUNCTION {signature} RENAME TO retired_{id}"))?;
        }
    }
    create(db, instance)
}

pub(crate) fn drop(db: &mut Connection, instance: &Instance) -> Result<()> {
    db.batch(&format!(
        "DROP FUNCTION IF EXISTS {}, {}",
        signature(instance, "all"),
        signature(instance, "net")
    ))
}

/// They are plain SQL with no settings of their own, so the planner inlines them.
fn create(db: &mut Connection, instance: &Instance) -> Result<()> {
    let filter = "lower(btrim($3))";
    // A NULL bound would let the planner drop the whole query, and the check with it.
    let bounds = |filters: &[&str]| sql::Bounds {
        from: "coalesce($1, '')".into(),
        to: "coalesce($2, '')".into(),
        condition: format!(
            "rowtide.check_range({}, $1, $2, {filter}, '{{{}}}')",
            instance.id,
            filters.join(",")
        ),
    };
    let all = sql::all_changes(ENGINE, instance, &bounds(&AllFilter::ALL.map(AllFilter::name)), filter);
    let mut queries = vec![("all", r#""__$seqval" bytea,"#, all)];
    if instance.supports_net_changes() {
        queries.push((
            "net",
            "",
            sql::net_changes(ENGINE, instance, &bounds(&NetFilter::ALL.map(NetFilter::name)), filter),
        ));
    }
    let columns: String = instance
        .columns
        .iter()
        .map(|column| format!(", {} {}", quote(&column.name), column.storage_type))
        .collect();
    for (kind, seqval, query) in queries {
        db.batch(&format!(
            r#"CREATE FUNCTION {}(from_lsn bytea, to_lsn bytea, row_filter_option text)
               RETURNS TABLE ("__$start_lsn" bytea, {seqval} "__$operation" int, "__$update_mask" bytea {columns})
               LANGUAGE sql STABLE PARALLEL SAFE AS {}"#,
            name(instance, kind),
            ENGINE.text(&query),
        ))?;
        share_function(db, &signature(instance, kind), Readers::Everyone)?;
    }
    Ok(())
}
