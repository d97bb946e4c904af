//! The functions and triggers that all instances share.

use rowtide_db::postgres::DISPLAY_SETTINGS;
use rowtide_db::state::{Readers, share_function, share_table};
use rowtide_db::{Connection, Engine, Result};

use crate::read::{self, TimeRelation, sql};

const READING: &str = include_str!("sql/reading.sql");
const WATCHING: &str = include_str!("sql/watching.sql");

pub(crate) fn install(db: &mut Connection) -> Result<()> {
    let engine = Engine::Postgres;
    let relation = |relation: TimeRelation| {
        format!("WHEN '{}' THEN ({})", relation.name(), relation.query(engine, "$2"))
    };
    let blanks = [
        ("{range_problems}", sql::range_problems(engine, "$1", "$2", "$3", "$4")),
        ("{range_fix}", engine.text(read::RANGE_FIX)),
        ("{gap_fix}", engine.text(read::GAP_FIX)),
        ("{max_lsn}", sql::max_lsn(engine)),
        ("{time_relations}", TimeRelation::ALL.map(relation).join("\n")),
        (
            "{display_settings}",
            DISPLAY_SETTINGS.map(|(name, value)| format!("SET {name} = '{value}'")).join(" "),
        ),
    ];
    for (script, callers) in [(READING, Readers::Everyone), (WATCHING, Readers::Nobody)] {
        db.batch(
            &blanks.iter().fold(script.to_owned(), |script, (blank, text)| script.replace(blank, text)),
        )?;
        for signature in signatures(db, script)? {
            share_function(db, &signature, callers)?;
        }
    }
    share_table(db, "rowtide.readable_ddl", Readers::Everyone)?;
    share_table(db, "rowtide.signal_prefix", Readers::Nobody)?;
    share_table(db, "rowtide.watched", Readers::Nobody)?;
    // Most managed services allow this without a superuser, each in its own way. So just try.
    let _ = db.attempt(|db| {
        db.batch(
            "CREATE EVENT TRIGGER rowtide_ddl ON ddl_command_end
                 WHEN TAG IN ('ALTER TABLE', 'CREATE TABLE', 'CREATE FOREIGN TABLE') EXECUTE FUNCTION rowtide.on_ddl();
             CREATE EVENT TRIGGER rowtide_drop ON sql_drop EXECUTE FUNCTION rowtide.on_ddl()",
        )
    })?;
    Ok(())
}

pub(crate) fn uninstall(db: &mut Connection) -> Result<()> {
    db.batch("DROP EVENT TRIGGER IF EXISTS rowtide_ddl; DROP EVENT TRIGGER IF EXISTS rowtide_drop")?;
    let functions = [signatures(db, READING)?, signatures(db, WATCHING)?].concat();
    db.batch(&format!(
        "DROP FUNCTION {}; DROP TABLE rowtide.signal_prefix, rowtide.watched",
        functions.join(", ")
    ))
}

/// The installed functions that a script creates.
fn signatures(db: &mut Connection, script: &str) -> Result<Vec<String>> {
    let names = script.lines().filter_map(|line| line.strip_prefix("CREATE FUNCTION ")?.split('(').next());
    db.query(
        "SELECT p.oid::regprocedure::text FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
         WHERE nspname || '.' || proname = ANY (string_to_array($1, ' '))",
        rowtide_db::params![names.collect::<Vec<_>>().join(" ")],
    )
}
