//! A PostgreSQL cluster of one test's own.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

use crate::process::{run, signal};
use crate::{free_port, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

const SETTINGS: &str = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nwal_level = logical
    fsync = off\nshared_buffers = 16MB\nmax_prepared_transactions = 8\n";

/// `ROWTIDE_TEST_PG_BIN`, or else the newest Debian package, or else what `pg_config` knows.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let debian = || {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max()
    };
    let chosen = std::env::var_os("ROWTIDE_TEST_PG_BIN").map(PathBuf::from).or_else(debian);
    chosen.unwrap_or_else(|| run(Command::new("pg_config").arg("--bindir"), "").ok().into())
});

/// A fresh data folder that all tests copy, since `initdb` is slow.
static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let version = run(Postgres::program("postgres").arg("--version"), "").ok();
    let version = version.split(' ').nth(2).unwrap();
    let scratch = server_folder(&std::env::temp_dir());
    let user = scratch.path().metadata().unwrap().uid();
    let template = std::env::temp_dir().join(format!("rowtide-postgres-{version}-{user}"));
    if !template.exists() {
        let data = scratch.path().join("data");
        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
        run(as_server(Postgres::program("initdb")).args(options).arg(&data), "").ok();
        // Another process may have been quicker.
        let _ = fs::rename(data, &template);
    }
    template
});

static IS_ROOT: LazyLock<bool> =
    LazyLock::new(|| tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0);

fn as_server(mut command: Command) -> Command {
    if *IS_ROOT {
        command.uid(NOBODY).gid(NOBODY).current_dir("/");
    }
    command
}

fn give_to_server(path: &Path) {
    if *IS_ROOT {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn server_folder(parent: &Path) -> TempDir {
    let folder = TempDir::with_prefix_in("rowtide-test-", parent).unwrap();
    give_to_server(folder.path());
    folder
}

/// A server on a free loopback port, where `postgres` logs in with no password. It stops when
/// dropped, and also when the test's process is killed.
pub struct Postgres {
    folder: TempDir,
    port: u16,
    guardian: Mutex<Option<Child>>,
}

impl Postgres {
    /// Starts a server with `wal_level = logical` and these lines of `postgresql.conf`.
    pub fn start(settings: &[&str]) -> Postgres {
        Postgres::start_in(&std::env::temp_dir(), settings)
    }

    /// The same, with its files under `parent`.
    pub fn start_in(parent: &Path, settings: &[&str]) -> Postgres {
        let server = Postgres::with_data(parent, |data| {
            run(as_server(Command::new("cp")).arg("-a").arg(&*TEMPLATE).arg(data), "").ok();
        });
        server.configure(&[&[SETTINGS], settings].concat());
        server.start_on_free_port()
    }

    /// Starts a base backup of this server, as a standby or as a server in its own right.
    pub fn base_backup(&self, as_standby: bool) -> Postgres {
        let copy = Postgres::with_data(&std::env::temp_dir(), |data| {
            let mut backup = as_server(Postgres::program("pg_basebackup"));
            backup
                .args(["--checkpoint=fast", "--no-sync", "--dbname", &self.url("postgres"), "--pgdata"])
                .arg(data);
            run(backup.args(as_standby.then_some("--write-recovery-conf")), "").ok();
        });
        copy.start_on_free_port()
    }

    /// One of PostgreSQL's programs, such as `pg_dump`.
    pub fn program(name: &str) -> Command {
        Command::new(PROGRAMS.join(name))
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The superuser's URL for a database.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// Adds lines to `postgresql.conf`. They count from the next start or reload.
    pub fn configure(&self, settings: &[&str]) {
        let mut file = File::options().append(true).open(self.data().join("postgresql.conf")).unwrap();
        writeln!(file, "{}", settings.join("\n")).unwrap();
    }

    /// Writes a file that only the server may read into its data folder.
    pub fn write_file(&self, name: &str, content: &str) {
        let script = "umask 077 && cat > \"$0\"";
        run(as_server(Command::new("sh")).args(["-c", script]).arg(self.data().join(name)), content).ok();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into()
    }

    /// Shuts down in good order.
    pub fn stop(&self) {
        self.end(|postmaster| signal(postmaster, "INT"));
    }

    /// Ends every process of the server with `kill -9`.
    pub fn kill(&self) {
        self.end(|postmaster| {
            signal(postmaster, "STOP");
            let listed = run(Command::new("pgrep").args(["-P", &postmaster.to_string()]), "").stdout;
            listed.lines().for_each(|child| signal(child.parse().unwrap(), "KILL"));
            signal(postmaster, "KILL");
        });
    }

    /// Starts again on the same port after [`Postgres::stop`] or [`Postgres::kill`].
    pub fn resume(&self) {
        // Killed processes hold the shared memory for a moment.
        wait_until("the server starts", || self.try_start());
    }

    pub fn restart(&self) {
        self.stop();
        self.resume();
    }

    /// Whether it is neither stopped nor has given up by itself.
    pub fn is_running(&self) -> bool {
        let mut guardian = self.guardian.lock().unwrap();
        guardian.as_mut().is_some_and(|guardian| guardian.try_wait().unwrap().is_none())
    }

    fn with_data(parent: &Path, fill: impl FnOnce(&Path)) -> Postgres {
        let server = Postgres { folder: server_folder(parent), port: 0, guardian: Mutex::new(None) };
        fill(&server.data());
        server
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn start_on_free_port(mut self) -> Postgres {
        // Another process may take the port before the server does.
        for _ in 0..5 {
            self.port = free_port();
            if self.try_start() {
                return self;
            }
        }
        panic!("the server does not start:\n{}", self.log());
    }

    fn try_start(&self) -> bool {
        // The shell stops the server when its standard input closes, however this process ends.
        let script = r#"exec 3<&0; "$@" & server=$!
            (read -r _ <&3; kill -s QUIT $server) & watcher=$!
            wait $server; kill $watcher"#;
        let log = File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let mut command = as_server(Command::new("sh"));
        command.args(["-c", script, "sh"]).arg(PROGRAMS.join("postgres"));
        command.args(["-p", &self.port.to_string(), "-D"]).arg(self.data());
        let mut guardian = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let mut is_up = false;
        wait_until("the server is ready or has failed", || {
            let status = fs::read_to_string(self.data().join("postmaster.pid")).unwrap_or_default();
            is_up = status.lines().nth(7).is_some_and(|status| matches!(status.trim(), "ready" | "standby"));
            is_up || guardian.try_wait().unwrap().is_some()
        });
        *self.guardian.lock().unwrap() = is_up.then_some(guardian);
        is_up
    }

    fn end(&self, tell: impl FnOnce(u32)) {
        let mut guardian = self.guardian.lock().unwrap().take().expect("the server is running");
        let lock_file = self.data().join("postmaster.pid");
        tell(fs::read_to_string(&lock_file).unwrap().lines().next().unwrap().parse().unwrap());
        wait_until("the server has stopped", || guardian.try_wait().unwrap().is_some());
        // After a kill it would still say "ready".
        let _ = fs::remove_file(lock_file);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Ok(Some(guardian)) = self.guardian.get_mut() {
            // Waiting closes its standard input first.
            let _ = guardian.wait();
        }
    }
}
