//! Someone who follows one page, with throwaway databases in place of those that it names.

use std::fs;
use std::path::Path;
use std::process::Command;

use rowtide::Engine;
use rowtide_testkit::{Database, Outcome, Postgres, rowtide, run};

use crate::page::{Block, Page};

/// The languages of blocks that a reader would type or save.
const LANGUAGES: [&str; 4] = ["sh", "console", "sql", "toml"];

/// Ends what an example has left running with `&`.
const PRELUDE: &str = "trap 'for job in $(jobs -p); do kill $job; done; wait' EXIT\n";

pub const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, status text);
    INSERT INTO orders VALUES (4, 'new'), (7, 'new');";

/// It fails the test if it is dropped before it has taken every example of its page.
pub struct Reader {
    page: String,
    unread: Vec<Block>,
    /// `shop`, which is also `ROWTIDE_DB`.
    pub db: Database,
}

impl Reader {
    /// On `server`'s engine. Every role that the pages name is a superuser there.
    pub fn new(page: &str, server: &Database) -> Reader {
        if server.engine() == Engine::Postgres {
            for role in ["me", "cdc_owner", "etl", "jobs", "reader"] {
                server.sql(&format!("CREATE ROLE {role} LOGIN SUPERUSER"));
            }
        }
        Reader::without_roles(page, server)
    }

    pub fn without_roles(page: &str, server: &Database) -> Reader {
        let mut unread = Page::read(page).blocks;
        unread.retain(|block| LANGUAGES.contains(&block.language.as_str()));
        Reader { page: page.into(), unread, db: create(server, "shop") }
    }

    /// The database that the page's URLs mean by this name.
    pub fn database(&self, name: &str) -> Database {
        create(&self.db, name)
    }

    /// The first remaining example that has this phrase.
    #[track_caller]
    pub fn take(&mut self, phrase: &str) -> Example {
        let place = self.unread.iter().position(|block| block.text.contains(phrase));
        let block = self.unread.remove(place.unwrap_or_else(|| panic!("{} has no {phrase:?}", self.page)));
        Example { input: block.input(), printed: block.text, db: self.db.clone() }
    }

    /// Leaves an example out. The call says why in a comment.
    #[track_caller]
    pub fn pass_over(&mut self, phrase: &str) {
        let _ = self.take(phrase);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let unread: Vec<_> = self.unread.iter().map(|block| &block.text).collect();
        assert!(
            std::thread::panicking() || unread.is_empty(),
            "no test runs these in {}: {unread:#?}",
            self.page
        );
    }
}

fn create(server: &Database, name: &str) -> Database {
    if server.engine() == Engine::Postgres {
        return server.sibling(name);
    }
    let file = server.at(server.folder().join(format!("{name}.db")).to_str().unwrap());
    file.sql("PRAGMA journal_mode = WAL");
    file
}

#[must_use]
pub struct Example {
    input: String,
    /// The block as it stands, with any output that it shows.
    pub printed: String,
    db: Database,
}

impl Example {
    /// Changes what cannot be run as it stands, such as a command that never ends.
    #[track_caller]
    pub fn with(mut self, old: &str, new: &str) -> Example {
        assert!(self.input.contains(old), "no {old:?} in: {}", self.input);
        self.input = self.input.replace(old, new);
        self
    }

    pub fn on(self, db: &Database) -> Example {
        Example { db: db.clone(), ..self }
    }

    /// Runs it in bash. Every command must succeed.
    #[track_caller]
    pub fn shell(&self) -> String {
        self.try_shell().ok()
    }

    pub fn try_shell(&self) -> Outcome {
        let (binary, psql) = (rowtide(), Postgres::program("psql"));
        let folders = [&binary, &psql].map(|command| Path::new(command.get_program()).with_file_name(""));
        let path = format!("{}:{}:/usr/bin:/bin", folders[0].display(), folders[1].display());
        let mut bash = Command::new("timeout");
        bash.args(["90", "bash", "-euo", "pipefail", "-c", &(PRELUDE.to_owned() + &self.localised())]);
        bash.env_clear().env("PATH", path).env("TZ", "UTC").env("ROWTIDE_DB", self.db.url());
        bash.env("HOME", self.db.folder()).env("TMPDIR", self.db.folder()).current_dir(self.db.folder());
        run(&mut bash, "")
    }

    /// Runs it in `psql` or `sqlite3`.
    #[track_caller]
    pub fn sql(&self) -> String {
        self.db.sql(&self.input)
    }

    /// Runs it in `rowtide sql`, and returns CSV.
    #[track_caller]
    pub fn tsql(&self) -> String {
        let mut command = self.db.command(&["sql", "--format", "csv-raw", "-b", "-q", &self.localised()]);
        run(command.env("HOME", self.db.folder()), "").ok()
    }

    pub fn save_as(&self, name: &str) {
        fs::write(self.db.folder().join(name), self.localised()).unwrap();
    }

    /// Points every PostgreSQL URL at the test's own server or files, and refuses any other URL.
    fn localised(&self) -> String {
        let mut parts = self.input.split("postgres://");
        let mut text = parts.next().unwrap().to_owned();
        for part in parts {
            let (url, rest) = part.split_at(part.find([' ', '\n', '"', '\'']).unwrap_or(part.len()));
            let ((login, _), (_, name)) = (url.split_once('@').unwrap(), url.rsplit_once('/').unwrap());
            text += &match self.db.engine() {
                Engine::Postgres => {
                    format!("postgres://{login}@127.0.0.1:{}/{name}", self.db.server().port())
                }
                Engine::Sqlite => format!("{}/{name}.db", self.db.folder().display()),
            };
            text += rest;
        }
        let others = text.replace("postgres://", "").replace("file://", "");
        assert!(!others.contains("://"), "this would leave the test's own servers: {text}");
        text
    }
}

#[track_caller]
pub fn assert_has(output: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(output.contains(phrase), "no {phrase:?} in:\n{output}");
    }
}
