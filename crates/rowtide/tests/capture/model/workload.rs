//! Random statements, and the change rows that they must give.

use std::collections::BTreeMap;

use fastrand::Rng;
use rowtide::Engine;

pub const TABLES: [&str; 2] = ["t", "u"];

/// By ordinal: `id`, the unique `code`, `n`, and then the columns that come and go.
type Row = Vec<Option<i64>>;
pub type Rows = BTreeMap<i64, Row>;
const LASTING_COLUMNS: usize = 3;

#[derive(Clone)]
pub struct Column {
    pub name: String,
    is_dropped: bool,
}

#[derive(Clone)]
pub struct Table {
    pub columns: Vec<Column>,
    rows: Rows,
}

#[derive(Debug)]
pub struct Change {
    pub table: usize,
    pub operation: u8,
    pub row: Row,
    /// Of an update.
    pub mask: Option<u64>,
}

pub struct Model {
    engine: Engine,
    random: Rng,
    pub tables: [Table; 2],
    pub changes: Vec<Change>,
    /// The rows after each commit, by the number of changes until then.
    pub states: BTreeMap<usize, [Rows; 2]>,
}

impl Model {
    pub fn new(engine: Engine, seed: u64) -> Model {
        let columns = ["id", "code", "n"].map(|name| Column { name: name.into(), is_dropped: false });
        let table = Table { columns: columns.into(), rows: Rows::new() };
        let states = [(0, Default::default())].into();
        Model {
            engine,
            random: Rng::with_seed(seed),
            tables: [table.clone(), table],
            changes: Vec::new(),
            states,
        }
    }

    pub fn transaction(&mut self) -> String {
        if self.random.u8(..8) == 0 {
            return format!("BEGIN; {} ROLLBACK;\n", self.undone());
        }
        let mut script = String::new();
        for _ in 0..self.random.u8(1..6) {
            script += &match self.random.u8(..8) {
                0 => format!("SAVEPOINT s; {} ROLLBACK TO s; RELEASE s;", self.undone()),
                1 => format!("SAVEPOINT s; {} RELEASE s;", self.statement()),
                _ => self.statement(),
            };
        }
        self.states.insert(self.changes.len(), self.tables.clone().map(|table| table.rows));
        format!("BEGIN; {script} COMMIT;\n")
    }

    /// Adds, drops, renames or retypes a column. Returns the table and the statement.
    pub fn ddl(&mut self) -> (&'static str, String) {
        let which = self.random.usize(..TABLES.len());
        let (table, fresh) = (&mut self.tables[which], format!("c{}", self.random.u32(..)));
        let live: Vec<_> = (LASTING_COLUMNS..table.columns.len())
            .filter(|&place| !table.columns[place].is_dropped)
            .collect();
        let action = match (self.random.choice(live), self.random.u8(..4)) {
            (Some(place), 0) => {
                table.columns[place].is_dropped = true;
                table.rows.values_mut().for_each(|row| row[place] = None);
                format!("DROP {}", table.columns[place].name)
            }
            (Some(place), 1) => format!(
                "RENAME {} TO {fresh}",
                std::mem::replace(&mut table.columns[place].name, fresh.clone())
            ),
            (Some(place), 2) if self.engine == Engine::Postgres => {
                format!("ALTER {} TYPE bigint", table.columns[place].name)
            }
            _ => {
                table.columns.push(Column { name: fresh.clone(), is_dropped: false });
                table.rows.values_mut().for_each(|row| row.push(Some(1)));
                format!("ADD {fresh} int DEFAULT 1")
            }
        };
        (TABLES[which], format!("ALTER TABLE {} {action}", TABLES[which]))
    }

    /// Statements that will be rolled back.
    fn undone(&mut self) -> String {
        let (tables, changes) = (self.tables.clone(), self.changes.len());
        let script = self.statement() + &self.statement();
        self.tables = tables;
        self.changes.truncate(changes);
        script
    }

    fn statement(&mut self) -> String {
        let (which, target) = (self.random.usize(..TABLES.len()), self.random.i64(0..12));
        let (table, name, mut row) = (self.tables[which].clone(), TABLES[which], self.random_row(which));
        let holder = |place: usize, row: &Row| {
            table
                .rows
                .iter()
                .find(|(_, other)| row[place].is_some() && other[place] == row[place])
                .map(|(id, _)| *id)
        };
        let (kind, exists) = (self.random.u8(..6), table.rows.contains_key(&target));
        if kind == 0 {
            self.write(which, Some(target), None);
            return format!("DELETE FROM {name} WHERE id = {target};");
        }
        if kind == 1 && self.engine == Engine::Sqlite {
            // A row that is in the way twice over goes last.
            let (by_id, by_code) = (holder(0, &row), holder(1, &row));
            self.write(which, by_id.filter(|_| by_id != by_code), None);
            self.write(which, by_code, None);
            let (columns, values) = self.write(which, None, Some(row));
            return format!("REPLACE INTO {name} ({columns}) VALUES ({values});");
        }
        let changes_key = kind == 2 && exists && holder(0, &row).is_none();
        if !changes_key {
            row[0] = Some(target);
        }
        if holder(1, &row).is_some_and(|id| id != target) {
            row[1] = None;
        }
        if kind == 3 && exists {
            row = table.rows[&target].clone();
            row[2] = Some(self.random.i64(0..2));
        }
        let (columns, values) = self.write(which, Some(target), Some(row));
        match exists && kind < 5 {
            true => format!("UPDATE {name} SET ({columns}) = ({values}) WHERE id = {target};"),
            false => format!(
                "INSERT INTO {name} ({columns}) VALUES ({values}) ON CONFLICT (id) DO UPDATE SET ({columns}) = ({values});"
            ),
        }
    }

    fn random_row(&mut self, which: usize) -> Row {
        let value = |(place, column): (usize, &Column)| {
            Some(self.random.i64(0..12)).filter(|value| !column.is_dropped && (place == 0 || *value > 1))
        };
        self.tables[which].columns.iter().enumerate().map(value).collect()
    }

    /// Puts `new` in the place of the row `old`, either of which may be missing. Returns its
    /// columns and values as SQL.
    fn write(&mut self, table: usize, old: Option<i64>, new: Option<Row>) -> (String, String) {
        let Table { columns, rows } = &mut self.tables[table];
        let old = old.and_then(|id| rows.remove(&id));
        rows.extend(new.clone().map(|row| (row[0].unwrap(), row)));
        let live = columns.iter().zip(new.iter().flatten()).filter(|(column, _)| !column.is_dropped);
        let (names, values): (Vec<_>, Vec<_>) = live
            .map(|(column, value)| (&*column.name, value.map_or("NULL".into(), |value| value.to_string())))
            .unzip();
        let change = |operation, row, mask| Change { table, operation, row, mask };
        match (old, new) {
            (old, new) if old == new => {}
            (Some(old), Some(new)) if old[0] == new[0] => {
                let mask =
                    Some((0..old.len()).map(|place| u64::from(old[place] != new[place]) << place).sum());
                self.changes.extend([change(3, old, mask), change(4, new, mask)]);
            }
            (old, new) => self.changes.extend(
                old.map(|row| change(1, row, None)).into_iter().chain(new.map(|row| change(2, row, None))),
            ),
        }
        (names.join(", "), values.join(", "))
    }
}
