//! The syncs of a source database: their definitions, and what each last reported.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rowtide_db::state::{Format, Readers, consumers, require_administrator, share_table};
use rowtide_db::{Connection, Error, Result, params};
use rowtide_sqlserver::Url;

use crate::definition::Definition;
use crate::extract::spellings;
use crate::status::Progress;
use crate::target::{Address, checkpoints};
use crate::{dead_letters, json};

const FORMAT: Format = Format { part: "sync", migrations: &[create] };

fn create(db: &mut Connection) -> Result<()> {
    db.batch(
        "CREATE TABLE rowtide.syncs (
             name text PRIMARY KEY, definition text NOT NULL, revision bigint NOT NULL, is_paused boolean NOT NULL,
             progress text, error text, reported_at timestamptz, dead_letters bigint NOT NULL)",
    )?;
    share_table(db, "rowtide.syncs", Readers::Monitors)?;
    spellings::create(db)?;
    dead_letters::create(db)
}

pub(crate) struct Stored {
    pub name: String,
    pub definition: Definition,
    /// Rises with each change of the definition, and with each pause and resumption.
    pub revision: i64,
    pub is_paused: bool,
    pub progress: Progress,
    pub error: Option<String>,
    pub reported_at: Option<Timestamp>,
    pub dead_letters: i64,
}

impl Stored {
    /// Whether it reads this SQL Server, or with `None` its home.
    pub fn reads(&self, server: Option<&Url>) -> bool {
        match (self.definition.server(), server) {
            (Ok(Some(own)), Some(server)) => own.is_same(server),
            (own, server) => matches!(own, Ok(None)) && server.is_none(),
        }
    }

    pub fn goes_to(&self, address: &Address) -> bool {
        self.definition.url.parse().is_ok_and(|own| address.is_same(&own))
    }
}

pub(crate) fn install(db: &mut Connection) -> Result<()> {
    if FORMAT.open(db)? { Ok(()) } else { FORMAT.install(db) }
}

pub(crate) fn all(db: &mut Connection) -> Result<Vec<Stored>> {
    if !FORMAT.open(db)? {
        return Ok(Vec::new());
    }
    let stored = |row: (_, String, _, _, Option<String>, _, _, _)| {
        let (name, definition, revision, is_paused, progress, error, reported_at, dead_letters) = row;
        let progress = progress.as_deref().map(json::read).transpose()?.unwrap_or_default();
        Ok(Stored {
            name,
            definition: json::read(&definition)?,
            revision,
            is_paused,
            progress,
            error,
            reported_at,
            dead_letters,
        })
    };
    db.query("SELECT * FROM rowtide.syncs ORDER BY name", &[])?.into_iter().map(stored).collect()
}

pub(crate) fn find(db: &mut Connection, name: &str) -> Result<Option<Stored>> {
    Ok(all(db)?.into_iter().find(|sync| sync.name.eq_ignore_ascii_case(name.trim())))
}

pub(crate) fn get(db: &mut Connection, name: &str) -> Result<Stored> {
    find(db, name)?
        .ok_or_else(|| Error::invalid(format!("there is no sync {name}")).fix("see `rowtide sync list`"))
}

/// `None` once the sync is removed.
pub(crate) fn revision(db: &mut Connection, name: &str) -> Result<Option<i64>> {
    db.query_opt("SELECT revision FROM rowtide.syncs WHERE name = $1", params![name])
}

/// Has the sync's process look at its stored state again.
pub(crate) fn touch(db: &mut Connection, name: &str) -> Result<()> {
    db.execute("UPDATE rowtide.syncs SET revision = revision + 1 WHERE name = $1", params![name]).map(drop)
}

/// Replaces a definition with what `change` makes of it, while nobody else does.
pub(crate) fn store(
    db: &mut Connection,
    name: &str,
    change: impl FnOnce(&mut Connection, Option<Definition>) -> Result<Definition>,
) -> Result<Stored> {
    require_administrator(db)?;
    db.brief_transaction(|db| {
        db.batch(db.engine().pick("LOCK TABLE rowtide.syncs IN SHARE ROW EXCLUSIVE MODE", ""))?;
        let stored = find(db, name)?.map(|sync| sync.definition);
        let definition = json::write(&change(db, stored)?);
        db.execute(
            "INSERT INTO rowtide.syncs AS s VALUES ($1, $2, 1, false, NULL, NULL, NULL, 0) ON CONFLICT (name)
             DO UPDATE SET definition = $2, revision = s.revision + 1 WHERE s.definition <> $2",
            params![name, definition],
        )?;
        get(db, name)
    })
}

pub(crate) fn update(
    db: &mut Connection,
    name: &str,
    change: impl FnOnce(&mut Connection, &mut Definition) -> Result<()>,
) -> Result<Stored> {
    let name = get(db, name)?.name;
    store(db, &name, |db, stored| {
        let mut definition =
            stored.ok_or_else(|| Error::invalid(format!("the sync {name} has been removed")))?;
        change(db, &mut definition).map(|()| definition)
    })
}

