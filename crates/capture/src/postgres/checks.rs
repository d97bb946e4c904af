//! What must hold before anything is made.

use rowtide_db::catalog::{Table, TableKind};
use rowtide_db::postgres::replication::Stream;
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, params, record};

use super::probe;
use crate::{EnableOptions, Instance};

pub(super) fn database(db: &mut Connection) -> Result<()> {
    let (wal_level, is_standby, has_foreign_publication): (String, bool, bool) = db.query_one(
        "SELECT current_setting('wal_level'), pg_is_in_recovery(),
                EXISTS (SELECT FROM pg_publication WHERE pubname = 'rowtide')
                    AND NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'rowtide')",
        &[],
    )?;
    if is_standby {
        return Err(Error::invalid("this server is a standby").fix("connect to the primary"));
    }
    if wal_level != "logical" {
        return Err(Error::invalid(format!("wal_level is {wal_level}, and capture needs logical"))
            .fix("run ALTER SYSTEM SET wal_level = logical, and restart the server"));
    }
    if has_foreign_publication {
        return Err(Error::invalid("rowtide needs the publication name rowtide, which is taken")
            .fix("rename that publication"));
    }
    not_a_synchronous_standby(db)?;
    Stream::connect(db.postgres()).map(drop)
}

/// A commit would wait for capture, and capture's commit for itself.
pub(super) fn not_a_synchronous_standby(db: &mut Connection) -> Result<()> {
    let would_count = db.query_one(
        r#"SELECT ARRAY['*', lower(current_setting('application_name'))]
               && regexp_split_to_array(lower(current_setting('synchronous_standby_names')), '[\s,()"]+')"#,
        &[],
    )?;
    if would_count {
        return Err(Error::invalid("synchronous_standby_names would make capture a synchronous standby")
            .fix("list your standbys by name there, in place of *"));
    }
    Ok(())
}

pub(crate) fn options(db: &mut Connection, options: &EnableOptions) -> Result<()> {
    let Some(name) = &options.tablespace else { return Ok(()) };
    match db.query_opt(
        "SELECT has_tablespace_privilege(oid, 'CREATE') FROM pg_tablespace WHERE spcname = $1 AND spcname <> 'pg_global'",
        params![name],
    )? {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Error::new(ErrorKind::Denied, format!("this role may not use the tablespace {name}"))
                .fix(format!("GRANT CREATE ON TABLESPACE {name} TO this role")))
        }
        None => Err(Error::invalid(format!("there is no tablespace {name} for tables"))
            .fix("create it, or leave --tablespace out")),
    }
}

/// What the user should know of the database as a whole.
pub(crate) fn notices(db: &mut Connection) -> Result<Vec<String>> {
    db.query(
        "SELECT format('The publication %I takes all tables, and so those in the schemas cdc and rowtide. Its subscribers '
                       'stop at a table that they lack: give it a list of tables or schemas.', pubname)
         FROM pg_publication WHERE puballtables",
        &[],
    )
}

/// Fails unless an instance that goes by the table's name captures this very table, or is about to.
pub(crate) fn succession(db: &mut Connection, instance: &Instance, table: &Table) -> Result<()> {
    if instance.source_id == Some(table.id) || probe::is_heir(db, instance.id, table.id)? {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} cannot take over {}, the instance of an earlier table of its name: it has another owner, or that table lives on",
        table.name, instance.name
    ))
    .fix(format!("run `rowtide disable {}`, which drops that history, or add --instance NAME", instance.name)))
}

/// Whether we see every row of the table, and run nobody's code in reading them.
pub(crate) fn may_read_rows(db: &mut Connection, table: &Table) -> Result<bool> {
    db.query_one("SELECT bool_and(rowtide.may_read_rows(relation)) FROM rowtide.tree($1)", params![table.id])
}

record! {
    struct Facts {
        /// Of the table or a partition, if this role lacks its rights.
        other_owner: Option<String>,
        is_unlogged: bool,
        has_virtual_column: bool,
        clashing_publication: Option<String>,
        has_children: bool,
        sees_ddl: bool,
    }
}

pub(super) fn table(db: &mut Connection, table: &Table) -> Result<Vec<String>> {
    let facts: Facts = db.query_one(
        "WITH tree AS (SELECT * FROM pg_class WHERE oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1::oid)))
         SELECT (SELECT min(relowner::regrole::text) FROM tree WHERE NOT pg_has_role(relowner, 'USAGE')),
                EXISTS (SELECT FROM tree WHERE relkind = 'f' OR relpersistence <> 'p'),
                EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND attgenerated = 'v' AND NOT attisdropped),
                -- Under FULL every column is part of the identity, and each publication must send all of that.
                (SELECT min(pubname::text) FROM pg_publication p JOIN tree ON tree.relreplident <> 'f'
                 LEFT JOIN pg_publication_rel r ON (prpubid, prrelid) = (p.oid, tree.oid)
                 WHERE (pubupdate OR pubdelete) AND (prattrs IS NOT NULL OR to_jsonb(p) ->> 'pubgencols' = 'n'
                     AND (r.oid IS NOT NULL OR puballtables
                          OR EXISTS (SELECT FROM pg_publication_namespace WHERE (pnpubid, pnnspid) = (p.oid, relnamespace)))
                     AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND attgenerated <> '' AND NOT attisdropped))),
                EXISTS (SELECT FROM pg_inherits WHERE inhparent = $1),
                EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'rowtide_ddl' AND evtenabled <> 'D')
                    OR current_setting('is_superuser')::boolean AND to_regnamespace('rowtide') IS NULL",
        params![table.id],
    )?;
    let (name, sql_name) = (&table.name, Engine::Postgres.table(&table.name));
    let refuse = |cause: &str, fix: String| {
        Err(Error::invalid(format!("{name} cannot be captured: {cause}")).fix(fix))
    };
    let is_partitioned = table.kind == TableKind::Partitioned;
    if let Some(owner) = facts.other_owner {
        return Err(Error::new(
            ErrorKind::Denied,
            format!("only the owner of {name} may enable it, and that is {owner}"),
        )
        .fix(format!("connect as {owner}, or GRANT {owner} TO this role")));
    }
    if facts.is_unlogged {
        let fix = format!("run ALTER TABLE {sql_name} SET LOGGED, or leave it out with --exclude");
        return refuse("it or a partition is unlogged or foreign, so its changes are not in the WAL", fix);
    }
    if facts.has_virtual_column {
        return refuse(
            "PostgreSQL would reject its updates, since it has a virtual generated column",
            "make that column STORED".into(),
        );
    }
    if let Some(publication) = facts.clashing_publication {
        let cause = format!(
            "PostgreSQL would reject its updates, since the publication {publication} leaves out columns"
        );
        return refuse(&cause, "make that publication send every column, generated ones too".into());
    }
    if is_partitioned && !facts.sees_ddl && table.primary_key().is_none_or(|key| key.is_deferrable) {
        let fix = "add a primary key that is not deferrable, or install rowtide as a role that may create event triggers";
        return refuse(
            "PostgreSQL would reject updates in each new partition until capture had seen it",
            fix.into(),
        );
    }
    let inherited = format!("Tables that inherit from {name} are not captured with it. Enable them too.");
    Ok((facts.has_children && !is_partitioned).then_some(inherited).into_iter().collect())
}
