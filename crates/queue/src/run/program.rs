//! Programs as tasks.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rowtide_db::Error;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::value::RawValue;

use super::{Attempt, Failure, MAX_RESULT_BYTES, Outcome, bounded};

/// How long a program has to end by itself after SIGTERM.
const TIME_TO_END: Duration = Duration::from_secs(2);
/// How much of the end of its standard error is kept.
const ERROR_BYTES: usize = 4 << 10;
/// What lets rowtide in is none of a program's business.
const SECRETS: [&str; 5] =
    ["ROWTIDE_DB", "ROWTIDE_KEY", "ROWTIDE_KEY_FILE", "ROWTIDE_SA_PASSWORD", "PGPASSWORD"];

/// A command line that the worker's own configuration fixes. No shell reads it, and no task adds to it:
/// the task's arguments arrive as JSON on standard input.
#[derive(Clone, Debug)]
pub struct Program {
    pub path: PathBuf,
    pub arguments: Vec<String>,
}

impl Program {
    /// From a path and its arguments. A bare name is looked up in `PATH`.
    pub fn find(words: &[String]) -> Result<Program, Error> {
        let (first, arguments) = words.split_first().ok_or_else(|| Error::invalid("it has no path"))?;
        let folders = match first.contains('/') {
            true => vec![PathBuf::new()],
            false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
        };
        let found = folders.iter().map(|folder| folder.join(first)).find(|path| path.is_file());
        let path = found.ok_or_else(|| {
            Error::invalid(format!("there is no file '{first}'"))
                .fix(r#"no shell reads it: in rowtide.toml, give arguments as NAME = ["PATH", "ARGUMENT"]"#)
        })?;
        Ok(Program { path, arguments: arguments.into() })
    }

    /// Exit status 0 is success, and standard output the result.
    pub(crate) fn run(&self, attempt: &Attempt) -> Outcome {
        let name = self.path.display();
        let mut watcher = Watcher::start()
            .map_err(|error| Failure::new(format!("cannot start /bin/sh, to watch {name}: {error}")))?;
        let mut child = self
            .command(attempt)
            .spawn()
            .map_err(|error| Failure::new(format!("cannot start {name}: {error}")))?;
        let group = Pid::from_child(&child);
        watcher.watch(group);
        let (input, output, errors) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let asked_to_end = std::sync::OnceLock::new();
        let interrupter = Arc::new(move || {
            let is_overdue = asked_to_end.get_or_init(std::time::Instant::now).elapsed() > TIME_TO_END;
            _ = kill_process_group(group, if is_overdue { Signal::KILL } else { Signal::TERM });
        });
        let (status, output, errors) = std::thread::scope(|scope| {
            // It need not read its input.
            scope.spawn(|| input.map(|mut input| writeln!(input, "{}", attempt.raw_args())));
            let output = scope.spawn(|| output.map(|output| tail(output, MAX_RESULT_BYTES + 1)));
            let errors = scope.spawn(|| errors.map(|errors| tail(errors, ERROR_BYTES)));
            let status = attempt.interruptibly(interrupter, || child.wait());
            // What it left running would keep the pipes open.
            _ = kill_process_group(group, Signal::KILL);
            let text = |read: std::thread::Result<Option<String>>| read.ok().flatten().unwrap_or_default();
            (status, text(output.join()), text(errors.join()))
        });
        match status? {
            status if status.success() => Ok(as_json(output)),
            status => Err(Failure::new(
                format!("{name} ended with {status}: {}", errors.trim()).trim_end_matches([':', ' ']),
            )),
        }
    }

    fn command(&self, attempt: &Attempt) -> Command {
        let mut command = Command::new(&self.path);
        command
            .args(&self.arguments)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        SECRETS.iter().for_each(|name| _ = command.env_remove(name));
        command
            .env("ROWTIDE_TASK_ID", attempt.task_id().to_string())
            .env("ROWTIDE_TASK_ATTEMPT", attempt.number().to_string())
            .env("ROWTIDE_TASK_SERVER", &attempt.origin.server.name)
            .env("ROWTIDE_TASK_DATABASE", attempt.database().unwrap_or_default());
        command
    }
}

/// A shell that kills a program's process group if this process ends first, however it does: the
/// shell's input closes then. Else the program could overlap its own next attempt.
struct Watcher(Child);

impl Watcher {
    fn start() -> io::Result<Watcher> {
        let script = r#"read -r group || exit; read -r _; kill -s KILL -- "-$group""#;
        let mut shell = Command::new("/bin/sh");
        // In a group of its own, no signal for the worker's group reaches it.
        shell.args(["-c", script]).env_clear().process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Watcher)
    }

    fn watch(&mut self, group: Pid) {
        // If someone has killed the shell, the program runs unwatched.
        _ = self
            .0
            .stdin
            .as_mut()
            .map(|input| input.write_all(format!("{}\n", group.as_raw_nonzero()).as_bytes()));
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Reads to the end, and keeps the last `limit` bytes.
fn tail(mut pipe: impl Read, limit: usize) -> String {
    let mut kept = Vec::new();
    while io::copy(&mut pipe.by_ref().take(limit as u64), &mut kept).is_ok_and(|read| read > 0) {
        kept.drain(..kept.len().saturating_sub(limit));
    }
    String::from_utf8_lossy(&kept).into()
}

/// Output that is JSON stays so, and any other becomes a string.
fn as_json(output: String) -> Option<String> {
    match output.trim() {
        _ if output.len() > MAX_RESULT_BYTES => bounded(output),
        "" => None,
        json if serde_json::from_str::<&RawValue>(json).is_ok() => bounded(json.into()),
        text => bounded(serde_json::Value::from(text).to_string()),
    }
}
