//! Each instance's query functions.

use rowtide_db::state::{Readers, share_function};
use rowtide_db::{Connection, Engine, Result, params, quote};

use crate::Instance;
use crate::read::{AllFilter, NetFilter, sql};

const ENGINE: Engine = Engine::Postgres;
const KINDS: [&str; 2] = ["all", "net"];

fn name(instance: &Instance, kind: &str) -> String {
    ENGINE.own_object("cdc", &format!("fn_cdc_get_{kind}_changes_{}", instance.name.to_ascii_lowercase()))
}

fn signature(instance: &Instance, kind: &str) -> String {
    format!("{}(bytea, bytea, text)", name(instance, kind))
}

/// Makes the functions anew, after the change table's columns or key have changed.
pub(crate) fn replace(db: &mut Connection, instance: &Instance) -> Result<()> {
    for kind in KINDS {
        let signature = signature(instance, kind);
        if db.attempt(|db| db.batch(&format!("DROP FUNCTION IF EXISTS {signature}")))?.is_err() {
            // Someone's view depends on it. That must not stop capture, so the view keeps the old one.
            let id: u32 = db.query_one("SELECT $1::regprocedure::oid", params![&signature])?;
            db.batch(&format!(
                "ALTER FUNCTION {signature} RENAME TO {}{id}",
                retired_prefix(instance, kind)
            ))?;
        }
    }
    create(db, instance)?;
    KINDS.into_iter().try_for_each(|kind| redirect_retired(db, instance, kind))
}

fn retired_prefix(instance: &Instance, kind: &str) -> String {
    format!("retired_{kind}_{}_", instance.id)
}

/// The signatures of the functions that only users' views still call.
fn retired(db: &mut Connection, instance: &Instance, kind: &str) -> Result<Vec<String>> {
    db.query(
        // An OID follows the prefix, and the colon follows the digits.
        "SELECT oid::regprocedure::text FROM pg_proc
         WHERE proname > $1::name AND proname < ($1 || ':')::name AND pronamespace = 'cdc'::regnamespace",
        params![retired_prefix(instance, kind)],
    )
}

/// Lets each retired function call the current one, whose columns keep their places. Where net
/// changes have gone with the key, it fails as a direct call would.
fn redirect_retired(db: &mut Connection, instance: &Instance, kind: &str) -> Result<()> {
    for old in retired(db, instance, kind)? {
        let definition: String = db.query_one(
            "SELECT format('CREATE OR REPLACE FUNCTION cdc.%I(%s) RETURNS %s LANGUAGE sql STABLE PARALLEL SAFE AS %L',
                           proname, pg_get_function_arguments(oid), pg_get_function_result(oid), body)
             FROM pg_proc, LATERAL (
                 SELECT format('SELECT %s FROM %s($1, $2, $3) AS f (%s)',
                     string_agg('f.c' || n || CASE WHEN was = now THEN '' ELSE '::text::' || format_type(was, -1) END, ', ' ORDER BY n),
                     $3::text, string_agg('c' || n, ', ' ORDER BY n))
                 FROM unnest(proallargtypes[4:], (SELECT proallargtypes[4:] FROM pg_proc WHERE oid = to_regprocedure($2)))
                     WITH ORDINALITY AS columns (was, now, n) WHERE was IS NOT NULL) AS redirection (body)
             WHERE oid = $1::regprocedure",
            params![old, signature(instance, kind), name(instance, kind)],
        )?;
        db.batch(&format!("SET LOCAL check_function_bodies = off; {definition}"))?;
    }
    Ok(())
}

pub(crate) fn drop(db: &mut Connection, instance: &Instance) -> Result<()> {
    let mut all = Vec::new();
    for kind in KINDS {
        all.push(signature(instance, kind));
        all.extend(retired(db, instance, kind)?);
    }
    db.batch(&format!("DROP FUNCTION IF EXISTS {}", all.join(", ")))
}

/// They are plain SQL with no settings of their own, so the planner inlines them.
pub(crate) fn create(db: &mut Connection, instance: &Instance) -> Result<()> {
    let filter = "lower(btrim($3))";
    // A NULL bound would let the planner drop the whole query, and the check with it. Under row
    // security the index serves only conditions that are plainly harmless, as a subquery's value is.
    let bounds = |filters: &[&str]| sql::Bounds {
        from: "(SELECT coalesce($1, ''))".into(),
        to: "(SELECT coalesce($2, ''))".into(),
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
