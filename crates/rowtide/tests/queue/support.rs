use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rowtide::Stop;
use rowtide::queue::{self, Attempt, Failure, NewTask, State, Task, Work, Worker};
use rowtide_testkit::{Background, Database, run, wait_until};

/// With this lease a worker polls every half hour, so only a wake-up gets a task run within a test.
pub const NO_POLL: Duration = Duration::from_secs(3600);

/// A table, and a PostgreSQL procedure whose effect is a row in it.
pub const EFFECTS: &str = "CREATE TABLE effects (n bigint);
    CREATE PROCEDURE note(n bigint) LANGUAGE sql AS 'INSERT INTO effects VALUES (n)'";

/// What the tests do with a database that holds a queue. Its linked server is named `here`.
pub trait Queue {
    /// Makes the database its own linked server.
    fn link(&self) -> &Self;
    /// `rowtide task add`, with these options.
    fn add(&self, options: &[&str]) -> i64;
    fn enqueue(&self, task: NewTask) -> i64;
    fn task(&self, id: i64) -> Task;
    fn await_state(&self, id: i64, state: State) -> Task;
    fn count(&self, state: State) -> i64;
    /// `rowtide worker --drain`, with these options.
    fn drain(&self, options: &[&str]);
    fn spawn_worker(&self, options: &[&str]) -> Background;
    fn worker(&self) -> Worker;
    /// Writes a shell script, and returns the `NAME=PATH` that `--program` takes.
    fn script(&self, name: &str, body: &str) -> String;
    /// A file in the folder where programs run, or nothing if it is missing.
    fn file(&self, name: &str) -> String;
    fn touch(&self, name: &str);
}

impl Queue for Database {
    fn link(&self) -> &Self {
        self.rowtide(&["server", "add", "here", self.url()]).ok();
        self
    }

    #[track_caller]
    fn add(&self, options: &[&str]) -> i64 {
        self.rowtide(&[&["task", "add", "--server", "here"], options].concat()).ok().parse().unwrap()
    }

    fn enqueue(&self, task: NewTask) -> i64 {
        queue::enqueue(&mut connect(self), &task).unwrap()
    }

    fn task(&self, id: i64) -> Task {
        queue::get(&mut connect(self), id).unwrap()
    }

    #[track_caller]
    fn await_state(&self, id: i64, state: State) -> Task {
        let mut db = connect(self);
        wait_until(&format!("task {id} is {}", state.name()), || {
            let task = queue::get(&mut db, id).unwrap();
            assert!(task.state == state || !task.state.is_finished(), "{task:?}");
            task.state == state
        });
        self.task(id)
    }

    fn count(&self, state: State) -> i64 {
        let count = "SELECT count(*) FROM rowtide.tasks WHERE state = $1";
        connect(self).query_one(count, &[state.name().into()]).unwrap()
    }

    #[track_caller]
    fn drain(&self, options: &[&str]) {
        self.spawn_worker(&[&["--drain"], options].concat()).wait().ok();
    }

    fn spawn_worker(&self, options: &[&str]) -> Background {
        self.spawn(&[&["worker", "--server", "here"], options].concat())
    }

    fn worker(&self) -> Worker {
        queue::worker(self.url().parse().unwrap(), "here")
    }

    fn script(&self, name: &str, body: &str) -> String {
        let path = self.folder().join(format!("{name}.sh"));
        // A file cannot be run while another test's half-started child has it open for writing.
        let mut write = Command::new("sh");
        write.args(["-c", r#"cat > "$0" && chmod +x "$0""#]).arg(&path);
        run(&mut write, &format!("#!/bin/sh\n{body}\n")).ok();
        format!("{name}={}", path.display())
    }

    fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder().join(name)).unwrap_or_default().trim_end().into()
    }

    fn touch(&self, name: &str) {
        std::fs::write(self.folder().join(name), "").unwrap();
    }
}

fn connect(db: &Database) -> rowtide::Connection {
    queue::home(db.url().parse().unwrap()).connect().unwrap()
}

/// A task for a program or handler on `here`, which is retried with no pause.
pub fn task(program: &str, args: &str) -> NewTask {
    let task = NewTask::new("here", Work::Program(program.into()));
    NewTask { args: args.into(), retry_delay: Duration::ZERO, ..task }
}

pub fn result(task: &Task) -> &str {
    task.result.as_ref().map_or("", |result| result.text())
}

#[track_caller]
pub fn assert_error(task: &Task, phrases: &[&str]) {
    let error = task.error.as_deref().unwrap_or_default();
    assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{phrases:?} are not all in {task:?}");
}

pub fn drain(mut worker: Worker) {
    worker.drains = true;
    worker.run(&Stop::default()).unwrap();
}

/// A worker in this process. Dropping it stops it.
pub struct Running(Stop, Option<JoinHandle<rowtide::Result<()>>>);

pub fn start(mut worker: Worker) -> Running {
    worker.grace = Duration::ZERO;
    let stop = Stop::default();
    Running(stop.clone(), Some(std::thread::spawn(move || worker.run(&stop))))
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.request();
        let outcome = self.1.take().unwrap().join();
        assert!(std::thread::panicking() || matches!(outcome, Ok(Ok(()))), "{outcome:?}");
    }
}

/// The numbers that tasks with the arguments `[n]` have brought, in the order in which they started.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<i64>>>);

impl Seen {
    pub fn note(&self, attempt: &Attempt) -> Result<i64, Failure> {
        let [number] = attempt.args()?;
        self.0.lock().unwrap().push(number);
        Ok(number)
    }

    pub fn handler(&self) -> impl Fn(&Attempt) -> Result<i64, Failure> + use<> {
        let seen = self.clone();
        move |attempt| seen.note(attempt)
    }

    pub fn all(&self) -> Vec<i64> {
        self.0.lock().unwrap().clone()
    }
}

/// A handler that ends only when it is told to.
pub fn hang(attempt: &Attempt) -> Result<(), Failure> {
    attempt.stop().sleep(NO_POLL);
    Err(Failure::new("stopped"))
}
