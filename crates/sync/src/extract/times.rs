//! SQL Server's times, which may hold more than a target's: a seventh digit of a second, and an offset.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use rowtide_db::{Error, Result, Value};

use super::Extraction;
use crate::definition::{KnownColumn, Mask, Times};
use crate::feed::Source;

const UTC: &str = "+00:00";

/// What is done to the values of one column.
#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    /// One that would lose anything stops the sync.
    Check,
    Cut,
    Text,
}

pub(super) struct Fitting {
    /// Among the columns that the target gets.
    place: usize,
    id: u32,
    has_offset: bool,
    treatment: Treatment,
}

impl Fitting {
    /// What decides the values that the target gets. Those that pass a check are as if they were cut.
    pub fn recipe(&self) -> (u32, bool) {
        (self.id, self.treatment == Treatment::Text)
    }
}

/// Chooses how each column of times is delivered, and gives it the type for that.
pub(super) fn plan(
    source: &mut Source,
    known: &[KnownColumn],
    times: Times,
    is_coarse: bool,
) -> Vec<Fitting> {
    let mut fittings = Vec::new();
    let columns = source.columns.iter_mut().zip(known).enumerate();
    for (place, (in_source, (column, known))) in columns.filter(|(_, (_, it))| it.is_included).enumerate() {
        let Some(native) = column.native.as_ref().filter(|native| native.exceeds_microseconds()) else {
            continue;
        };
        let treatment = match times {
            _ if known.mask == Mask::Hash => continue,
            Times::Text => Treatment::Text,
            Times::Cut if !source.key.contains(&in_source) => Treatment::Cut,
            _ if !is_coarse => continue,
            // Two keys must not become one.
            Times::Cut => Treatment::Text,
            Times::Exact => Treatment::Check,
        };
        fittings.push(Fitting { place, id: known.id, has_offset: native.has_offset(), treatment });
        column.type_name = match treatment {
            Treatment::Text => "text".into(),
            _ => column.type_name.replace("(7)", "(6)"),
        };
    }
    fittings
}

impl Extraction {
    /// `row` starts with the table's columns.
    pub(super) fn fit_times(&self, row: &mut [Value]) -> Result<()> {
        for fitting in self.times.iter().filter(|fitting| fitting.treatment != Treatment::Text) {
            let Value::Text(time) = &row[fitting.place] else { continue };
            let (local, offset) = time.split_at(time.len() - if fitting.has_offset { UTC.len() } else { 0 });
            let has_seventh_digit = local.rsplit_once('.').is_some_and(|(_, digits)| digits.len() > 6);
            let has_offset = !(offset.is_empty() || offset == UTC);
            match fitting.treatment {
                Treatment::Check if has_seventh_digit => {
                    return Err(self.too_fine(row, fitting, "a seventh digit of a second"));
                }
                Treatment::Check if has_offset => {
                    return Err(self.too_fine(row, fitting, "an offset from UTC"));
                }
                _ if has_seventh_digit || has_offset => row[fitting.place] = cut(local, offset)?.into(),
                _ => {}
            }
        }
        Ok(())
    }

    fn too_fine(&self, row: &[Value], fitting: &Fitting, excess: &str) -> Error {
        let (shape, lead) = (&self.shape, self.lead());
        let part = |&place: &usize| format!("{} = {}", shape.columns[place].name, row[place - lead]);
        let key = shape.key.iter().map(part).collect::<Vec<_>>().join(", ");
        let (table, column) = (&shape.source, &shape.columns[lead + fitting.place].name);
        Error::invalid(format!(
            "the target cannot hold a row of {table}: key {key}, column {column}: it has {excess}"
        ))
        .fix("add --times cut to keep the moment in UTC to the microsecond, or --times text to keep all as text")
    }
}

/// To six digits, and in UTC if it has an offset. Rounding would take the end of 9999 into the year 10000.
fn cut(local: &str, offset: &str) -> Result<String> {
    let local = match local.rsplit_once('.') {
        Some((whole, digits)) => {
            let digits = digits[..digits.len().min(6)].trim_end_matches('0');
            if digits.is_empty() { whole.into() } else { format!("{whole}.{digits}") }
        }
        None => local.to_owned(),
    };
    if offset.is_empty() {
        return Ok(local);
    }
    let in_utc = |text: &str| {
        let pieces = Pieces::parse(text).ok()?;
        let ahead = SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());
        DateTime::from_parts(pieces.date(), pieces.time()?).checked_sub(ahead).ok()
    };
    let utc =
        in_utc(&(local + offset)).ok_or_else(|| Error::failed("the server sent a time outside its range"))?;
    Ok(format!("{} {}{UTC}", utc.date(), utc.time()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_keeps_the_moment_to_the_microsecond() {
        for (local, offset, expected) in [
            ("23:59:59.9999999", "", "23:59:59.999999"),
            ("2025-01-01 00:00:00.0000001", "", "2025-01-01 00:00:00"),
            ("2025-01-01 00:00:00.1200009", "+05:30", "2024-12-31 18:30:00.12+00:00"),
            ("9999-12-31 16:59:59.9999999", "-07:00", "9999-12-31 23:59:59.999999+00:00"),
            ("0001-01-01 14:00:00", "+14:00", "0001-01-01 00:00:00+00:00"),
        ] {
            assert_eq!(cut(local, offset).unwrap(), expected);
        }
    }
}
