//! The text of the queries over one table's log, with the few places where the engines differ.

use rowtide_db::catalog::TableKind;
use rowtide_db::{Connection, Engine, Result};

use crate::sql::CHANGE_COLUMNS;
use crate::{TrackedTable, by_engine, check, sqlite};

/// Which keys count as one.
#[derive(Clone, Copy, PartialEq)]
enum Keys {
    /// Those that the primary key takes for equal.
    Equal,
    /// Only those that are spelled alike.
    Identical,
}

/// One column of a primary key, as SQL.
pub(crate) struct KeyPart {
    pub name: String,
    /// Its name in the table, which an installed function looks up on each call.
    pub in_source: String,
    /// On PostgreSQL: the type that its text is read as, and the built-in one that it is returned as.
    pub base_type: String,
    pub shown_type: String,
    pub collation: Option<String>,
    pub equals: String,
}

impl KeyPart {
    fn collated(&self, value: String) -> String {
        self.collation.iter().fold(value, |value, collation| format!("{value} COLLATE {collation}"))
    }
}

/// What the queries need to know of a table. Their own names start with `rowtide_` wherever the
/// table's columns are in scope.
pub(crate) struct Source {
    engine: Engine,
    id: i32,
    pub table: String,
    has_partitions: bool,
    has_integer_key: bool,
    /// A row's `xmin` on PostgreSQL, or NULL for a role that may not read it.
    pub xmin: String,
    pub key: Vec<KeyPart>,
    /// The parameter that holds the version to read from, if the caller has validated that itself.
    pub checked_baseline: Option<String>,
    /// SQLite's triggers do not see a column that is newer than they are.
    masks_hold: bool,
}

impl Source {
    pub(crate) fn of(db: &mut Connection, table: &TrackedTable) -> Result<Source> {
        if table.key.is_empty() {
            check(db, table, None)?;
        }
        let engine = db.engine();
        let reads_xmin = engine == Engine::Postgres
            && db.query_one("SELECT has_table_privilege($1::oid, 'SELECT')", &[table.source.id.into()])?;
        Ok(Source {
            engine,
            id: table.id,
            table: engine.table(&table.name),
            has_partitions: table.source.kind == TableKind::Partitioned,
            has_integer_key: table.has_integer_key(),
            xmin: if reads_xmin { "source.xmin" } else { "NULL" }.into(),
            key: by_engine!(key_parts(db, table))?,
            checked_baseline: None,
            masks_hold: engine == Engine::Postgres || table.is_current(),
        })
    }

    pub(crate) fn changes(&self, since: &str) -> String {
        format!(
            "SELECT {}, {} FROM ({}) AS change ORDER BY {}",
            self.change_columns(),
            self.shown_key(),
            self.fold(since, Keys::Equal),
            self.key_order()
        )
    }

    pub(crate) fn changed_rows(&self, since: &str, select: &[String]) -> String {
        let join = match select {
            [] => String::new(),
            _ => format!("LEFT JOIN {} ON rowtide_op <> 'D' AND {}", self.rows(), self.is_row(Keys::Equal)),
        };
        format!(
            "SELECT {} FROM ({}) AS change {join} ORDER BY rowtide_op <> 'D', {}",
            [&[self.change_columns(), self.shown_key()], select].concat().join(", "),
            self.fold(since, Keys::Identical),
            self.key_order()
        )
    }

