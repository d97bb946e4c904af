//! Random DDL that nothing reports, against a model: each row is exact, or lies in a gap.

use std::collections::BTreeMap;

use fastrand::Rng;
use rowtide_testkit::Database;

use crate::support::*;

struct Column {
    id: usize,
    name: char,
    kind: &'static str,
}

struct Model {
    random: Rng,
    columns: Vec<Column>,
    last_id: usize,
    /// For each inserted key, the value of each column id.
    rows: BTreeMap<usize, BTreeMap<usize, usize>>,
    /// The names that were given up since capture last ran.
    freed: Vec<char>,
    /// The names that were taken since then, each with whether a rename took it.
    taken: BTreeMap<char, bool>,
    /// Capture cannot tell a column from one whose name it held only in passing, so those names rest.
    passing: Vec<char>,
}

impl Model {
    fn new(seed: u64) -> Model {
        let (columns, rows, freed, taken, passing) = Default::default();
        Model { random: Rng::with_seed(seed), columns, last_id: 1, rows, freed, taken, passing }
    }

    /// The statements between two runs of capture.
    fn script(&mut self) -> String {
        (self.freed, self.taken, self.passing) = Default::default();
        (0..self.random.usize(1..14)).map(|_| self.statement()).collect()
    }

    fn statement(&mut self) -> String {
        let is_free =
            |name: &char| !self.passing.contains(name) && self.columns.iter().all(|it| it.name != *name);
        let free: Vec<_> = ('a'..='h').filter(is_free).collect();
        let kind = self.random.choice(["int", "bigint", "text", "numeric", "varchar(20)"]).unwrap();
        let place = self.random.choice(0..self.columns.len());
        let leaving = place.filter(|&place| !self.freed.contains(&self.columns[place].name));
        match (self.random.u8(..9), self.random.choice(free), leaving, place) {
            (0 | 1, Some(name), ..) => {
                self.last_id += 1;
                self.columns.push(Column { id: self.last_id, name, kind });
                self.taken.insert(name, false);
                format!("ALTER TABLE t ADD {name} {kind};")
            }
            (2, _, Some(place), _) => {
                let old = self.columns.remove(place).name;
                self.give_up(old, self.taken.get(&old) == Some(&true));
                format!("ALTER TABLE t DROP {old};")
            }
            (3, Some(name), Some(place), _) => {
                let old = std::mem::replace(&mut self.columns[place].name, name);
                self.give_up(old, self.taken.contains_key(&old));
                self.taken.insert(name, true);
                format!("ALTER TABLE t RENAME {old} TO {name};")
            }
            (4, .., Some(place)) => {
                self.columns[place].kind = kind;
                format!("ALTER TABLE t ALTER {0} TYPE {kind} USING {0}::{kind};", self.columns[place].name)
            }
            _ => self.insert(),
        }
    }

    fn give_up(&mut self, name: char, was_in_passing: bool) {
        self.freed.push(name);
        self.passing.extend(was_in_passing.then_some(name));
    }

    fn insert(&mut self) -> String {
        let key = self.rows.len() + 1;
        let row: BTreeMap<_, _> =
            self.columns.iter().map(|column| (column.id, key * 100 + column.id)).collect();
        let values: String = row.values().map(|value| format!(", '{value}'")).collect();
        self.rows.insert(key, row);
        format!("INSERT INTO t VALUES ({key}{values});")
    }

    /// Returns how many rows lie outside every gap.
    fn check(&self, db: &Database) -> usize {
        let stored = db.sql(
            "SELECT to_jsonb(change) || jsonb_build_object('in_gap', EXISTS (
                 SELECT FROM cdc.gaps WHERE __$start_lsn > after_lsn AND __$start_lsn <= until_lsn))
             FROM cdc.public_t_CT change ORDER BY id",
        );
        let rows: Vec<serde_json::Value> =
            stored.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
        assert_eq!(rows.len(), self.rows.len());
        let whole: Vec<_> =
            rows.iter().zip(self.rows.values()).filter(|(row, _)| row["in_gap"] == false).collect();
        for (row, expected) in &whole {
            for column in &self.columns {
                let found = row[column.name.to_string()].to_string().replace('"', "").parse().ok();
                assert_eq!(
                    found.as_ref(),
                    expected.get(&column.id),
                    "{} ({}) in {row}",
                    column.name,
                    column.kind
                );
            }
        }
        whole.len()
    }
}

#[test]
fn rows_amid_unreported_ddl_are_exact_or_lie_in_a_gap() {
    let server = Database::postgres();
    let (mut whole, mut inserted) = (0, 0);
    for seed in 0..std::env::var("ROWTIDE_TEST_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        let db = server.limited_sibling(&format!("seed_{seed}"));
        db.sql("CREATE TABLE t (id int PRIMARY KEY)");
        db.enable(&["t"]);
        let _capture = (seed % 3 == 2).then(|| db.start_capture());
        let mut model = Model::new(seed);
        for _ in 0..8 {
            let script = model.script();
            println!("seed {seed}: {script}");
            db.sql(&script);
            db.capture();
        }
        whole += model.check(&db);
        inserted += model.rows.len();
        db.rowtide(&["disable", "t"]).ok();
    }
    assert!(2 * whole > inserted, "only {whole} of {inserted} rows lie outside gaps");
}
