//! The text of a configuration file, and errors that point into it. They never quote a line, which
//! may hold a password.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::de::DeTable;

use crate::{Error, Result};

const MOST_BYTES: u64 = 4 << 20;

pub(super) struct File {
    path: PathBuf,
    text: String,
}

/// A small text file, as any editor saves it.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    std::fs::File::open(path)
        .and_then(|file| std::io::copy(&mut std::io::Read::take(file, MOST_BYTES + 1), &mut bytes))
        .map_err(|error| Error::invalid(format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(Error::invalid(format!("{name} is larger than 4 MB")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into()),
        _ => Err(Error::invalid(format!("{name} is not UTF-8")).fix("save it as UTF-8")),
    }
}

impl File {
    pub fn read(path: &Path) -> Result<File> {
        Ok(File { path: path.into(), text: read_text(path)? })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            self.lookalike(offset).unwrap_or_else(|| explain(error.message())).context(self.place(offset))
        })
    }

    /// The error for a line that is no TOML, if it has what word processors and web pages put for a
    /// space or a quote.
    fn lookalike(&self, offset: usize) -> Option<Error> {
        DeTable::parse(&self.text).err()?;
        let start = self.text[..offset].rfind('\n').map_or(0, |end| end + 1);
        let what = self.text[start..].lines().next()?.chars().find_map(|character| match character {
            '“' | '”' | '„' | '‘' | '’' => Some("a curly quote"),
            '\u{a0}' | '\u{202f}' | '\u{3000}' => Some("a no-break or wide space"),
            '\u{200b}' | '\u{feff}' => Some("an invisible character"),
            _ => None,
        })?;
        Some(Error::invalid(format!("it is not valid TOML, and has {what}")).fix("type the line again"))
    }

    /// Does `work`, which concerns the value under these keys.
    pub fn at<T>(&self, keys: &[&str], work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| self.blame(keys, error))
    }

    /// Names the line of the innermost of these keys that the file has.
    pub fn blame(&self, keys: &[&str], error: Error) -> Error {
        let (document, _) = DeTable::parse_recoverable(&self.text);
        let (mut table, mut offset) = (Some(document.get_ref()), 0);
        for key in keys {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(*key)) else { break };
            (table, offset) = (value.get_ref().as_table(), key.span().start);
        }
        error.context(format!("{}: {}", self.place(offset), keys.join(".")))
    }

    fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.path.display(), 1 + self.text[..offset].matches('\n').count())
    }
}

/// Serde says "unknown field `x`, expected one of `a`, `b`", and quotes a string of the wrong type.
fn explain(message: &str) -> Error {
    let mut names = message.split('`').skip(1).step_by(2);
    if let Some(unknown) = names.next().filter(|_| message.starts_with("unknown ")) {
        let known: Vec<_> = names.collect();
        let likeness = |name: &&str| strsim::jaro_winkler(&unknown.to_lowercase(), name);
        let likely = known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let noun = if message.starts_with("unknown field") { "key" } else { "value" };
        return Error::invalid(format!("unknown {noun} `{unknown}`")).fix(
            match likely.filter(|name| likeness(name) > 0.8) {
                Some(likely) => format!("did you mean `{likely}`?"),
                None => format!("choose from: {}", known.join(", ")),
            },
        );
    }
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if message.starts_with("invalid type") => Error::invalid(format!(
            "the value is not {}",
            expected.replace("a sequence", "a list in [brackets]")
        )),
        _ if message.contains("://") => Error::invalid("the value does not fit"),
        _ if message.contains("escape") || message.contains("unicode value") => {
            Error::invalid(message).fix("put text that has backslashes in 'single quotes'")
        }
        _ => Error::invalid(message),
    }
}