    pub(crate) fn version(&self, values: &[String]) -> String {
        let (id, rows) = (self.id, self.rows());
        let key = self.list(|_, part| {
            format!("{} AS {}", self.shown(part, format!("source.{}", part.in_source)), part.name)
        });
        let is_asked = self.all(|n, part| {
            let value = match self.engine == Engine::Postgres && part.shown_type == "text" {
                true => format!("CAST({} AS {})", values[n - 1], part.base_type),
                false => format!("({})", values[n - 1]),
            };
            format!(
                "source.{} {} {}",
                part.in_source,
                self.engine.pick(&*part.equals, "="),
                part.collated(value)
            )
        });
        if self.engine == Engine::Postgres {
            let baseline = self.baseline("NULL");
            let text = format!(
                "ARRAY[{}]",
                self.list(|_, part| format!("concat(source.{}) COLLATE \"default\"", part.in_source))
            );
            let hash = match self.has_integer_key {
                true => format!("source.{}", self.key[0].in_source),
                false => format!("hash_array({text} COLLATE \"C\")"),
            };
            return format!(
                "SELECT rowtide_last.version AS sys_change_version,
                        rowtide.tracking_context(rowtide_last.context) AS sys_change_context, {key}
                 FROM {rows} LEFT JOIN rowtide.tracking_last_change({id}, {baseline}, {text}, {hash}, {}) AS rowtide_last ON true
                 WHERE {baseline} IS NOT NULL AND {is_asked}",
                self.xmin
            );
        }
        // The plus drops the column's affinity, which would keep SQLite from the log's index.
        let is_logged = self.all(|n, part| format!("k{n} IS +source.{}", part.in_source));
        let last = |column: &str| {
            format!(
                "(SELECT {column} FROM {} WHERE {is_logged} AND op IN ('I', 'U') AND version > {} ORDER BY seq DESC LIMIT 1)",
                sqlite::log_name(id),
                sqlite::stored_minimum(id)
            )
        };
        let (version, context) = (last("version"), last("context"));
        format!(
            "SELECT {version} AS sys_change_version, {context} AS sys_change_context, {key} FROM {rows} WHERE {is_asked}"
        )
    }

    /// One row for each changed key. An entry is an insert, update or delete, or on SQLite a note: `C`
    /// that the key was there, `M` that a column was set.
    fn fold(&self, since: &str, keys: Keys) -> String {
        let group = self.list(|n, part| match keys {
            Keys::Identical => format!("k{n}"),
            Keys::Equal => part.collated(self.typed(part, format!("k{n}"))),
        });
        let latest = |column: &str| format!("max({column}) FILTER (WHERE age = 1)");
        let spelling = self.list(|n, part| {
            let text = latest(&format!("k{n}"));
            format!("{text} AS rowtide_text{n}, {} AS rowtide_k{n}", self.typed(part, text.clone()))
        });
        let is_absent = format!("NOT EXISTS (SELECT 1 FROM {} WHERE {})", self.rows(), self.is_row(keys));
        // A deferrable key, or an application's trigger, may log one statement's entries in any order.
        // So only sums and the table itself are trusted, as far as they can tell.
        let (is_gone, is_new) = self.engine.pick(
            (
                format!(
                    "rowtide_net < 0 OR rowtide_net = 0 AND rowtide_creation IS NOT NULL AND {is_absent}"
                ),
                "rowtide_net > 0",
            ),
            (is_absent, "rowtide_starts_with_insert"),
        );
        let (version, context, concatenate) =
            (latest("version"), latest("context"), self.engine.pick("string_agg", "group_concat"));
        format!(
            "SELECT *, CASE WHEN {is_gone} THEN 'D' WHEN {is_new} THEN 'I' ELSE 'U' END AS rowtide_op
             FROM (
                 SELECT {version} AS rowtide_version, {context} AS rowtide_context, {spelling},
                        max(version) FILTER (WHERE op = 'I') AS rowtide_creation,
                        sum(CASE op WHEN 'I' THEN 1 WHEN 'D' THEN -1 ELSE 0 END) AS rowtide_net,
                        min(seq) FILTER (WHERE op = 'I') = min(seq) FILTER (WHERE op IN ('I', 'D', 'C'))
                            AS rowtide_starts_with_insert,
                        CASE WHEN count(*) FILTER (WHERE op <> 'C' AND columns IS NULL) = 0
                             THEN {concatenate}(columns, ',') END AS rowtide_columns
                 FROM (SELECT *, row_number() OVER (
                           PARTITION BY {group} ORDER BY op IN ('C', 'M'), version DESC, seq DESC, op DESC) AS age
                       FROM ({entries}) AS entries) AS aged
                 GROUP BY {group} HAVING count(*) FILTER (WHERE op NOT IN ('C', 'M')) > 0
             ) AS folded {once}",
            entries = self.entries(since, keys),
            // Else the table is probed once for each use of the operation.
            once = self.engine.pick("OFFSET 0", "LIMIT -1 OFFSET 0"),
        )
    }

