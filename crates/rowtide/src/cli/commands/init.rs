use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use rowtide::config::{DEFAULT_PATH, TEMPLATE};
use rowtide::{Error, Location, Result};

use crate::cli::output::say;
use crate::cli::{Context, DEFAULT_FOLDER};

/// Write a configuration file with every key explained
#[derive(clap::Args)]
pub struct Arguments {
    /// The file to make, or - to print it
    #[arg(default_value = DEFAULT_PATH, value_name = "FILE")]
    path: PathBuf,
}

pub fn run(Arguments { path }: Arguments, context: &Context) -> Result<()> {
    let given = context.db.as_deref().unwrap_or_default();
    let db = match context.db.as_ref().map(|_| context.location()).transpose()? {
        None => DEFAULT_FOLDER.into(),
        Some(Location::Sqlite(file)) => std::path::absolute(file)?.display().to_string(),
        Some(_) => rowtide_db::without_password(given),
    };
    let text = TEMPLATE.replace("{db}", &serde_json::Value::from(db).to_string());
    if path.as_os_str() == "-" {
        return say!("{}", text.trim_end());
    }
    let name = path.display();
    let mut file = File::create_new(&path).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Error::invalid(format!("{name} exists")).fix("edit it, or name another file")
        }
        _ => Error::invalid(format!("cannot write {name}: {error}")),
    })?;
    file.write_all(text.as_bytes())?;
    say!("Wrote {name}, with no password. Edit it, and try it with `rowtide serve --config {name} --check`.")
}
