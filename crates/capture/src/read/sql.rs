//! The one definition of each read query.
//!
//! PostgreSQL gets them installed as functions; the library sends them to either engine. Arguments
//! are SQL expressions, so they may be literals or parameters. None of the queries checks its range:
//! see [`super::check_range`].

use rowtide_db::{Engine, Error, Result, quote};
use rowtide_model::{ColumnType, Lsn, UpdateMask};

use crate::Instance;
use crate::storage::change_table::KEY;
use crate::storage::own;

/// An inclusive LSN range, and a further condition on change rows.
#[derive(Clone, Debug)]
pub struct Bounds {
    pub from: String,
    pub to: String,
    pub condition: String,
}

impl Bounds {
    pub fn of(engine: Engine, from: Lsn, to: Lsn) -> Bounds {
        Bounds {
            from: engine.bytes(from.as_bytes()),
            to: engine.bytes(to.as_bytes()),
            condition: "1 = 1".into(),
        }
    }

    pub(super) fn rows(&self, engine: Engine, instance: &Instance) -> String {
        let Bounds { from, to, condition } = self;
        format!(
            r#"{} WHERE {condition} AND "__$start_lsn" >= {from} AND "__$start_lsn" <= {to}"#,
            instance.change_table(engine)
        )
    }
}

