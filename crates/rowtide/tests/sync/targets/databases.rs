use rowtide::Engine;
use rowtide_testkit::Database;

use super::{Destination, Row};

mod postgres {
    crate::targets::suite!(super::Tables<true>);
}

mod sqlite {
    crate::targets::suite!(super::Tables<false>);
}

struct Tables<const IS_POSTGRES: bool>(Database);

impl<const IS_POSTGRES: bool> Destination for Tables<IS_POSTGRES> {
    const HOLDS_TABLES: bool = true;

    fn start(source: &Database) -> Self {
        Tables(match (IS_POSTGRES, source.engine()) {
            (true, Engine::Postgres) => source.sibling("target"),
            (true, _) => Database::postgres(),
            (false, _) => Database::sqlite(),
        })
    }

    fn arguments(&self) -> Vec<String> {
        vec!["--to".into(), self.0.url().into()]
    }

    fn rows(&self, table: &str, _: &str) -> Vec<Row> {
        let json = match IS_POSTGRES {
            true => self.0.try_sql(&format!("SELECT json_agg(r) FROM {table} r")),
            false => self.0.try_sql(&format!(".mode json\nSELECT * FROM {table}")),
        };
        if json.stdout.trim().is_empty() { Vec::new() } else { serde_json::from_str(&json.stdout).unwrap() }
    }
}
