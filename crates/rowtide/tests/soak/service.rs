//! The two copies of `rowtide serve`.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use rowtide_testkit::{Background, TdsServer, rowtide, wait_until};

use crate::footprint::Footprint;
use crate::world::World;

/// It is frozen but never killed, so what it leaks adds up.
const LONG_LIVED: usize = 0;
const MORTAL: usize = 1;

pub struct Service<'a> {
    world: &'a World,
    copies: [Option<Background>; 2],
    /// What the copies that have ended wrote.
    past_log: String,
    log_file: PathBuf,
}

impl<'a> Service<'a> {
    pub fn start(world: &'a World, seed: u64) -> Service<'a> {
        let log_file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{seed}.log"));
        let mut service = Service { world, copies: [None, None], past_log: String::new(), log_file };
        service.start_copy(LONG_LIVED);
        service.start_copy(MORTAL);
        service
    }

    /// Stops the long-lived copy or lets it go on.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.copy(LONG_LIVED).signal(if is_frozen { "STOP" } else { "CONT" });
    }

    pub fn kill_and_restart(&mut self) {
        self.world.banks.iter().for_each(|bank| bank.seen.ports[MORTAL].store(0, Ordering::SeqCst));
        let mortal = self.copies[MORTAL].take().unwrap();
        mortal.signal("KILL");
        let outcome = mortal.wait();
        assert_eq!(outcome.code, None, "it had ended by itself:\n{}", outcome.stderr);
        self.past_log += &outcome.stderr;
        self.start_copy(MORTAL);
    }

    pub fn footprint(&self) -> Footprint {
        Footprint::of(self.copy(LONG_LIVED).id())
    }

    /// How often the copies have logged a phrase.
    pub fn count(&self, phrase: &str) -> usize {
        self.log().matches(phrase).count()
    }

    pub fn finish(mut self) {
        for port in self.world.banks.iter().flat_map(|bank| &bank.seen.ports) {
            port.store(0, Ordering::SeqCst);
        }
        for copy in self.copies.iter_mut().filter_map(Option::take) {
            let outcome = copy.terminate();
            self.past_log += &outcome.stderr;
            outcome.ok();
        }
        assert_eq!(self.count("panicked"), 0, "see {}", self.log_file.display());
    }

    fn copy(&self, number: usize) -> &Background {
        self.copies[number].as_ref().unwrap()
    }

    fn log(&self) -> String {
        self.copies.iter().flatten().fold(self.past_log.clone(), |log, copy| log + &copy.stderr())
    }

    fn start_copy(&mut self, number: usize) {
        let mut command = rowtide();
        command.args(["serve", "--http", "127.0.0.1:0", "--config"]).arg(&self.world.config);
        let mut copy = Background::start(command.env("ROWTIDE_SA_PASSWORD", TdsServer::PASSWORD));
        let mut ports = Vec::new();
        wait_until("both endpoints listen", || {
            assert!(copy.is_running(), "the service has ended");
            let said = copy.stdout();
            let port = |line: &str| line.strip_prefix("Listening for TDS on 127.0.0.1:")?.parse().ok();
            ports = said.lines().filter_map(port).collect();
            said.contains("The dashboard is at")
        });
        assert_eq!(ports.len(), self.world.banks.len());
        for (bank, port) in self.world.banks.iter().zip(ports) {
            bank.seen.ports[number].store(port, Ordering::SeqCst);
        }
        self.copies[number] = Some(copy);
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        let _ = std::fs::write(&self.log_file, self.log());
    }
}
