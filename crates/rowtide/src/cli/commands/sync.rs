use std::collections::BTreeMap;
use std::path::PathBuf;

use rowtide::config::{self, Config};
use rowtide::sync::{FeedKind, Mask, Mode, Names, OnGap, OnReject, Outline, Request, Times, Until};
use rowtide::{Error, Result, syncs};

use super::manage_syncs;
use crate::cli::output::{printable, say};
use crate::cli::{Context, stop_on_signal};

/// Keep tables in another database exactly right, or print their changes
///
/// With no tables and no target, it runs the syncs of rowtide.toml, or the stored one of --name.
/// Options add to what a sync has stored; leaving one out changes nothing.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<manage_syncs::Action>,
    #[command(flatten)]
    options: Box<Options>,
    /// The sync's name [default: made from the target's]
    #[arg(long)]
    name: Option<String>,
    /// Deliver all that has been committed, then exit
    #[arg(long)]
    once: bool,
    /// Check and show what would be synced, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Copy the tables anew, and remove every row of theirs that the source lacks
    #[arg(long)]
    reload: bool,
    /// Reload a target that another source database has fed under this sync's name
    #[arg(long)]
    replace_source: bool,
    /// Take the syncs from this file
    #[arg(long, value_name = "FILE", conflicts_with = "Options")]
    config: Option<PathBuf>,
}

#[derive(clap::Args, Default, PartialEq)]
struct Options {
    /// Tables, or patterns such as 'sales.*'
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// The target: postgres://, sqlserver://, a SQLite file, - for JSON lines, delta+file://, delta+s3://,
    /// kafka://, queue:SERVER/PROCEDURE, meilisearch+http(s)://, or http(s):// for a webhook
    #[arg(long, value_name = "URL|FILE|-")]
    to: Option<String>,
    /// A table or pattern that the patterns leave out
    #[arg(long, value_name = "TABLE")]
    exclude: Vec<String>,
    /// mirror, soft-delete or history [default: mirror]
    #[arg(long)]
    mode: Option<Mode>,
    /// Turn on cdc or tracking for tables that lack it
    #[arg(long, value_name = "FEED")]
    enable: Option<FeedKind>,
    /// reload or stop, when a table's changes are no longer all known [default: reload]
    #[arg(long, value_name = "ACTION")]
    on_gap: Option<OnGap>,
    /// stop or dead-letter, when the target will not take a row [default: stop]
    #[arg(long, value_name = "ACTION")]
    on_reject: Option<OnReject>,
    /// The database that keeps the checkpoint of a target that cannot [default: the source], and a sync
    /// from SQL Server [default: the target]
    #[arg(long, global = true, value_name = "URL|FILE")]
    state: Option<String>,
    /// The target's schema [default: the source's]
    #[arg(long)]
    schema: Option<String>,
    /// keep, or lower for the target's names in lower case [default: keep]
    #[arg(long, value_name = "CASE")]
    names: Option<Names>,
    /// From SQL Server, a seventh digit of a second and an offset: exact, cut or text [default: exact]
    #[arg(long, value_name = "FORM")]
    times: Option<Times>,
    /// Sync only these columns
    #[arg(long, value_name = "[TABLE.]COLUMN", value_delimiter = ',')]
    columns: Vec<String>,
    /// Leave these columns out
    #[arg(long, value_name = "[TABLE.]COLUMN", value_delimiter = ',')]
    exclude_columns: Vec<String>,
    /// Let in columns that have stayed out
    #[arg(long, value_name = "[TABLE.]COLUMN", value_delimiter = ',')]
    add_columns: Vec<String>,
    /// Hide a column: hash (keyed by ROWTIDE_MASK_KEY), null, or none to undo that
    #[arg(long, value_name = "[TABLE.]COLUMN=MASK", value_delimiter = ',')]
    mask: Vec<String>,
    /// Sync only the rows that meet an SQL condition
    #[arg(long = "where", value_name = "[TABLE:]CONDITION")]
    filter: Vec<String>,
    /// Give a table another name in the target
    #[arg(long, value_name = "TABLE=NAME")]
    rename: Vec<String>,
    /// Give a column another name in the target
    #[arg(long, value_name = "[TABLE.]COLUMN=NAME")]
    rename_column: Vec<String>,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    if let Some(action) = arguments.action {
        return manage_syncs::run(action, context, arguments.options.state.as_deref());
    }
    let Arguments { options, name, reload, replace_source, .. } = arguments;
    let path = arguments.config.or_else(|| config::default_file().filter(|_| *options == Options::default()));
    let config = path.as_deref().map(Config::read).transpose()?.unwrap_or_default().main;
    let is_chosen = |request: &Request| name.is_none() || request.name == name;
    let mut requests: Vec<_> = config.sync.into_values().filter(is_chosen).collect();
    if requests.is_empty() {
        requests.push(Request { name, ..(*options).try_into()? });
    }
    requests
        .iter_mut()
        .for_each(|request| (request.reload, request.replace_source) = (reload, replace_source));
    let until = if arguments.once { Until::CaughtUp } else { Until::Stopped };
    match context.sql_server_or(config.db.as_deref())? {
        Some(server) if arguments.dry_run => requests.iter().try_for_each(|request| {
            let (home, request) = syncs::rehome(&server, request)?;
            print_outline(&syncs::preview(&home, &request)?)
        }),
        Some(server) => syncs::run_from(&server, &requests, until, &stop_on_signal()?),
        None => match context.location_or(config.db.as_deref())? {
            source if arguments.dry_run => {
                requests.iter().try_for_each(|request| print_outline(&syncs::preview(&source, request)?))
            }
            source => syncs::run(&source, &requests, until, &stop_on_signal()?),
        },
    }
}

