//! Applying sets of rows under the target's own constraints.
//!
//! Deletes come first, since a new row may take a deleted one's unique value. Tables that foreign
//! keys join change in one statement, at whose end PostgreSQL checks those keys, so no order of
//! tables is needed. Rows that swap unique values fit in no order of updates; those are taken out
//! and put back.

use std::sync::Arc;

use rowtide_db::{Connection, Engine, Result, quote};

use super::list;
use super::staging::{self, Staging};
use super::table::Table;
use crate::rows::{Net, Rows};
use crate::shape::{Form, meta};
use crate::target::Place;

/// After a unique violation, a commit is tried again with more care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Care {
    /// New rows are copied straight into their table.
    Hasty,
    /// New rows may be there already.
    Staged,
    /// Updated rows are deleted and inserted again.
    Reinserting,
}

impl Care {
    pub fn more(self) -> Option<Care> {
        match self {
            Care::Hasty => Some(Care::Staged),
            Care::Staged => Some(Care::Reinserting),
            Care::Reinserting => None,
        }
    }
}

pub(super) struct Merge<'a> {
    pub table: Arc<Table>,
    place: Place,
    /// A table of rows to update or insert.
    upserts: Option<String>,
    /// How many those are, unless they are a whole load, of which only differing rows are written.
    upsert_count: Option<u64>,
    /// The condition on `t` for rows to delete.
    doomed: Option<String>,
    new: Option<&'a Rows>,
}

/// A statement, and what each row that it changes adds to the table's size.
type Statement = (String, i64);

