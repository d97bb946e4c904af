use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use rowtide::queue::{self, NewTask, State, Work};
use rowtide::time::{parse_future, parse_span};
use rowtide::{Connection, Error, Result, Stop};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::cli::output::{count, say};

/// A line holds one task, whose arguments may be written as a string with escapes.
const MAX_LINE_BYTES: u64 = 32 << 20;
/// About how much of a file is held in memory.
const BATCH_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Add all the tasks in a file (- is standard input), or none: one JSON object a line, with these
    /// options as its keys. An option given here is each line's default
    #[arg(long, value_name = "FILE")]
    jsonl: Option<PathBuf>,
    /// Wait until it has finished, and print its result in place of its id
    #[arg(long, conflicts_with = "cron")]
    wait: bool,
}

#[derive(clap::Args, Deserialize, Default)]
#[serde(deny_unknown_fields, default)]
struct Options {
    /// The linked server whose workers run it
    #[arg(long, required_unless_present = "jsonl", value_name = "NAME")]
    server: Option<String>,
    /// By default, the one in the server's URL
    #[arg(long)]
    database: Option<String>,
    /// A procedure or function on the server
    #[arg(long, conflicts_with = "program", required_unless_present_any = ["program", "jsonl"])]
    procedure: Option<String>,
    /// A program that the workers' configuration names
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    /// An object of named arguments, or an array of them in order
    #[arg(long, value_name = "JSON")]
    #[serde(deserialize_with = "as_text")]
    args: Option<String>,
    /// Higher runs first [default: 0]
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    priority: Option<i16>,
    /// Not before this time, or after this long, such as 15m
    #[arg(long, value_name = "TIME")]
    #[serde(alias = "run-at")]
    run_at: Option<String>,
    /// Add a task at each of these times, such as '0 2 * * * Europe/Berlin' (by default UTC)
    #[arg(long)]
    cron: Option<String>,
    /// Replace the task with this key that has not started, if there is one
    #[arg(long)]
    #[serde(deserialize_with = "as_text")]
    key: Option<String>,
    /// Run tasks with this key one at a time, oldest first [default: --key]
    #[arg(long, value_name = "KEY")]
    #[serde(alias = "order-key", deserialize_with = "as_text")]
    order_key: Option<String>,
    /// [default: 5]
    #[arg(long, value_name = "N")]
    #[serde(alias = "max-attempts")]
    max_attempts: Option<u16>,
    /// For each attempt, such as 30 or 5m [default: 1h]
    #[arg(long, value_name = "SECONDS")]
    #[serde(deserialize_with = "as_text")]
    timeout: Option<String>,
    /// The pause after the first failure, which then doubles [default: 2s]
    #[arg(long, value_name = "SECONDS")]
    #[serde(alias = "retry-delay", deserialize_with = "as_text")]
    retry_delay: Option<String>,
}

/// A string's content, or any other JSON as it is written.
fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let json = Option::<&RawValue>::deserialize(deserializer)?.map(RawValue::get);
    Ok(json.map(|json| serde_json::from_str(json).unwrap_or_else(|_| json.into())))
}

impl Options {
    fn to_task(&self, defaults: &Options, now: &ZonedDateTime) -> Result<NewTask> {
        let text =
            |field: fn(&Options) -> &Option<String>| field(self).clone().or_else(|| field(defaults).clone());
        let duration =
            |text: Option<String>, default: Duration| text.map_or(Ok(default), |text| parse_span(&text));
        let named = if self.procedure.is_some() || self.program.is_some() { self } else { defaults };
        let work = Work::either(named.procedure.as_deref(), named.program.as_deref())?;
        let task = NewTask::new(
            text(|it| &it.server).ok_or_else(|| Error::invalid("the task names no server"))?,
            work,
        );
        Ok(NewTask {
            database: text(|it| &it.database),
            args: text(|it| &it.args).unwrap_or(task.args),
            priority: self.priority.or(defaults.priority).unwrap_or(task.priority),
            run_at: text(|it| &it.run_at).map(|time| parse_future(&time, now)).transpose()?,
            cron: text(|it| &it.cron),
            key: text(|it| &it.key),
            order_key: text(|it| &it.order_key),
            max_attempts: self.max_attempts.or(defaults.max_attempts).unwrap_or(task.max_attempts),
            timeout: duration(text(|it| &it.timeout), task.timeout)?,
            retry_delay: duration(text(|it| &it.retry_delay), task.retry_delay)?,
            ..task
        })
    }
}