/// Takes the place of a bound that a narrower one has replaced, lest the planner choose the wider.
pub(super) fn no_bound(engine: Engine) -> String {
    engine.pick(r#""__$start_lsn""#, r#"+"__$start_lsn""#).into()
}

pub(super) fn column_list(instance: &Instance) -> String {
    instance.columns.iter().map(|column| quote(&column.name)).collect::<Vec<_>>().join(", ")
}

/// `__$start_lsn`, `__$seqval`, `__$operation`, `__$update_mask` and the captured columns, in order.
/// `filter` gives a row filter's name, trimmed and in lower case.
pub fn all_changes(engine: Engine, instance: &Instance, bounds: &Bounds, filter: &str) -> String {
    format!(
        r#"SELECT {KEY}, "__$update_mask", {} FROM {} AND ("__$operation" <> 3 OR {filter} = 'all update old') ORDER BY {KEY}"#,
        column_list(instance),
        bounds.rows(engine, instance),
    )
}

/// `__$start_lsn`, `__$operation`, `__$update_mask` and the captured columns. Only each key's first
/// and last operation count. On SQLite it needs [`super::prepare_connection`].
pub fn net_changes(engine: Engine, instance: &Instance, bounds: &Bounds, filter: &str) -> String {
    let columns = column_list(instance);
    let key = instance.key().iter().map(|column| quote(&column.name)).collect::<Vec<_>>().join(", ");
    let rows = match instance.key_is_deferrable {
        true => settled_rows(engine, instance, bounds),
        false => format!(r#"{} AND "__$operation" <> 3"#, bounds.rows(engine, instance)),
    };
    let mask = format!(r#"CASE WHEN {filter} = 'all with mask' THEN "__$update_mask" END"#);
    let bytes = instance.columns.len().div_ceil(8);
    let (union, union_as_bytes) = match engine {
        // Masks from before a column was added are shorter.
        Engine::Postgres => (
            format!("bit_or(('x' || lpad(encode({mask}, 'hex'), {}, '0'))::varbit)", 2 * bytes),
            r#"substr(varbit_send("__$union"), 5)"#,
        ),
        Engine::Sqlite => (format!("rowtide_mask_union({mask})"), r#""__$union""#),
    };
    format!(
        r#"SELECT "__$start_lsn",
       CASE WHEN "__$operation" = 1 THEN 1 WHEN {filter} = 'all with merge' THEN 5 WHEN "__$first" = 2 THEN 2 ELSE 4 END AS "__$operation",
       CASE WHEN "__$operation" <> 1 AND "__$first" <> 2 THEN {union_as_bytes} END AS "__$update_mask", {columns}
FROM (SELECT {KEY}, {columns}, first_value("__$operation") OVER w AS "__$first",
             lead("__$operation") OVER w AS "__$next", {union} OVER w AS "__$union"
      FROM {rows}
      WINDOW w AS (PARTITION BY {key} ORDER BY {KEY} ROWS UNBOUNDED PRECEDING)) AS steps
WHERE "__$next" IS NULL AND NOT ("__$first" = 2 AND "__$operation" = 1)
ORDER BY "__$start_lsn", steps."__$seqval", steps."__$operation""#
    )
}

/// [`settled_changes`] in an order that net changes can go by.
fn settled_rows(engine: Engine, instance: &Instance, bounds: &Bounds) -> String {
    format!(
        r#"(SELECT "__$start_lsn", CASE WHEN "__$operation" = 1 THEN {first} ELSE "__$seqval" END AS "__$seqval",
               "__$operation", "__$update_mask", {}
        FROM ({}) AS changes) AS settled"#,
        column_list(instance),
        settled_changes(engine, instance, bounds),
        first = engine.bytes(Lsn::ZERO.as_bytes()),
    )
}

/// With a deferrable key, a row may take a key before its holder has left it. So each transaction is
/// reduced to deletes of the rows that it removed, and inserts of those that it left behind; apply
/// them in that order. The columns are those of [`all_changes`].
pub fn settled_changes(engine: Engine, instance: &Instance, bounds: &Bounds) -> String {
    let columns = column_list(instance);
    format!(
        r#"SELECT "__$start_lsn", "__$seqval", CASE WHEN "__$balance" < 0 THEN 1 ELSE 2 END AS "__$operation",
               {all} AS "__$update_mask", {columns}
        FROM (SELECT {KEY}, {columns}, row_number() OVER same AS "__$copy",
                     sum(CASE WHEN "__$operation" IN (1, 3) THEN -1 ELSE 1 END) OVER same AS "__$balance"
              FROM {rows} WINDOW same AS (PARTITION BY "__$start_lsn", ROW({columns})::text COLLATE "C")) AS images
        WHERE "__$copy" = 1 AND "__$balance" <> 0"#,
        all = engine.bytes(UpdateMask::all(instance.columns.len()).as_bytes()),
        rows = bounds.rows(engine, instance),
    )
}

pub(super) fn key_condition(engine: Engine, instance: &Instance, values: &[String]) -> Result<String> {
    let key = instance.key();
    if key.is_empty() {
        return Err(
            Error::invalid(format!("{} has no key", instance.name)).fix("enable an instance with --index")
        );
    }
    if key.len() != values.len() {
        let names: Vec<_> = key.iter().map(|column| column.name.as_str()).collect();
        return Err(Error::invalid(format!("the key of {} is ({})", instance.name, names.join(", ")))
            .fix("give one value for each key column"));
    }
    let equals = key.iter().zip(values).map(|(column, value)| {
        let (name, text) = (quote(&column.name), engine.text(value));
        // Bytes are given as they are printed.
        let as_bytes = format!("'0X' || {} = upper({text})", hex(engine, &name));
        match engine {
            Engine::Postgres if column.kind(engine) == ColumnType::Bytes && value.starts_with("0x") => {
                as_bytes
            }
            Engine::Postgres => format!("{name} = {text}"),
            Engine::Sqlite => {
                format!("(CAST({name} AS text) = {text} OR typeof({name}) = 'blob' AND {as_bytes})")
            }
        }
    });
    Ok(equals.collect::<Vec<_>>().join(" AND "))
}

/// Bytes as hex digits in capitals.
pub(crate) fn hex(engine: Engine, bytes: &str) -> String {
    engine.pick(format!("upper(encode({bytes}, 'hex'))"), format!("hex({bytes})"))
}

pub(crate) fn max_lsn(engine: Engine) -> String {
    format!("SELECT start_lsn FROM {} ORDER BY start_lsn DESC LIMIT 1", own(engine, "rowtide.transactions"))
}

/// One row if the instance exists: why the range is out of bounds, and why it crosses a gap, each
/// NULL if it does not. `after_to` is the LSN above `to`. A range may be empty: an idle poll, or all
/// of an instance that the job has not yet reached.
pub(crate) fn range_problems(engine: Engine, id: &str, from: &str, to: &str, after_to: &str) -> String {
    let show = |lsn: &str| format!("'0x' || {}", hex(engine, lsn));
    let (shown_from, shown_to, shown_min, shown_max) =
        (show(from), show(to), show("i.start_lsn"), show("newest.start_lsn"));
    format!(
        "SELECT CASE
    WHEN {from} IS NULL OR length({from}) <> 10 THEN 'from_lsn is NULL or is not ten bytes'
    WHEN {to} IS NULL OR length({to}) <> 10 THEN 'to_lsn is NULL or is not ten bytes'
    WHEN {from} < i.start_lsn THEN 'from_lsn ' || {shown_from} || ' is below the minimum LSN of ' || i.name || ', ' || {shown_min}
    WHEN {to} > newest.start_lsn THEN 'to_lsn ' || {shown_to} || ' is above the maximum LSN, ' || {shown_max}
    WHEN {from} > {after_to} AND NOT ({from} = i.start_lsn AND {to} = newest.start_lsn)
        THEN 'from_lsn ' || {shown_from} || ' is above to_lsn ' || {shown_to}
    END,
    (SELECT 'the range crosses a gap in ' || i.name || ' after ' || {after} || CASE WHEN until_lsn IS NULL THEN ''
                ELSE ' up to ' || {until} END || ': ' || cause
     FROM {gaps} WHERE instance_id = i.id AND {to} > after_lsn AND (until_lsn IS NULL OR {from} <= until_lsn)
     ORDER BY after_lsn LIMIT 1)
FROM {instances} i, ({max}) AS newest WHERE i.id = {id}",
        after = show("after_lsn"),
        until = show("until_lsn"),
        gaps = own(engine, "rowtide.gaps"),
        instances = own(engine, "rowtide.instances"),
        max = max_lsn(engine),
    )
}
