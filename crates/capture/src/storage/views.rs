//! SQL Server's metadata tables, as views of ours.
//!
//! On SQLite every program that opens the file parses these, so they use no recent syntax.

use std::ops::ControlFlow;

use rowtide_db::state::{Readers, share_table};
use rowtide_db::{Connection, Engine, Result, Value};

use super::{own, require_installed};
use crate::read::sql::hex;

/// One of the metadata views.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    schema: &'static str,
    pub name: &'static str,
    /// Each column, as `expression AS name` or as its name.
    columns: &'static [&'static str],
    from: &'static str,
    order: &'static str,
}

impl View {
    pub const ALL: [View; 9] = [
        View {
            schema: "cdc",
            name: "change_tables",
            columns: &[
                "{object_id} AS object_id",
                "0 AS version",
                "{source_id} AS source_object_id",
                "i.name AS capture_instance",
                "start_lsn",
                "CAST(NULL AS {bytes}) AS end_lsn",
                "wants_net_changes AND EXISTS (SELECT 1 FROM {columns} WHERE instance_id = i.id AND key_ordinal > 0) AS supports_net_changes",
                "1 = 0 AS has_drop_pending",
                "role_name",
                "index_name",
                "tablespace_name AS filegroup_name",
                "created_at AS create_date",
                "1 = 1 AS partition_switch",
            ],
            from: "rowtide.instances i",
            order: "capture_instance",
        },
        View {
            schema: "cdc",
            name: "captured_columns",
            columns: &[
                "{object_id} AS object_id",
                "c.name AS column_name",
                "c.source_id AS column_id",
                "declared_type AS column_type",
                "ordinal AS column_ordinal",
                "is_generated AS is_computed",
                "CAST(NULL AS text) AS masking_function",
            ],
            from: "rowtide.instance_columns c JOIN rowtide.instances i ON i.id = instance_id",
            order: "object_id, column_ordinal",
        },
        View {
            schema: "cdc",
            name: "index_columns",
            columns: &[
                "{object_id} AS object_id",
                "c.name AS column_name",
                "key_ordinal AS index_ordinal",
                "c.source_id AS column_id",
            ],
            from: "rowtide.instance_columns c JOIN rowtide.instances i ON i.id = instance_id WHERE key_ordinal > 0",
            order: "object_id, index_ordinal",
        },
        View {
            schema: "cdc",
            name: "ddl_history",
            columns: &[
                "{source_id} AS source_object_id",
                "{object_id} AS object_id",
                "changes_type AS required_column_update",
                "command AS ddl_command",
                "lsn AS ddl_lsn",
                "happened_at AS ddl_time",
            ],
            from: "rowtide.readable_ddl JOIN rowtide.instances i ON i.id = instance_id ORDER BY lsn, instance_id, place",
            order: "ddl_lsn",
        },
        View {
            schema: "cdc",
            name: "lsn_time_mapping",
            columns: &[
                "start_lsn",
                "end_time AS tran_begin_time",
                "end_time AS tran_end_time",
                "tran_id",
                "start_lsn AS tran_begin_lsn",
            ],
            from: "rowtide.transactions",
            order: "start_lsn",
        },
        View {
            schema: "cdc",
            name: "gaps",
            columns: &["i.name AS capture_instance", "after_lsn", "until_lsn", "cause", "found_at"],
            from: "rowtide.gaps JOIN rowtide.instances i ON i.id = instance_id",
            order: "after_lsn, capture_instance",
        },
        View {
            schema: "cdc",
            name: "cdc_jobs",
            columns: &[
                "{database_id} AS database_id",
                "job_type",
                "job_id",
                "maxtrans",
                "maxscans",
                "continuous",
                "pollinginterval",
                "retention",
                "threshold",
                "is_started",
                "schedule",
                "consumer_limit",
                "last_run",
            ],
            from: "rowtide.jobs WHERE NOT is_dropped",
            order: "job_type",
        },
        View {
            schema: "sys",
            name: "dm_cdc_log_scan_sessions",
            columns: &[
                "session_id",
                "start_time",
                "end_time",
                "(duration_us + 999999) / 1000000 AS duration",
                "CASE session_id WHEN 0 THEN 'Aggregate' ELSE 'Done' END AS scan_phase",
                "error_count",
                "{first} AS start_lsn",
                "CASE session_id WHEN 0 THEN '00000000:00000000:0000' ELSE {last} END AS current_lsn",
                "{last} AS end_lsn",
                "tran_count",
                "{last} AS last_commit_lsn",
                "last_commit_time",
                "log_record_count",
                "schema_change_count",
                "command_count",
                "{first} AS first_begin_cdc_lsn",
                "{last} AS last_commit_cdc_lsn",
                "last_commit_time AS last_commit_cdc_time",
                "latency_us / 1000000 AS latency",
                "empty_scan_count",
                "error_count AS failed_sessions_count",
                "(duration_us + 999) / 1000 AS duration_ms",
                "(latency_us + 999) / 1000 AS latency_ms",
            ],
            from: "rowtide.scan_sessions",
            order: "session_id",
        },
        View {
            schema: "sys",
            name: "dm_cdc_errors",
            columns: &[
                "session_id",
                "0 AS phase_number",
                "entry_time",
                "22859 AS error_number",
                "16 AS error_severity",
                "1 AS error_state",
                "message AS error_message",
                "{zero} AS start_lsn",
                "{zero} AS begin_lsn",
                "{zero} AS sequence_value",
            ],
            from: "rowtide.scan_errors",
            order: "session_id",
        },
    ];