    /// The log after `since`, as `version, seq, op, columns, context, k1…`.
    fn entries(&self, since: &str, keys: Keys) -> String {
        let id = self.id;
        if self.engine == Engine::Postgres {
            let key = self.list(|n, _| format!("key[{n}] COLLATE \"C\" AS k{n}"));
            return format!(
                "SELECT version, seq, op, columns, context, {key} FROM rowtide.tracking_entries({id}, {})",
                self.baseline(since)
            );
        }
        // A candidate that is gone was the victim of a REPLACE.
        let is_row = self.matches(keys, |n| format!("entry.k{n}"), |n| format!("entry.k{n}"));
        format!(
            "SELECT version, seq, CASE WHEN op = 'C' AND NOT EXISTS (SELECT 1 FROM {} WHERE {is_row}) THEN 'D' ELSE op END AS op,
                    {} AS columns, context, {}
             FROM {log} AS entry INDEXED BY {log}_version WHERE version > coalesce({since}, {})",
            self.rows(),
            if self.masks_hold { "columns" } else { "NULL" },
            self.list(|n, _| format!("k{n}")),
            sqlite::stored_minimum(id),
            log = sqlite::log_name(id),
        )
    }

    /// On PostgreSQL, the version to read from. It fails unless rights and history allow that.
    fn baseline(&self, since: &str) -> String {
        let check = || format!("(SELECT rowtide.tracking_baseline({}, {since}))", self.id);
        self.checked_baseline.clone().unwrap_or_else(check)
    }

    fn change_columns(&self) -> String {
        let mask = self.engine.pick(
            "rowtide.tracking_mask(rowtide_columns)",
            "(SELECT unhex('00000000' || group_concat(printf('%02X%02X0000', value & 255, value >> 8), '' ORDER BY value))
              FROM (SELECT DISTINCT value FROM json_each('[' || rowtide_columns || ']') WHERE value > 0))",
        );
        let context =
            self.engine.pick("rowtide.tracking_context(rowtide_context)", "CAST(rowtide_context AS blob)");
        let values = ["rowtide_version", "rowtide_creation", "rowtide_op", mask, context];
        values
            .iter()
            .zip(CHANGE_COLUMNS)
            .map(|(value, name)| format!("{value} AS {name}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn shown_key(&self) -> String {
        self.list(|n, part| format!("{} AS {}", self.shown(part, format!("rowtide_k{n}")), part.name))
    }

    fn key_order(&self) -> String {
        self.list(|n, part| part.collated(format!("rowtide_k{n}")))
    }

    /// The table under the name `source`. An ordinary table's heirs are not tracked.
    fn rows(&self) -> String {
        let only = if self.engine == Engine::Postgres && !self.has_partitions { "ONLY " } else { "" };
        format!("{only}{} AS source", self.table)
    }

    /// Whether the row of `source` has the folded key.
    fn is_row(&self, keys: Keys) -> String {
        self.matches(keys, |n| format!("rowtide_k{n}"), |n| format!("rowtide_text{n}"))
    }

    fn matches(&self, keys: Keys, value: impl Fn(usize) -> String, text: impl Fn(usize) -> String) -> String {
        self.all(|n, part| {
            let column = format!("source.{}", part.in_source);
            let is_equal = format!("{column} {} {}", part.equals, part.collated(value(n)));
            match (keys, self.engine) {
                (Keys::Equal, _) => is_equal,
                (_, Engine::Postgres) => {
                    format!("{is_equal} AND concat({column}) COLLATE \"C\" = {}", text(n))
                }
                (_, Engine::Sqlite) => format!("{is_equal} AND {column} IS {} COLLATE BINARY", text(n)),
            }
        })
    }

    fn typed(&self, part: &KeyPart, logged: String) -> String {
        self.engine.pick(format!("CAST({logged} AS {})", part.base_type), logged)
    }

    fn shown(&self, part: &KeyPart, value: String) -> String {
        match self.engine {
            Engine::Postgres => format!("CAST({value} AS {})", part.shown_type),
            Engine::Sqlite => part.collated(value),
        }
    }

    fn list(&self, each: impl Fn(usize, &KeyPart) -> String) -> String {
        (1..).zip(&self.key).map(|(n, part)| each(n, part)).collect::<Vec<_>>().join(", ")
    }

    fn all(&self, each: impl Fn(usize, &KeyPart) -> String) -> String {
        (1..).zip(&self.key).map(|(n, part)| each(n, part)).collect::<Vec<_>>().join(" AND ")
    }
}
