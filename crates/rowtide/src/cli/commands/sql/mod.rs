mod printer;
mod prompt;
mod runner;
mod script;

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use rowtide::{Error, ErrorKind, Result};
use rowtide_model::tsql::Sink;

use self::printer::Printer;
use self::runner::Runner;
use self::script::Batch;
use crate::cli::Context;
use crate::cli::output::{RowFormat, say};

/// Run T-SQL from a file, an argument or a prompt
#[derive(clap::Args)]
pub struct Arguments {
    /// A script, or - for standard input; repeat it to run several in one session
    #[arg(short, long, conflicts_with = "query")]
    file: Vec<PathBuf>,
    /// The T-SQL to run
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    query: Option<String>,
    /// The database to start in, as with USE
    #[arg(short, long, value_name = "NAME")]
    database: Option<String>,
    #[arg(long, default_value = "table")]
    format: RowFormat,
    /// Run no further batch after one with an error
    #[arg(short = 'b', long)]
    stop_on_error: bool,
    /// List what rowtide does not support, and run nothing
    #[arg(long)]
    check: bool,
    /// The encoding of a script with no byte order mark, such as windows-1252 or gbk
    #[arg(long, value_name = "NAME", default_value = "utf-8", value_parser = encoding)]
    encoding: &'static Encoding,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("no encoding has this name")
}

/// A script's name, if it is one of several, and its batches.
type Script = (Option<String>, Vec<Batch>);

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let printer = Printer::new(arguments.format);
    let database = arguments.database.as_deref();
    if arguments.file.is_empty() && arguments.query.is_none() && !arguments.check && io::stdin().is_terminal()
    {
        return Runner::with(&context.tsql_server()?, database, printer, prompt::run);
    }
    let scripts = arguments.scripts()?;
    if arguments.check {
        return check(scripts, printer);
    }
    let ran = Runner::with(&context.tsql_server()?, database, printer, |runner| {
        arguments.run_all(runner, &scripts)
    });
    // Unlike a listing, a script that is cut short has left work undone.
    ran.map_err(|error| match error.kind() {
        ErrorKind::OutputClosed => Error::failed("the output was closed, so the script was stopped"),
        _ => error,
    })
}

impl Arguments {
    /// Reads everything first, so that a missing file leaves nothing half done.
    fn scripts(&self) -> Result<Vec<Script>> {
        let load = |path: &Path| {
            let batches = self.read(path).and_then(|text| script::split(&text));
            let name = path.display().to_string();
            Ok((
                Some(name.clone()).filter(|_| self.file.len() > 1),
                batches.map_err(|error| error.context(name))?,
            ))
        };
        match &self.query {
            Some(text) => Ok(vec![(None, script::split(text)?)]),
            None if self.file.is_empty() => Ok(vec![load(Path::new("-"))?]),
            None => self.file.iter().map(|path| load(path)).collect(),
        }
    }

    fn read(&self, path: &Path) -> Result<String> {
        let mut bytes = Vec::new();
        match path.to_str() {
            Some("-") => io::stdin().read_to_end(&mut bytes)?,
            _ => std::fs::File::open(path)?.read_to_end(&mut bytes)?,
        };
        let (text, encoding, is_damaged) = self.encoding.decode(&bytes);
        if is_damaged || text.chars().take(2).any(|character| character == '\0') {
            return Err(Error::invalid(format!("the script is not {}", encoding.name()))
                .fix("save it as UTF-8, or name its encoding, as in --encoding windows-1252"));
        }
        // Windows' `copy a.sql + b.sql` ends its result with Ctrl-Z.
        let text = text.trim_end_matches('\u{1a}');
        Ok(if text.contains('\n') { text.into() } else { text.replace('\r', "\n") })
    }

    fn run_all(&self, runner: &mut Runner, scripts: &[Script]) -> Result<()> {
        for (name, batches) in scripts {
            runner.printer.script = name.clone();
            for batch in batches.iter().flat_map(|batch| std::iter::repeat_n(batch, batch.times as usize)) {
                if !runner.run(batch)? {
                    return Err(Error::failed("the script was cancelled"));
                }
                if self.stop_on_error {
                    runner.printer.require_no_errors()?;
                }
            }
        }
        runner.require_no_transaction().and_then(|()| runner.printer.require_no_errors())
    }
}

fn check(scripts: Vec<Script>, mut printer: Printer) -> Result<()> {
    let list = move || {
        for (name, batches) in scripts {
            printer.script = name;
            for batch in batches {
                printer.lines_before = batch.lines_before;
                rowtide_tsql::check(&batch.text).iter().try_for_each(|problem| printer.message(problem))?;
            }
        }
        printer.require_no_errors()?;
        say!("Found nothing that rowtide does not support.")
    };
    let thread = std::thread::Builder::new().stack_size(rowtide_tsql::STACK_SIZE).spawn(list)?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
