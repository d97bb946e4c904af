//! The interactive prompt.

use std::sync::atomic::Ordering;

use rowtide::{Error, Result};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::runner::Runner;
use super::script::{Batch, Splitter};
use crate::cli::output::{printable, say};

pub fn run(runner: &mut Runner) -> Result<()> {
    let failed = |error: ReadlineError| Error::failed(format!("cannot use the terminal: {error}"));
    let mut editor = DefaultEditor::new().map_err(failed)?;
    // The prompt works without a history file, as on the first run or with a read-only home.
    let history = std::env::home_dir().map(|home| home.join(".rowtide_history"));
    let _ = history.as_ref().map(|path| editor.load_history(path));
    say!("Type T-SQL, then GO on a line of its own to run it. Ctrl-C cancels, and Ctrl-D or EXIT leaves.")?;

    let mut splitter = Splitter::default();
    loop {
        let number = splitter.pending().lines().count() + 1;
        let typed = match editor.readline(&format!("{} {number}> ", printable(runner.session.database()))) {
            Ok(typed) if !["exit", "quit"].contains(&typed.trim().to_lowercase().as_str()) => typed,
            Ok(_) | Err(ReadlineError::Eof) => return runner.require_no_transaction(),
            Err(ReadlineError::Interrupted) => {
                splitter = Splitter::default();
                continue;
            }
            Err(error) => return Err(failed(error)),
        };
        // A paste, or a batch from the history, is several lines.
        for line in typed.split('\n') {
            match splitter.push(&format!("{line}\n")) {
                Ok(Some(batch)) => {
                    if !may_hold_password(&batch.text) {
                        editor.add_history_entry(batch.text.trim()).map_err(failed)?;
                        let _ = history.as_ref().map(|path| editor.append_history(path));
                    }
                    if !run_batch(runner, &Batch { lines_before: 0, ..batch })? {
                        say!("Cancelled.")?;
                        break;
                    }
                }
                Ok(None) => {}
                Err(error) => say!("{error}")?,
            }
        }
    }
}

/// `false` if it was cancelled.
fn run_batch(runner: &mut Runner, batch: &Batch) -> Result<bool> {
    runner.session.canceller().clear();
    for _ in 0..batch.times {
        if !runner.run(batch)? {
            runner.interrupted.flag().store(false, Ordering::Relaxed);
            return Ok(false);
        }
    }
    Ok(true)
}

fn may_hold_password(text: &str) -> bool {
    let text = text.to_lowercase();
    ["password", "pwd", "secret", "login", "://"].iter().any(|sign| text.contains(sign))
}