impl<'a> Merge<'a> {
    pub fn stage(
        db: &mut Connection,
        staging: &mut Staging,
        table: &Arc<Table>,
        place: Place,
        net: &'a Net,
        care: Care,
    ) -> Result<Merge<'a>> {
        let mut merge =
            Merge { table: table.clone(), place, upserts: None, upsert_count: None, doomed: None, new: None };
        let mut parts = vec![&net.changed];
        let has_generated = table.columns.iter().any(|column| column.is_generated);
        match care == Care::Hasty && !merge.is_joint() && !merge.is_soft() && !has_generated {
            true => merge.new = Some(&net.new),
            false => parts.push(&net.new),
        }
        let count: usize = parts.iter().map(|rows| rows.len()).sum();
        if count > 0 {
            merge.upserts = Some(staging.fill(db, table, "rows", &table.all_places(), &parts)?);
            merge.upsert_count = Some(count as u64);
        }
        if !net.deleted.is_empty() {
            let keys = staging.fill(db, table, "keys", &table.shape.key, &[&net.deleted])?;
            merge.doomed = Some(key_in(table, &keys));
            let has_spellings = !table.key().iter().all(|name| table.is_integer(name));
            if merge.is_soft() && has_spellings && table.engine == Engine::Postgres {
                merge.mind_spellings(db, &keys)?;
            }
        }
        Ok(merge)
    }

    /// A key that changes from 1.0 to 1.00 is deleted in one spelling and lives on in the other.
    fn mind_spellings(&mut self, db: &mut Connection, keys: &str) -> Result<()> {
        let (table, same_key) = (&self.table, self.table.same_key("t", "s"));
        let differs = table.key().iter().map(|name| table.differs(name)).collect::<Vec<_>>().join(" OR ");
        let is_deleted = format!("EXISTS (SELECT 1 FROM {keys} s WHERE {same_key} AND NOT ({differs}))");
        if let Some(rows) = &self.upserts {
            let has_twin = format!("EXISTS (SELECT 1 FROM {rows} s WHERE {same_key} AND ({differs}))");
            let twins =
                db.execute(&format!("DELETE FROM {rows} AS t WHERE {is_deleted} AND {has_twin}"), &[])?;
            self.upsert_count = self.upsert_count.map(|count| count - twins);
        }
        self.doomed = Some(is_deleted);
        Ok(())
    }

    /// Makes a table equal to its load, but for rows that `doomed` spares.
    pub fn of_load(table: &Arc<Table>, doomed: Option<String>) -> Merge<'a> {
        let upserts = Some(table.sql(Place::Load).to_owned());
        Merge { table: table.clone(), place: Place::Table, upserts, upsert_count: None, doomed, new: None }
    }

    fn is_joint(&self) -> bool {
        self.place == Place::Table && self.table.has_foreign_keys
    }

    fn is_soft(&self) -> bool {
        self.place == Place::Table && self.table.shape.form == Form::SoftDelete
    }

    fn target(&self) -> &str {
        self.table.sql(self.place)
    }

    fn written_columns(&self) -> Vec<&str> {
        let is_written =
            |column: &&rowtide_db::catalog::Column| !column.is_generated || self.place == Place::Load;
        self.table.columns.iter().filter(is_written).map(|column| column.name.as_str()).collect()
    }

    /// Deletes, updates and inserts, in their order. The last one adds the rows that are missing.
    fn statements(&self, db: &mut Connection, reinserts: bool) -> Result<Vec<Statement>> {
        let (table, target) = (&self.table, self.target());
        let mut statements = Vec::new();
        if let Some(doomed) = self.doomed.as_ref().filter(|_| !self.is_soft()) {
            // Two spellings of one key, such as 1.0 and 1.00, must not meet in one statement.
            let spared = self.upserts.as_ref().filter(|_| self.is_joint() || reinserts);
            let spared = spared.map(|rows| format!(" AND {}", is_missing_from(table, rows)));
            statements.push((
                format!("DELETE FROM {target} AS t WHERE {doomed}{}", spared.unwrap_or_default()),
                -1,
            ));
        }
        let Some(upserts) = &self.upserts else { return Ok(statements) };
        if reinserts {
            statements.extend(self.reinsertion(db, upserts)?);
        } else {
            statements.extend(self.update(upserts).map(|update| (update, 0)));
        }
        let columns = self.written_columns();
        let is_new = format!("NOT EXISTS (SELECT 1 FROM {target} t WHERE {})", table.same_key("t", "s"));
        let select = format!("SELECT {} FROM {upserts} s WHERE {is_new}", list("s.", columns.clone()));
        statements.push((self.insert(columns, &select), 1));
        Ok(statements)
    }

    fn insert(&self, columns: Vec<&str>, select: &str) -> String {
        let (verb, clause) =
            self.table.engine.pick(("INSERT", "OVERRIDING SYSTEM VALUE"), ("INSERT OR ABORT", ""));
        format!("{verb} INTO {} ({}) {clause} {select}", self.target(), list("", columns))
    }

    fn update(&self, upserts: &str) -> Option<String> {
        let table = &self.table;
        // An integer key has one spelling, and may be an identity that takes no update.
        let is_fixed = |name: &&str| table.key().contains(name) && table.is_integer(name);
        let columns = self.written_columns().into_iter().filter(|name| !is_fixed(name));
        let mut assignments: Vec<_> = columns.map(|name| format!("{0} = s.{0}", quote(name))).collect();
        assignments.extend(self.is_soft().then(|| format!("{} = NULL", quote(meta::DELETED_AT))));
        let (verb, target) = (table.engine.pick("UPDATE", "UPDATE OR ABORT"), self.target());
        let update = format!("{verb} {target} AS t SET {} FROM {upserts} s WHERE", assignments.join(", "));
        (!assignments.is_empty()).then(|| format!("{update} {}", self.is_outdated()))
    }

    /// The condition that `s` is to replace `t`.
    fn is_outdated(&self) -> String {
        let same_key = self.table.same_key("t", "s");
        if self.upsert_count.is_some() {
            return same_key;
        }
        let mut signs: Vec<_> = self.written_columns().iter().map(|name| self.table.differs(name)).collect();
        signs.extend(self.is_soft().then(|| format!("t.{} IS NOT NULL", quote(meta::DELETED_AT))));
        // A CASE has no depth, which SQLite limits.
        format!("{same_key} AND CASE WHEN {} THEN true END", signs.join(" THEN true WHEN "))
    }

    fn reinsertion(&self, db: &mut Connection, upserts: &str) -> Result<[Statement; 2]> {
        let (table, target) = (&self.table, self.target());
        let moved = staging::name(table, "moved");
        let mut columns = self.written_columns();
        let extra = table.extra_columns.iter().map(String::as_str).filter(|name| *name != meta::DELETED_AT);
        let values = [list("s.", columns.clone()), list("t.", extra.clone())].join(", ");
        let values = values.trim_end_matches(", ");
        let rows = format!("AS SELECT {values} FROM {upserts} s JOIN {target} t ON {}", self.is_outdated());
        db.batch(&staging::recreate(&moved, &rows))?;
        columns.extend(extra);
        Ok([
            (format!("DELETE FROM {target} AS t WHERE {}", key_in(table, &moved)), -1),
            (self.insert(columns, &format!("SELECT * FROM {moved}")), 1),
        ])
    }

    fn run_alone(&self, db: &mut Connection, reinserts: bool) -> Result<i64> {
        let mut growth = 0;
        for (statement, weight) in self.statements(db, reinserts)? {
            let count = db.execute(&statement, &[])?;
            growth += weight * count as i64;
            if weight == 0 && Some(count) == self.upsert_count {
                break;
            }
        }
        if let Some(new) = self.new {
            self.table.insert(db, self.target(), new)?;
            growth += new.len() as i64;
        }
        Ok(growth)
    }

    fn mark_deleted(&self, db: &mut Connection) -> Result<()> {
        let Some(doomed) = self.doomed.as_ref().filter(|_| self.is_soft()) else { return Ok(()) };
        let (target, column, now) = (self.target(), quote(meta::DELETED_AT), db.now()?);
        let mark = format!("UPDATE {target} AS t SET {column} = $1 WHERE {doomed} AND t.{column} IS NULL");
        db.execute(&mark, &[now.into()]).map(drop)
    }
}