impl TryFrom<Options> for Request {
    type Error = Error;

    fn try_from(options: Options) -> Result<Request> {
        let masks = pairs("--mask", &options.mask)?.into_iter();
        let mut filter = BTreeMap::new();
        for (table, condition) in options.filter.iter().map(|text| split_filter(text)) {
            if filter.insert(table.to_owned(), condition.to_owned()).is_some() {
                return Err(Error::invalid("--where is given twice for one table")
                    .fix("join the conditions with AND"));
            }
        }
        Ok(Request {
            mask: masks.map(|(column, mask)| Ok((column, mask.parse()?))).collect::<Result<_>>()?,
            rename: pairs("--rename", &options.rename)?,
            rename_columns: pairs("--rename-column", &options.rename_column)?,
            filter,
            tables: options.tables,
            exclude: options.exclude,
            to: options.to,
            state: options.state,
            mode: options.mode,
            enable: options.enable,
            on_gap: options.on_gap,
            on_reject: options.on_reject,
            schema: options.schema,
            names: options.names,
            times: options.times,
            columns: options.columns,
            exclude_columns: options.exclude_columns,
            add_columns: options.add_columns,
            ..Request::default()
        })
    }
}

fn pairs(option: &str, texts: &[String]) -> Result<BTreeMap<String, String>> {
    let pair = |text: &String| match text.rsplit_once('=') {
        Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
        None => Err(Error::invalid(format!("{option} {text} has no '='")).fix("see `rowtide sync --help`")),
    };
    texts.iter().map(pair).collect()
}

/// No condition starts with a name and a single colon.
fn split_filter(text: &str) -> (&str, &str) {
    let is_name = |name: &str| !name.trim().contains(['\'', '(', ' ', '[']) || name.trim().ends_with('"');
    let named = text.split_once(':').filter(|(name, rest)| is_name(name) && !rest.starts_with(':'));
    named.map_or(("*", text), |(name, condition)| (name.trim(), condition))
}

fn print_outline(outline: &Outline) -> Result<()> {
    let Outline { name, mode, feed, target, .. } = outline;
    say!("Would run the sync {name}: {} from {} to {}.", mode.name(), feed.name(), printable(target))?;
    for table in &outline.tables {
        let column = |(name, mask): &(String, Mask)| match mask {
            Mask::None => name.clone(),
            mask => format!("{name} ({})", mask.name()),
        };
        let columns = table.columns.iter().map(column).collect::<Vec<_>>().join(", ");
        let filter = table.filter.as_ref().map_or(String::new(), |filter| format!(" where {filter}"));
        let enabling =
            if table.needs_enabling { format!("; would enable {}", feed.name()) } else { String::new() };
        say!("{}", printable(format!("  {} → {}: {columns}{filter}{enabling}", table.source, table.target)))?;
    }
    Ok(())
}