pub fn run(db: &mut Connection, arguments: Arguments) -> Result<()> {
    let Arguments { options, jsonl, wait } = arguments;
    let now = db.now()?.to_zoned_datetime(TimeZone::system());
    if let Some(path) = jsonl {
        let input = open(&path)
            .map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))?;
        let ids = db.transaction(|db| add_lines(db, input, &options, &now))?;
        say!("Added {}.", count(ids.len() as i64, "task"))?;
        return ids.into_iter().filter(|_| wait).try_for_each(|id| finish(db, id));
    }
    let task = options.to_task(&Options::default(), &now)?;
    queue::checker().check(db, &task)?;
    let id = queue::enqueue(db, &task)?;
    if wait { finish(db, id) } else { say!("{id}") }
}

/// The text of a file or of standard input, as UTF-8 if it has a byte order mark.
fn open(path: &Path) -> io::Result<impl BufRead + use<>> {
    let file = if path == "-" {
        // A slow pipe must not keep the transaction open.
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut io::stdin(), &mut copy)?;
        copy.rewind().map(|()| copy)?
    } else {
        File::open(path)?
    };
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)))
}

fn add_lines(
    db: &mut Connection,
    mut input: impl BufRead,
    defaults: &Options,
    now: &ZonedDateTime,
) -> Result<Vec<i64>> {
    let (mut checker, mut ids, mut batch, mut bytes) = (queue::checker(), Vec::new(), Vec::new(), 0);
    for number in 1.. {
        let mut line = Vec::new();
        if input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let at_line = |error: Error| error.context(format!("line {number}"));
        for options in parse_line(&line).map_err(at_line)? {
            let task = options.to_task(defaults, now).map_err(at_line)?;
            checker.check(db, &task).map_err(at_line)?;
            bytes += size_of::<NewTask>() + task.args.len();
            batch.push(task);
        }
        if bytes > BATCH_BYTES {
            ids.extend(queue::enqueue_all(db, &std::mem::take(&mut batch))?);
            bytes = 0;
        }
    }
    ids.extend(queue::enqueue_all(db, &batch)?);
    Ok(ids)
}

/// No task if it is blank, and several if the file's lines end in a lone carriage return.
fn parse_line(line: &[u8]) -> Result<Vec<Options>> {
    if line.len() as u64 == MAX_LINE_BYTES {
        return Err(Error::invalid(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20)));
    }
    let text =
        str::from_utf8(line).map_err(|_| Error::invalid("it is not UTF-8").fix("save the file as UTF-8"))?;
    let parse = |object: &str| match object.starts_with('{') {
        true => serde_json::from_str(object)
            .map_err(|error| Error::invalid(error.to_string().replace(" line 1 ", " "))),
        false => Err(Error::invalid("it is no JSON object")),
    };
    // Files that were joined have a byte order mark each.
    let text = text.trim_start_matches('\u{feff}');
    let tasks: Result<_> =
        text.split('\r').map(str::trim).filter(|text| !text.is_empty()).map(parse).collect();
    tasks.map_err(|error| {
        error.fix("write each task as one object on one line, with this command's options as keys")
    })
}

fn finish(db: &mut Connection, id: i64) -> Result<()> {
    let task = queue::wait(db, id, &Stop::default())?;
    match task.state {
        State::Succeeded => task.result.iter().try_for_each(|result| say!("{}", result.text())),
        state => {
            let error = task.error.map(|error| format!(": {error}")).unwrap_or_default();
            Err(Error::failed(format!("task {id} is {}{error}", state.name())))
        }
    }
}
