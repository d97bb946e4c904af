//! Running programs and judging what they printed.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::wait_until;

/// `ROWTIDE_TEST_BINARY`, or else the `rowtide` binary of the build that this program belongs to.
pub fn rowtide() -> Command {
    let program = std::env::current_exe().unwrap();
    let built = program.ancestors().skip(1).map(|folder| folder.join("rowtide")).find(|path| path.is_file());
    let binary = std::env::var_os("ROWTIDE_TEST_BINARY").map(PathBuf::from).or(built);
    let mut command = Command::new(binary.expect("the rowtide binary is built"));
    command.env_remove("ROWTIDE_DB").env("TZ", "UTC");
    command
}

/// A path under `target/tools`, where `scripts/test` installs what the tests drive.
pub fn tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools").join(name);
    assert!(path.exists(), "{} is missing: run scripts/test", path.display());
    path
}

/// Runs a program to its end, with `input` on its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Outcome {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // A program that stops reading early tells why in its own output.
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    Outcome {
        command: format!("{command:?} {}", input.chars().take(400).collect::<String>()),
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    command: String,
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts success, and returns the output without its last line end.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout.trim_end_matches('\n').to_owned()
    }

    /// Asserts success, and returns each line as JSON.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts an orderly failure whose message has all these phrases.
    #[track_caller]
    pub fn fails_with(&self, phrases: &[&str]) {
        let orderly = self.code.is_some_and(|code| code != 0) && !self.stderr.contains("panicked");
        assert!(orderly, "{} ended with {:?}\n{}{}", self.command, self.code, self.stdout, self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in: {}", self.stderr);
        }
    }
}

/// A running program, killed when dropped.
pub struct Background {
    child: Child,
    output: TempDir,
}

impl Background {
    pub fn start(command: &mut Command) -> Background {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Background { child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.printed("stdout")
    }

    pub fn stderr(&self) -> String {
        self.printed("stderr")
    }

    /// It may end in the middle of a character.
    fn printed(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(file)).unwrap()).into()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a signal by name. After `STOP` it returns only when the program does nothing more.
    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    /// The most memory that it has held so far.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.read_peak_memory().expect("the program is running")
    }

    /// Waits for it to end, and returns the most memory that it held.
    pub fn watch_memory(&self) -> u64 {
        let look = || self.read_peak_memory().inspect(|_| std::thread::sleep(Duration::from_millis(3)));
        std::iter::from_fn(look).last().unwrap_or_default()
    }

    fn read_peak_memory(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024)
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        wait_until("the program ends", || !self.is_running());
        let code = self.child.wait().unwrap().code();
        Outcome { command: "a background program".into(), code, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Asks it to finish, and waits.
    #[track_caller]
    pub fn terminate(self) -> Outcome {
        self.signal("TERM");
        self.wait()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the background program said:\n{}", self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Signals a process, unless it has ended.
pub(crate) fn signal(id: u32, name: &str) {
    let _ = run(Command::new("sh").args(["-c", &format!("kill -s {name} {id}")]), "");
    if name == "STOP" {
        // One thread takes the signal, and the others run on until that one gets the processor.
        wait_until("every thread has stopped", || is_frozen(id));
    }
}

fn is_frozen(id: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let mut statuses = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
    statuses.all(|status| status.contains("(stopped)") || status.contains("(zombie)"))
}