    /// The view, as SQL.
    pub fn sql_name(&self, engine: Engine) -> String {
        engine.own_object(self.schema, self.name)
    }

    pub fn column_names(&self) -> Vec<&'static str> {
        self.columns.iter().map(|column| column.rsplit(' ').next().unwrap_or(column)).collect()
    }

    /// Hands each row to `visit`.
    pub fn read(&self, db: &mut Connection, mut visit: impl FnMut(Vec<Value>) -> Result<()>) -> Result<()> {
        require_installed(db)?;
        let query = format!("SELECT * FROM {} ORDER BY {}", self.sql_name(db.engine()), self.order);
        db.stream(&query, |row| visit(row).map(ControlFlow::Continue))
    }

    fn query(&self, engine: Engine) -> String {
        let in_groups = |column| {
            format!(
                "substr({0}, 1, 8) || ':' || substr({0}, 9, 8) || ':' || substr({0}, 17)",
                hex(engine, column)
            )
        };
        let change_table = r#"to_regclass(format('cdc.%I', lower(i.name COLLATE "C") || '_ct'))::oid"#;
        let database = "(SELECT oid FROM pg_database WHERE datname = current_database())";
        let hooks = [
            ("{object_id}", engine.pick(change_table, "i.id").into()),
            ("{source_id}", engine.pick("i.source_id::oid", "i.source_table").into()),
            ("{database_id}", engine.pick(database, "1").into()),
            ("{bytes}", engine.pick("bytea", "blob").into()),
            ("{columns}", own(engine, "rowtide.instance_columns")),
            ("{first}", in_groups("first_lsn")),
            ("{last}", in_groups("last_lsn")),
            ("{zero}", "CAST('00000000:00000000:0000' AS text)".into()),
        ];
        let columns = hooks.iter().fold(self.columns.join(", "), |sql, (hook, text)| sql.replace(hook, text));
        format!("SELECT {columns} FROM {}", own(engine, self.from))
    }
}

pub(super) fn create(db: &mut Connection) -> Result<()> {
    let engine = db.engine();
    for view in View::ALL {
        // The reader's own rights decide, and row security with them.
        let options = engine.pick("WITH (security_invoker)", "");
        db.batch(&format!("CREATE VIEW {} {options} AS {}", view.sql_name(engine), view.query(engine)))?;
        share_table(db, &view.sql_name(engine), Readers::Everyone)?;
    }
    Ok(())
}

pub(super) fn drop_all(db: &mut Connection) -> Result<()> {
    View::ALL
        .iter()
        .try_for_each(|view| db.batch(&format!("DROP VIEW IF EXISTS {}", view.sql_name(db.engine()))))
}