fn key_in(table: &Table, keys: &str) -> String {
    format!("({}) IN (SELECT {} FROM {keys})", list("t.", table.key()), list("", table.key()))
}

/// The condition that `rows` has no row with the key of `t`.
pub(super) fn is_missing_from(table: &Table, rows: &str) -> String {
    format!("NOT EXISTS (SELECT 1 FROM {rows} s WHERE {})", table.same_key("s", "t"))
}

/// Returns how much each merge's table grew.
pub(super) fn run(db: &mut Connection, merges: &[Merge], care: Care) -> Result<Vec<i64>> {
    let mut growth = vec![0; merges.len()];
    let mut joint = Vec::new();
    for (place, merge) in merges.iter().enumerate() {
        let reinserts = care == Care::Reinserting && may_reinsert(db, merge)?;
        match merge.is_joint() {
            true => {
                joint.extend(merge.statements(db, reinserts)?.into_iter().map(|statement| (place, statement)))
            }
            false => growth[place] = merge.run_alone(db, reinserts)?,
        }
    }
    if !joint.is_empty() {
        // Each part runs when its count is first needed.
        let part =
            |(number, (_, (sql, _))): (usize, &(_, Statement))| format!("p{number} AS ({sql} RETURNING 1)");
        let parts: Vec<_> = joint.iter().enumerate().map(part).collect();
        let counts: Vec<_> =
            (0..joint.len()).map(|number| format!("(SELECT count(*) FROM p{number})")).collect();
        let statement = format!("WITH {} SELECT unnest(ARRAY[{}])", parts.join(", "), counts.join(", "));
        for ((place, (_, weight)), count) in joint.iter().zip(db.query::<i64>(&statement, &[])?) {
            growth[*place] += weight * count;
        }
    }
    merges.iter().try_for_each(|merge| merge.mark_deleted(db))?;
    Ok(growth)
}

/// Deleting a row, even for a moment, must not cascade.
fn may_reinsert(db: &mut Connection, merge: &Merge) -> Result<bool> {
    let table = &merge.table;
    if merge.place == Place::Load || !table.has_other_unique_index {
        return Ok(false);
    }
    if table.engine == Engine::Sqlite || !table.has_delete_actions {
        return Ok(true);
    }
    let silenced = db.execute(
        "SELECT set_config('session_replication_role', 'replica', true)
         WHERE has_parameter_privilege('session_replication_role', 'SET')",
        &[],
    )?;
    Ok(silenced > 0)
}
