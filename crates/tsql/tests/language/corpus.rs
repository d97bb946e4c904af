//! The files in `corpus/`, which must give the same results on both engines.
//!
//! Each file has a database of its own. In a `.sql` file, blank lines separate batches, and `----`
//! separates a batch from the lines of its [`Transcript`]. A `types:` line may be left out, and an
//! error may be given by its number and any part of its text.
//!
//! A `.values` file has a line `expression => type: value` or `expression => error N` for each case.
//! It runs once as written, and once with each operand in braces read from a column, which is what
//! makes the engine compute it.

use std::path::{Path, PathBuf};

use rowtide_testkit::{Database, on_both_engines};

use crate::harness::{Client, Transcript, server, with_stack};

on_both_engines!(every_file_gives_its_results);

/// Each file's name, as that of a database, and its cases.
fn files() -> Vec<(String, Vec<Case>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/language/corpus");
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let file = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap().replace('.', "_");
        let text = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
        let cases = if name.ends_with("_values") { expressions(&text) } else { batches(&text) };
        (name, cases)
    };
    paths.iter().map(file).collect()
}

/// The batches of the files whose names start so.
pub fn all_batches(prefix: &str) -> Vec<String> {
    let chosen = files().into_iter().filter(|(name, _)| name.starts_with(prefix));
    chosen.flat_map(|(_, cases)| cases).map(|case| case.batch).collect()
}

fn every_file_gives_its_results(database: &Database) {
    let (server, mut failures) = (server(database), Vec::new());
    for (name, cases) in files() {
        with_stack(|| {
            let mut client = Client::new(&server, None);
            client.sql(&format!("CREATE DATABASE {name}"));
            client.sql(&format!("USE {name}"));
            let failed = cases.iter().filter_map(|case| case.failure(&client.run(&case.batch)));
            failures.extend(failed.map(|failure| format!("{name}: {failure}")));
        });
    }
    assert!(failures.is_empty(), "{} failed:\n\n{}", failures.len(), failures.join("\n\n"));
}

struct Case {
    batch: String,
    expected: Vec<String>,
}

impl Case {
    fn failure(&self, transcript: &Transcript) -> Option<String> {
        let has_types = self.expected.iter().any(|line| line.starts_with("types: "));
        let lines = transcript.lines.iter().filter(|line| has_types || !line.starts_with("types: "));
        let lines: Vec<_> = lines.map(String::as_str).collect();
        let is_right = lines.len() == self.expected.len()
            && lines.iter().zip(&self.expected).all(|(line, expected)| is_as_expected(line, expected));
        let (expected, lines) = (self.expected.join("\n"), lines.join("\n"));
        (!is_right).then(|| format!("{}\n-- expected\n{expected}\n-- got\n{lines}", self.batch))
    }
}

fn is_as_expected(line: &str, expected: &str) -> bool {
    if !expected.starts_with("error ") {
        return line == expected;
    }
    let (number, part) = expected.split_once(": ").unwrap_or((expected, ""));
    line.starts_with(&format!("{number}: ")) && line.contains(part)
}

fn batches(text: &str) -> Vec<Case> {
    let case = |block: &str| {
        let (batch, expected) = block.split_once("\n----\n").unwrap_or((block, ""));
        Case { batch: batch.into(), expected: expected.lines().map(Into::into).collect() }
    };
    text.split("\n\n").map(case).collect()
}

fn expressions(text: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("--")) {
        let (expression, result) = line.rsplit_once(" => ").unwrap_or_else(|| panic!("{line}"));
        let expected = match result.split_once(": ").filter(|_| !result.starts_with("error ")) {
            Some((sql_type, value)) => vec![format!("types: {sql_type}"), value.into()],
            None => vec![result.into()],
        };
        let constant = format!("SELECT {}", expression.replace(['{', '}'], ""));
        let batches = [constant].into_iter().chain(from_columns(expression));
        cases.extend(batches.map(|batch| Case { batch, expected: expected.clone() }));
    }
    cases
}

/// A query that reads each operand in braces from a column, if there are any.
fn from_columns(expression: &str) -> Option<String> {
    let (mut computed, mut operands) = (String::new(), Vec::new());
    for (index, part) in expression.split(['{', '}']).enumerate() {
        if index % 2 == 0 {
            computed += part;
        } else {
            computed += &format!("c{index}");
            operands.push(format!("{part} AS c{index}"));
        }
    }
    (!operands.is_empty()).then(|| format!("SELECT {computed} FROM (SELECT {}) AS v", operands.join(", ")))
}
