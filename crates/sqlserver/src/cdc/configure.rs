//! Turning capture on and off.

use rowtide_db::{Error, ErrorKind, Result, quote};
use rowtide_model::TableName;

use super::{Instance, instances, is_enabled};
use crate::catalog::{self, Table};
use crate::{Column, Server, sql};

#[derive(Clone, Debug, Default)]
pub struct EnableOptions {
    pub instance: Option<String>,
    pub columns: Option<Vec<String>>,
    pub index: Option<String>,
    pub role: Option<String>,
    pub filegroup: Option<String>,
    pub exclude: Vec<String>,
    pub dry_run: bool,
}

/// Tables, each with its instance's name.
#[derive(Clone, Debug, Default)]
pub struct Enabled {
    pub created: Vec<(TableName, String)>,
    pub unchanged: Vec<(TableName, String)>,
    /// What capture changes for the application.
    pub notices: Vec<String>,
}

/// Captures the tables, and first the database if need be. Doing it twice is harmless.
pub fn enable(server: &mut Server, texts: &[String], options: &EnableOptions) -> Result<Enabled> {
    let tables = catalog::select(server, texts, &options.exclude)?;
    if tables.len() > 1
        && (options.instance.is_some() || options.columns.is_some() || options.index.is_some())
    {
        return Err(Error::invalid("--instance, --columns and --index are for one table")
            .fix("enable each by itself"));
    }
    let (present, mut enabled, mut calls) = (instances(server, &|_| true)?, Enabled::default(), Vec::new());
    for (table, _) in &tables {
        let is_it = |instance: &&Instance| {
            instance.table_id == table.id
                && options.instance.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&instance.name))
        };
        if let Some(instance) = present.iter().find(is_it) {
            enabled.unchanged.push((table.name.clone(), instance.name.clone()));
            continue;
        }
        let default_name = || format!("{}_{}", table.name.schema, table.name.table);
        let name = options.instance.clone().unwrap_or_else(default_name);
        calls.push((table, enabling(table, &name, options)?));
        enabled.created.push((table.name.clone(), name));
        enabled.notices.extend(size_limit(table));
    }
    if options.dry_run || calls.is_empty() {
        return Ok(enabled);
    }
    if !is_enabled(server)? {
        server.batch("EXEC sys.sp_cdc_enable_db").map_err(|error| {
            let error = error.context("cannot enable Change Data Capture for the database");
            error.or_fix(
                "have a sysadmin run EXEC sys.sp_cdc_enable_db; on Express or Web, use `rowtide track`",
            )
        })?;
    }
    for (table, call) in calls {
        server
            .batch(&call)
            .map_err(|error| as_owner(error.context(format!("cannot capture {}", table.name))))?;
    }
    Ok(enabled)
}

fn enabling(table: &Table, instance: &str, options: &EnableOptions) -> Result<String> {
    let column = |name: &String| match table.column(name) {
        Some(column) => Ok(quote(&column.name)),
        None => Err(Error::invalid(format!("{} has no column {name}", table.name)).fix("check --columns")),
    };
    let list = |names: &Vec<String>| {
        Ok::<_, Error>(names.iter().map(column).collect::<Result<Vec<_>>>()?.join(", "))
    };
    let columns = options.columns.as_ref().map(list).transpose()?;
    let text = |value: &Option<String>| value.as_deref().map(sql::text);
    Ok(sql::call(
        "sp_cdc_enable_table",
        &[
            ("source_schema", Some(sql::text(&table.name.schema))),
            ("source_name", Some(sql::text(&table.name.table))),
            ("capture_instance", Some(sql::text(instance))),
            ("role_name", text(&options.role).or(Some("NULL".into()))),
            ("index_name", text(&options.index)),
            ("captured_column_list", text(&columns)),
            ("filegroup_name", text(&options.filegroup)),
            // A switch moves rows and leaves no change rows.
            ("allow_partition_switch", Some("0".into())),
        ],
    ))
}

fn size_limit(table: &Table) -> Option<String> {
    let large = table.columns.iter().find(|column| column.is_large() || column.is_legacy_large())?;
    Some(format!(
        "By default SQL Server refuses to write more than 64 KB to a captured column such as {}.{}. \
         To lift that: EXEC sp_configure 'max text repl size', -1; RECONFIGURE;",
        table.name, large.name
    ))
}

/// Capture passes text through variables, which have the database's code page whatever the column has.
pub fn require_faithful(server: &mut Server, table: &TableName, columns: &[&Column]) -> Result<()> {
    let own = server.collation()?;
    let code_page = |name: &str| format!("CAST(COLLATIONPROPERTY({}, 'CodePage') AS int)", sql::text(name));
    for column in columns.iter().filter(|column| matches!(&*column.base_type, "char" | "varchar")) {
        let Some(collation) = column.collation.as_deref().filter(|name| *name != own) else { continue };
        if server.query_one(&format!("SELECT IIF({} = {}, 0, 1)", code_page(collation), code_page(&own)))? {
            return Err(Error::invalid(format!(
                "{table}.{} has a code page other than the database's, so SQL Server may capture other characters",
                column.name
            ))
            .fix("make it nvarchar, sync with --enable tracking, or leave it out with --exclude-columns"));
        }
    }
    Ok(())
}

/// Drops the instances, with their history.
pub fn disable(server: &mut Server, instances: &[Instance]) -> Result<()> {
    for Instance { table, name, .. } in instances {
        let arguments =
            [("source_schema", &table.schema), ("source_name", &table.table), ("capture_instance", name)];
        let call =
            sql::call("sp_cdc_disable_table", &arguments.map(|(name, value)| (name, Some(sql::text(value)))));
        server.batch(&call).map_err(|error| as_owner(error.context(format!("cannot disable {name}"))))?;
    }
    Ok(())
}

pub(super) fn as_owner(error: Error) -> Error {
    if error.kind() == ErrorKind::Denied { error.fix("connect as a member of db_owner") } else { error }
}
