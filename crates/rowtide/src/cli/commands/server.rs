use std::path::PathBuf;

use rowtide::servers::{self, LinkedServer, Password};
use rowtide::{Connection, Error, ErrorKind, Remote, Result};

use crate::cli::Context;
use crate::cli::output::{ReportFormat, print_json, printable, say, table};

/// Add, list or remove linked servers, which tasks run on and queries read from
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a server, or repoint it; running workers follow at once
    Add(Add),
    /// Print the servers, with no password
    List {
        #[arg(long, default_value = "text")]
        format: ReportFormat,
    },
    /// Remove a server
    Remove {
        /// The server's name
        name: String,
    },
}

#[derive(clap::Args)]
struct Add {
    /// The server's name
    name: String,
    /// postgres://…, sqlserver://…, a SQLite file or a folder. A password in it is stored encrypted
    url: String,
    /// The environment variable that holds the password, wherever rowtide connects from
    #[arg(long, value_name = "NAME", conflicts_with = "password_file")]
    password_env: Option<String>,
    /// The file that holds the password, wherever rowtide connects from
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The most tasks that run on it at once, over all workers; 0 lifts the limit
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    max_tasks: Option<u32>,
}

#[derive(serde::Serialize)]
struct Listed {
    #[serde(flatten)]
    server: LinkedServer,
    /// Where the password is kept.
    password: Option<String>,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let mut db = context.queue()?.connect()?;
    match arguments.action {
        Action::Add(arguments) => add(&mut db, arguments),
        Action::List { format } => list(&mut db, format),
        Action::Remove { name } => {
            servers::remove(&mut db, &name)?;
            say!("Removed {}.", printable(name))
        }
    }
}

fn add(db: &mut Connection, arguments: Add) -> Result<()> {
    let Add { name, url, password_env, password_file, max_tasks } = arguments;
    if let Some(path) = Remote::parse(&url)?.path().filter(|path| !path.exists()) {
        return Err(Error::invalid(format!("{} does not exist", path.display()))
            .fix("give a postgres:// or sqlserver:// URL, or an existing SQLite file or folder"));
    }
    let password = password_env.map(Password::Variable).or(password_file.map(Password::File));
    let (existed, server) = db.transaction(|db| {
        let existed = servers::find(db, &name)?.is_some();
        let server = servers::add(db, &name, &url, password)?;
        rowtide::queue::install(db)?;
        if let Some(limit) = max_tasks {
            servers::set_max_tasks(db, &name, Some(limit).filter(|limit| *limit > 0))?;
        }
        Ok((existed, server))
    })?;
    say!("{} {}: {}", if existed { "Repointed" } else { "Added" }, server.name, printable(&server.url))
}

fn list(db: &mut Connection, format: ReportFormat) -> Result<()> {
    let mut listed = Vec::new();
    for server in servers::list(db)? {
        let password = match servers::logins(db, &server) {
            Err(error) if error.kind() == ErrorKind::Denied => None,
            logins => {
                logins?.into_iter().find(|login| login.local_login.is_none()).and_then(|login| login.password)
            }
        };
        listed.push(Listed { server, password });
    }
    let row = |Listed { server, password }: Listed| {
        let limit = server.max_tasks.map_or(String::new(), |limit| limit.to_string());
        let note = if server.is_inherited { "inherited: add it again to use it" } else { "" };
        vec![server.name, server.url, password.unwrap_or_default(), limit, note.into()]
    };
    match format {
        ReportFormat::Json => print_json(&listed),
        ReportFormat::Text if listed.is_empty() => say!("There is no linked server."),
        ReportFormat::Text => {
            say!("{}", table(&["NAME", "URL", "PASSWORD", "MAX TASKS", ""], listed.into_iter().map(row)))
        }
    }
}
