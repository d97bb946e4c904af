//! Where reading a SQL Server takes other SQL, or other care.

use rowtide_db::{Error, Result, Value, quote};
use rowtide_sqlserver::{Column, Server, catalog, cdc, sql};

use super::{Chunk, Cursor, Extraction, alias};
use crate::definition::{FeedKind, Mode};
use crate::rows::{Encoding, Rows, Spool, Writer};
use crate::shape::meta;

/// With one of these, a filter would depend on more than its row.
const UNSTEADY_WORDS: [&str; 9] = [
    "SELECT",
    "GETDATE",
    "GETUTCDATE",
    "SYSDATETIME",
    "SYSUTCDATETIME",
    "SYSDATETIMEOFFSET",
    "CURRENT_TIMESTAMP",
    "NEWID",
    "RAND",
];

impl Extraction {
    pub(super) fn native(&self, place: usize) -> &Column {
        self.source.columns[place].native.as_ref().expect("the source is a SQL Server")
    }

    /// The table's rows that meet `range`, as a relation `r` with the inputs.
    fn relation(&self, range: &str) -> String {
        let input =
            |(place, alias): &(usize, String)| format!("{} AS {alias}", quote(&self.native(*place).name));
        let inputs = self.inputs().iter().map(input).collect::<Vec<_>>().join(", ");
        format!("(SELECT {inputs} FROM {} WHERE {range}) r", sql::table(&self.source.name))
    }
}

/// Refuses a column whose values the sync could not deliver as they are.
pub(super) fn admit(extraction: &Extraction) -> Result<()> {
    for (place, _) in extraction.included() {
        let (column, table) = (extraction.native(place), &extraction.source.name);
        let flaw = match column.portable_type() {
            None => "its values have no one type",
            _ if column.is_legacy_large() && extraction.mode == Mode::History => {
                "SQL Server captures no old values of it, which a history needs"
            }
            _ => continue,
        };
        return Err(Error::invalid(format!("{table}.{} is {}, and {flaw}", column.name, column.base_type))
            .fix("leave it out with --exclude-columns, or change its type"));
    }
    if extraction.feed == FeedKind::Tracking { extraction.refuse_hashed_spellings() } else { Ok(()) }
}

pub(crate) fn check(server: &mut Server, extraction: &Extraction) -> Result<()> {
    let name = &extraction.source.name;
    let columns: Vec<_> = extraction.included().map(|(place, _)| extraction.native(place)).collect();
    catalog::require_whole_view(server, name, &columns)?;
    if extraction.feed == FeedKind::Cdc {
        cdc::require_faithful(server, name, &columns)?;
    }
    if extraction.shape.names().contains(&meta::COMMIT_TIME) {
        cdc::require_time_zone(server)?;
    }
    let Some(filter) = &extraction.filter else { return Ok(()) };
    let refused = |cause: &str| {
        Error::invalid(format!("the row filter of {name} is refused: {cause}")).fix(
            "write a T-SQL condition on the row's own columns, with no subquery and nothing like GETDATE()",
        )
    };
    let mut words =
        filter.split('\'').step_by(2).flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'));
    if let Some(word) = words.find(|word| UNSTEADY_WORDS.contains(&&*word.to_ascii_uppercase())) {
        return Err(refused(&format!("it has {word}")));
    }
    let trial =
        format!("SELECT TOP (0) 1 FROM {} WHERE {}", extraction.relation("1 = 0"), extraction.condition());
    server.batch(&trial).map_err(|error| if error.is_transient() { error } else { refused(error.cause()) })
}

/// The server sorts and compares the keys: its order of GUIDs and of text is not ours.
pub(crate) fn copy(server: &mut Server, chunk: &Chunk) -> Result<(Rows, Option<Cursor>)> {
    let Chunk { extraction, after, lead, rows: most } = *chunk;
    let key = &extraction.source.key;
    let bound = |(&place, value): (&usize, Value)| {
        let column = extraction.native(place);
        (quote(&column.name), column.literal(&value))
    };
    let after = after.map(Cursor::values).transpose()?.unwrap_or_default();
    let query = format!(
        "SELECT TOP ({most}) {} FROM {} WHERE {} ORDER BY {} OPTION (RECOMPILE)",
        lead.iter()
            .cloned()
            .chain(extraction.outputs())
            .chain(extraction.checksums())
            .collect::<Vec<_>>()
            .join(", "),
        extraction.relation(&sql::is_above(&key.iter().zip(after).map(bound).collect::<Vec<_>>())),
        extraction.condition(),
        key.iter().map(|&place| format!("r.{}", alias(place))).collect::<Vec<_>>().join(", "),
    );
    let in_row = |part: &usize| extraction.included().position(|(place, _)| place == *part);
    let key_in_row: Vec<_> = key.iter().filter_map(in_row).map(|place| lead.len() + place).collect();
    let (spool, layout) = (Spool::default(), extraction.layout(lead.len()));
    let (mut writer, mut last, mut count) = (Writer::new(&spool, Encoding::Values), Vec::new(), 0);
    let mut last_time = Default::default();
    server.stream(&query, |row| {
        count += 1;
        // With no snapshot, a scan can meet a row twice if that moves in another index meanwhile.
        if key_in_row.iter().map(|&place| &row[place]).eq(&last) {
            return Ok(());
        }
        last = key_in_row.iter().map(|&place| row[place].clone()).collect();
        extraction.write(&mut writer, row, &layout, &mut last_time)
    })?;
    Ok((writer.finish()?, (count == most).then(|| Cursor::new(&last))))
}
