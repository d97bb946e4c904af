mod add;

use rowtide::queue::{self, Filter, State, Task};
use rowtide::{Connection, Result};

use crate::cli::Context;
use crate::cli::output::{ReportFormat, count, local_time, print_json, printable, say, table};

/// Add, list, show, retry or cancel tasks
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a task or a schedule, and print its id
    Add(Box<add::Arguments>),
    /// Print tasks, newest first
    List {
        /// Only those of this server
        #[arg(long)]
        server: Option<String>,
        /// recurring, scheduled, blocked, ready, running, succeeded, dead or cancelled
        #[arg(long)]
        state: Option<String>,
        /// The most tasks to print; 0 prints all
        #[arg(long, default_value = "100")]
        limit: usize,
        #[arg(long, default_value = "table")]
        format: ListFormat,
    },
    /// Print one task, with its result or error
    Show {
        /// The task's id
        id: i64,
        #[arg(long, default_value = "text")]
        format: ReportFormat,
    },
    /// Run dead or cancelled tasks again, or scheduled ones now
    Retry {
        /// The tasks' ids
        #[arg(required_unless_present = "dead", conflicts_with = "dead")]
        ids: Vec<i64>,
        /// Every dead task
        #[arg(long, alias = "all")]
        dead: bool,
        /// Only those of this server
        #[arg(long, conflicts_with = "ids")]
        server: Option<String>,
    },
    /// Cancel tasks or schedules; a running task is interrupted
    Cancel {
        /// The tasks' ids
        #[arg(required = true)]
        ids: Vec<i64>,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ListFormat {
    #[value(alias = "text")]
    Table,
    /// One JSON object a line
    Jsonl,
    /// One JSON array
    Json,
}

/// How many tasks are read at a time.
const PAGE: usize = 500;

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let db = &mut context.queue()?.connect()?;
    match arguments.action {
        Action::Add(arguments) => add::run(db, *arguments),
        Action::List { server, state, limit, format } => {
            let filter =
                Filter { server, state: state.map(|state| state.parse()).transpose()?, before: None };
            list(db, filter, if limit == 0 { usize::MAX } else { limit }, format)
        }
        Action::Show { id, format: ReportFormat::Json } => print_json(&queue::get(db, id)?),
        Action::Show { id, .. } => show(&queue::get(db, id)?),
        Action::Retry { dead: true, server, .. } => {
            say!("Retrying {}.", count(queue::retry_dead(db, server.as_deref())? as i64, "task"))
        }
        Action::Retry { ids, .. } => {
            ids.into_iter().try_for_each(|id| queue::retry(db, id).and_then(|()| say!("Retrying task {id}.")))
        }
        Action::Cancel { ids } => ids.into_iter().try_for_each(|id| match queue::cancel(db, id)? {
            State::Running => say!("Task {id} is running; its worker will stop it."),
            _ => say!("Cancelled task {id}."),
        }),
    }
}

fn list(db: &mut Connection, mut filter: Filter, mut left: usize, format: ListFormat) -> Result<()> {
    let (mut rows, mut separator) = (Vec::new(), "[");
    while left > 0 {
        let wanted = left.min(PAGE);
        let page = queue::list(db, &filter, wanted as u32)?;
        (left, filter.before) =
            (if page.len() < wanted { 0 } else { left - wanted }, page.last().map(|task| task.id));
        for task in page {
            let json = || serde_json::to_string(&task).map_err(std::io::Error::from);
            match format {
                ListFormat::Table => rows.push(summary(&task)),
                ListFormat::Jsonl => say!("{}", json()?)?,
                ListFormat::Json => say!("{}{}", std::mem::replace(&mut separator, ","), json()?)?,
            }
        }
    }
    match format {
        ListFormat::Table if rows.is_empty() => say!("There is no such task."),
        ListFormat::Table => {
            say!("{}", table(&["ID", "STATE", "SERVER", "RUNS", "ATTEMPTS", "TIME", "ERROR"], rows))
        }
        ListFormat::Jsonl => Ok(()),
        ListFormat::Json => say!("{}", if separator == "[" { "[]" } else { "]" }),
    }
}

fn summary(task: &Task) -> Vec<String> {
    let error = task.error.as_deref().filter(|_| task.state != State::Succeeded).unwrap_or_default();
    vec![
        task.id.to_string(),
        task.state.name().into(),
        task.server.clone(),
        task.procedure.iter().chain(&task.program).cloned().collect(),
        format!("{}/{}", task.attempts, task.max_attempts),
        local_time(task.finished_at.unwrap_or(task.run_at)),
        error.chars().take_while(|letter| *letter != '\n').take(120).collect(),
    ]
}

fn show(task: &Task) -> Result<()> {
    let facts = [
        ("task", Some(task.id.to_string())),
        ("state", Some(task.state.name().into())),
        ("server", Some(task.server.clone())),
        ("database", task.database.clone()),
        ("procedure", task.procedure.clone()),
        ("program", task.program.clone()),
        ("args", Some(task.args.text().into())),
        ("priority", Some(task.priority.to_string())),
        ("key", task.key.clone()),
        ("order key", task.order_key.clone()),
        ("cron", task.cron.clone()),
        ("attempts", Some(format!("{} of {}", task.attempts, task.max_attempts))),
        ("enqueued", Some(local_time(task.enqueued_at))),
        ("due", Some(local_time(task.run_at))),
        ("started", task.started_at.map(local_time)),
        ("finished", task.finished_at.map(local_time)),
        ("result", task.result.as_ref().map(|result| result.text().into())),
        ("last error", task.error.clone()),
    ];
    let mut known = facts.into_iter().filter_map(|(name, value)| Some((name, value?)));
    known.try_for_each(|(name, value)| say!("{name}: {}", printable(value)))
}

/// The queue's part of `rowtide status`.
pub fn print_status(status: &queue::Status) -> Result<()> {
    for server in &status.servers {
        let tasks = server.tasks.iter().map(|(state, tasks)| format!("{tasks} {}", state.name()));
        let waiting = server.waiting_since.map(|time| format!("waiting since {}", local_time(time)));
        let facts: Vec<_> =
            [count(server.workers.len() as i64, "worker")].into_iter().chain(tasks).chain(waiting).collect();
        say!("queue {}: {}", printable(&server.name), facts.join(", "))?;
    }
    status.problems.iter().try_for_each(|problem| say!("problem: {}", printable(problem)))
}
