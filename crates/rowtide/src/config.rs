//! `rowtide.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::sync::Request;
use crate::{Error, Result};

/// The file that is read if none is named.
pub const DEFAULT_PATH: &str = "rowtide.toml";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// What `--db` takes. That option and `ROWTIDE_DB` come first.
    pub db: Option<String>,
    /// Each `[sync.NAME]`.
    pub sync: BTreeMap<String, Request>,
    /// The `[programs]` that tasks may run, by name.
    pub programs: BTreeMap<String, CommandLine>,
}

/// A path, or a path and its arguments.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a program is a path, or an array of a path and its arguments")]
pub enum CommandLine {
    Path(String),
    Words(Vec<String>),
}

impl CommandLine {
    pub fn words(&self) -> &[String] {
        match self {
            CommandLine::Path(path) => std::slice::from_ref(path),
            CommandLine::Words(words) => words,
        }
    }

    /// A bare name stays so, for `PATH`.
    fn start_at(&mut self, folder: &Path) {
        let path = match self {
            CommandLine::Path(path) => Some(path),
            CommandLine::Words(words) => words.first_mut(),
        };
        if let Some(path) = path.filter(|path| path.contains('/')) {
            *path = folder.join(&path).display().to_string();
        }
    }
}

impl Config {
    /// In a URL, `${NAME}` is an environment variable. A relative path starts at the file's folder.
    pub fn read(path: &Path) -> Result<Config> {
        let bytes = std::fs::read(path)
            .map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(Error::invalid(format!("{} is not UTF-8", path.display())).fix("save it as UTF-8"));
        }
        // The parser's own rendering would quote the line, which may hold a password.
        let mut config: Config = toml::from_str(&text).map_err(|error| {
            let line = error.span().map_or(1, |span| 1 + text[..span.start].matches('\n').count());
            let message =
                if error.message().contains("://") { "the value does not fit" } else { error.message() };
            Error::invalid(format!("{}, line {line}: {message}", path.display()))
        })?;
        let mut addresses = vec![&mut config.db];
        for (name, request) in &mut config.sync {
            request.name = Some(name.clone());
            addresses.extend([&mut request.to, &mut request.state]);
        }
        for address in addresses.into_iter().flatten() {
            *address = resolve(address, path.parent().unwrap_or(path))?;
        }
        config.programs.values_mut().for_each(|program| program.start_at(path.parent().unwrap_or(path)));
        Ok(config)
    }
}

fn resolve(address: &str, folder: &Path) -> Result<String> {
    let (mut resolved, mut rest) = (String::new(), address.trim());
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?)))
    {
        let unset = |_| Error::invalid(format!("the environment variable {name} is not set"));
        resolved += &(before.to_owned() + &std::env::var(name).map_err(unset)?);
        rest = after;
    }
    resolved += rest;
    let is_path = resolved != "-" && !resolved.contains(':');
    Ok(if is_path { folder.join(resolved).display().to_string() } else { resolved })
}
