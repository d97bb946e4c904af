mod live;

use std::io::stdout;
use std::path::Path;

use rowtide::capture::read::{self, AllFilter, Window};
use rowtide::capture::{self, EnableOptions, jobs};
use rowtide::{Location, Result, Stop};

use crate::cli::Context;
use crate::cli::change_printer::ChangePrinter;
use crate::cli::output::{RowFormat, say};

/// Capture some writes to a new SQLite file, and show them
#[derive(clap::Args)]
pub struct Arguments {
    /// Keep writing, with a sync and a worker, and open the dashboard
    #[arg(long)]
    live: bool,
    /// Where that dashboard listens [default: 8433]
    #[arg(long, value_name = "ADDR", requires = "live")]
    http: Option<String>,
}

const TABLE: &str =
    "CREATE TABLE orders (id integer PRIMARY KEY, item text UNIQUE, status text, amount real)";

const WRITES: [&str; 4] = [
    "INSERT INTO orders VALUES (7, 'kettle', 'new', 39.9), (8, 'lamp', 'new', 24.5)",
    "UPDATE orders SET status = 'paid' WHERE id = 7",
    "INSERT OR REPLACE INTO orders VALUES (9, 'lamp', 'new', 19.5)",
    "DELETE FROM orders WHERE id = 9",
];

pub fn run(arguments: Arguments, _: &Context) -> Result<()> {
    if arguments.live {
        return live::run(arguments.http);
    }
    let location = new_shop(&tempfile::TempDir::with_prefix("rowtide-demo-")?.keep(), TABLE)?;
    let (mut application, mut db) = (location.connect()?, location.connect()?);
    capture::enable(&mut db, &["orders"], &EnableOptions::default())?;
    say!("Made {location}, and enabled capture on its table `orders`. Now an application writes:")?;
    let (mut window, mut printer) =
        (Window::default(), ChangePrinter::new(stdout(), RowFormat::Table, location.clone(), false));
    for write in WRITES {
        say!("\n  {write};\n")?;
        application.batch(write)?;
        jobs::capture_once(&mut db, &Stop::default())?;
        let selected = read::select(&mut db, &window)?;
        read::all_changes(&mut db, &selected.selections, AllFilter::AllUpdateOld, |instance, change| {
            printer.print(instance, change)
        })?;
        window.start = Some(read::Edge::Lsn(selected.to.increment()));
    }
    let program = for_shell(std::env::args().next().unwrap_or("rowtide".into()));
    let file = for_shell(location.to_string());
    say!("\n`{program} demo --live` opens the dashboard on a running workload.")?;
    say!(
        "\nGo on from here:\n\n  export ROWTIDE_DB={file}
  {program} changes orders --net
  {program} changes orders --since 15m --old --format jsonl
  {program} status
  {program} changes --follow    # then write to the file with any program"
    )
}

fn new_shop(folder: &Path, tables: &str) -> Result<Location> {
    let path = folder.join("shop.db");
    std::fs::File::create_new(&path)?;
    let location = Location::Sqlite(path);
    location.connect()?.batch(&format!("PRAGMA journal_mode = WAL; {tables}"))?;
    Ok(location)
}

fn for_shell(word: String) -> String {
    let is_plain = word.chars().all(|character| character.is_alphanumeric() || "/._-".contains(character));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
