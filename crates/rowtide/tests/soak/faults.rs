//! What goes wrong. Each fault waits for proof that it has hit.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use rowtide_testkit::wait_until;

use crate::service::Service;
use crate::world::{Host, World};
use crate::{settle, writers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    FrozenService,
    KilledService,
    KilledSourceServer,
    KilledTargetServer,
    RestartedServers,
    DroppedConnections,
    FullSourceDisk,
    FullTargetDisk,
}

impl Fault {
    /// Each once. The copy that is killed has just taken all work from the frozen one.
    pub fn round(random: &mut Rng) -> Vec<Fault> {
        use Fault::*;
        let mut round = [
            &[FrozenService, KilledService][..],
            &[KilledSourceServer],
            &[KilledTargetServer],
            &[RestartedServers],
            &[DroppedConnections],
            &[FullSourceDisk],
            &[FullTargetDisk],
        ];
        random.shuffle(&mut round);
        round.concat()
    }

    pub fn strike(self, world: &World, service: &mut Service, random: &mut Rng) {
        let hosts = [&world.sources, &world.targets];
        match self {
            Fault::FrozenService => freeze(world, service),
            Fault::KilledService => service.kill_and_restart(),
            Fault::KilledSourceServer => kill_server(&world.sources),
            Fault::KilledTargetServer => kill_server(&world.targets),
            Fault::RestartedServers => hosts.iter().for_each(|host| host.postgres.server().restart()),
            Fault::DroppedConnections => {
                let mut hosts = hosts;
                random.shuffle(&mut hosts);
                hosts.iter().for_each(|host| host.wire.cut(Duration::from_millis(random.u64(..300))));
            }
            Fault::FullSourceDisk => fill_disk(world, &world.sources, service, random),
            Fault::FullTargetDisk => fill_disk(world, &world.targets, service, random),
        }
    }
}

fn kill_server(host: &Host) {
    host.postgres.server().kill();
    host.postgres.server().resume();
}

/// Freezes one copy until the other delivers everything. Nothing can take SQLite's write lock from a
/// frozen process, so one that is caught with it goes on for a moment.
fn freeze(world: &World, service: &Service) {
    wait_until("it is frozen with no SQLite lock", || {
        service.set_frozen(true);
        let is_harmless =
            world.files().iter().all(|file| open(file).execute_batch("BEGIN IMMEDIATE; COMMIT").is_ok());
        if !is_harmless {
            service.set_frozen(false);
        }
        is_harmless
    });
    world.await_flow();
    service.set_frozen(false);
}

/// With little patience for locks.
fn open(file: &Path) -> rusqlite::Connection {
    let db = rusqlite::Connection::open(file).unwrap();
    db.busy_timeout(Duration::from_millis(500)).unwrap();
    db
}

/// Keeps a disk full until the service's writes have failed on both engines.
fn fill_disk(world: &World, host: &Host, service: &Service, random: &mut Rng) {
    let refusals = || ["No space left on device", "disk is full"].map(|phrase| service.count(phrase));
    let before = refusals();
    let [mut postgres, mut sqlite] = world.banks.each_ref().map(|bank| bank.source.connect().unwrap());

    // Files with room to spare would take the writes. On PostgreSQL, the notes commit with the disk full.
    settle("the change table is packed", || {
        postgres.batch("VACUUM FULL cdc.public_notes_CT").err().iter().map(ToString::to_string).collect()
    });
    postgres.batch("BEGIN").unwrap();
    writers::write_many_notes(&mut postgres, random).unwrap();
    for file in world.files().iter().filter(|file| file.starts_with(host.disk.path())) {
        let is_busy = || open(file).query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        wait_until("the WAL is empty", || is_busy() == Ok(false));
    }
    host.disk.fill();
    // These fail too, if it is their own disk.
    let _ = postgres.batch("COMMIT");
    let _ = sqlite.transaction(|db| writers::write_many_notes(db, random));

    wait_until("the service has met the full disk", || {
        host.disk.fill();
        let [on_postgres, on_sqlite] = refusals();
        // A server that cannot write its WAL gives up.
        (on_postgres > before[0] || !host.postgres.server().is_running()) && on_sqlite > before[1]
    });
    host.disk.free();
    host.await_server();
}