/// Stores how far a sync has come, and holds cleanup back there.
pub(crate) fn report(db: &mut Connection, name: &str, progress: &Progress) -> Result<()> {
    let now = db.now()?;
    db.brief_transaction(|db| {
        let update = "UPDATE rowtide.syncs SET progress = $2, error = NULL, reported_at = $3 WHERE name = $1";
        if db.execute(update, params![name, json::write(progress), now])? == 0 || progress.elsewhere.is_some()
        {
            return Ok(());
        }
        consumers::forget(db, name)?;
        let mut sources = BTreeMap::<_, Vec<_>>::new();
        for table in &progress.tables {
            let Some(position) = table.position else { continue };
            sources.entry(position).or_default().push(table.source_id);
        }
        sources.iter().try_for_each(|(position, ids)| consumers::record(db, name, ids, *position))
    })
}

pub(crate) fn report_error(db: &mut Connection, name: &str, error: &Error) -> Result<()> {
    let text = error.on_one_line();
    db.execute("UPDATE rowtide.syncs SET error = $2 WHERE name = $1", params![name, text]).map(drop)
}

/// Its process delivers nothing more, and waits. Cleanup still waits for it.
pub fn pause(db: &mut Connection, name: &str) -> Result<()> {
    set_paused(db, name, true)
}

/// Ends a pause. A service also tries again a sync that an error has stopped.
pub fn resume(db: &mut Connection, name: &str) -> Result<()> {
    set_paused(db, name, false)
}

fn set_paused(db: &mut Connection, name: &str, is_paused: bool) -> Result<()> {
    let name = get(db, name)?.name;
    require_administrator(db)?;
    let update = "UPDATE rowtide.syncs SET is_paused = $2, revision = revision + 1 WHERE name = $1";
    db.execute(update, params![name, is_paused]).map(drop)
}

/// Has these tables, or else all, copied anew. Rows that the source lacks go, whoever wrote them.
pub fn reload(db: &mut Connection, name: &str, tables: &[String]) -> Result<()> {
    let change = |db: &mut Connection, definition: &mut Definition| {
        let chosen = choose(db, definition, tables)?;
        let known = definition.tables.iter_mut().filter(|(key, _)| tables.is_empty() || chosen.contains(key));
        known.for_each(|(_, table)| table.ask_for_reload());
        Ok(())
    };
    update(db, name, change).map(drop)
}

/// Removes these tables from the sync, or else the sync. The target keeps its tables.
pub fn remove(db: &mut Connection, name: &str, tables: &[String]) -> Result<()> {
    let Stored { name, definition, .. } = get(db, name)?;
    if !tables.is_empty() {
        let change = |db: &mut Connection, definition: &mut Definition| {
            for key in choose(db, definition, tables)? {
                let Some(table) = definition.tables.remove(&key) else { continue };
                dead_letters::forget(db, &name, Some(&key))?;
                spellings::forget(db, &table)?;
                let engine = definition.naming().engine(db);
                definition.patterns.iter_mut().for_each(|pattern| pattern.leave_out(engine, &table.name));
            }
            Ok(())
        };
        return update(db, &name, change).map(drop);
    }
    require_administrator(db)?;
    db.brief_transaction(|db| {
        db.execute("DELETE FROM rowtide.syncs WHERE name = $1", params![&name])?;
        dead_letters::forget(db, &name, None)?;
        definition.tables.values().try_for_each(|table| spellings::forget(db, table))?;
        checkpoints::forget(db, &name)?;
        consumers::forget(db, &name)
    })
}

/// The keys of the sync's tables that the texts name.
pub(crate) fn choose(db: &mut Connection, definition: &Definition, texts: &[String]) -> Result<Vec<String>> {
    let mut chosen = Vec::new();
    for text in texts {
        let pattern = definition.naming().pattern(db, text)?;
        let before = chosen.len();
        chosen.extend(
            definition
                .tables
                .iter()
                .filter(|(_, table)| pattern.matches(&table.name))
                .map(|(key, _)| key.clone()),
        );
        if chosen.len() == before {
            return Err(
                Error::invalid(format!("the sync has no table {text}")).fix("see `rowtide sync list`")
            );
        }
    }
    Ok(chosen)
}

/// For a copy that becomes a source of its own: the syncs that it has inherited feed the original's
/// targets, so they are paused, and its cleanup does not wait for them.
pub fn adopt(db: &mut Connection) -> Result<()> {
    for sync in all(db)? {
        pause(db, &sync.name)?;
        consumers::forget(db, &sync.name)?;
    }
    Ok(())
}

/// Removes the definitions of a source, and the checkpoints of a target.
pub fn uninstall(db: &mut Connection) -> Result<()> {
    FORMAT.uninstall(db, |db| {
        db.batch("DROP TABLE rowtide.syncs; DROP TABLE rowtide.dead_letters; DROP TABLE rowtide.spellings")
    })?;
    checkpoints::uninstall(db)
}
