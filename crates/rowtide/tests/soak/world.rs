//! The servers, files and networks of a run.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use rowtide_testkit::{Database, Postgres, TdsServer};

use crate::bank::{Bank, Place, Seen};
use crate::disk::{Disk, Disks};
use crate::wire::Wire;
use crate::{oracle, settle, writers};

const SETTINGS: [&str; 3] = ["max_connections = 200", "min_wal_size = 32MB", "max_wal_size = 64MB"];

/// A disk, with a PostgreSQL server and SQLite files on it.
pub struct Host {
    pub disk: Disk,
    pub postgres: Database,
    pub wire: Wire,
}

pub struct World {
    pub sources: Host,
    pub targets: Host,
    /// On PostgreSQL and on SQLite, which is also the order of their endpoints.
    pub banks: [Bank; 2],
    pub config: PathBuf,
}

impl Host {
    fn start(disk: Disk) -> Host {
        let postgres = Database::on(Postgres::start_in(disk.path(), &SETTINGS));
        Host { wire: Wire::to(postgres.server().port()), postgres, disk }
    }

    /// Starts the server again if it has given up, as a service manager would.
    pub fn await_server(&self) {
        settle("the server answers", || {
            if !self.postgres.server().is_running() {
                self.postgres.server().resume();
            }
            let answer = self.postgres.try_sql("SELECT 1");
            (answer.code != Some(0)).then_some(answer.stderr).into_iter().collect()
        });
    }

    fn database(&self, name: &str) -> Place {
        let direct = self.postgres.sibling(name).url().into();
        Place::new(direct, format!("postgres://postgres@127.0.0.1:{}/{name}", self.wire.port))
    }

    fn file(&self, name: &str) -> Place {
        let path = self.disk.path().join(format!("{name}.db"));
        std::fs::write(&path, "").unwrap();
        let place = Place::new(path.display().to_string(), path.display().to_string());
        place.run("PRAGMA journal_mode = WAL");
        place
    }
}

impl World {
    pub fn build(disks: Disks) -> World {
        let config = std::env::temp_dir().join("rowtide.toml");
        let (sources, targets) = (Host::start(disks.sources), Host::start(disks.targets));
        TdsServer::add_administrator(&sources.postgres);
        let banks = [
            Bank {
                name: "postgres",
                source: sources.database("bank"),
                mirror: targets.database("mirror"),
                tracked: targets.file("tracked"),
                history: targets.file("history"),
                calls: targets.database("calls"),
                seen: Seen::default(),
            },
            Bank {
                name: "sqlite",
                source: sources.file("bank"),
                mirror: targets.file("mirror"),
                tracked: targets.database("tracked"),
                history: targets.database("history"),
                calls: targets.file("calls"),
                seen: Seen::default(),
            },
        ];
        banks.iter().for_each(Bank::set_up);
        std::fs::write(&config, banks.each_ref().map(Bank::config).concat()).unwrap();
        World { sources, targets, banks, config }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.banks.iter().flat_map(Bank::places).filter_map(Place::file).collect()
    }

    /// Waits until every target has a transfer that is yet to begin.
    #[track_caller]
    pub fn await_flow(&self) {
        let marks = self.banks.each_ref().map(|bank| (bank, bank.seen.last_id.load(Ordering::SeqCst)));
        self.banks.iter().for_each(writers::allow_more);
        for (bank, mark) in marks {
            oracle::await_delivery(bank, mark);
        }
    }
}
