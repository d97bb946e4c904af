//! The collations that the keys of tables made through T-SQL have. Every connection of ours knows
//! them. Indexes are stored in these orders, so they must never change.

use std::cmp::Ordering;

use rowtide_model::tsql::Decimal;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Text by [`compare_blind`].
pub const BLIND: &str = "rowtide_blind";
/// Decimal numbers that are stored as text.
pub const NUMBER: &str = "rowtide_number";
/// Times with an offset, by the instant that they mean.
pub const INSTANT: &str = "rowtide_instant";

/// ASCII's other characters as Unicode's collation orders them, which is before digits and letters.
const SYMBOLS: &[u8] = b"\t\n\x0b\x0c\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";

const ASCII_WEIGHTS: [u32; 128] = {
    let (mut weights, mut code) = ([0; 128], 0);
    while code < 128 {
        let lower = (code as u8).to_ascii_lowercase();
        weights[code] = lower as u32 + if lower.is_ascii_alphanumeric() { 256 } else { 0 };
        code += 1;
    }
    let mut place = 0;
    while place < SYMBOLS.len() {
        weights[SYMBOLS[place] as usize] = 128 + place as u32;
        place += 1;
    }
    weights
};

pub(super) fn register(connection: &mut rusqlite::Connection) -> rusqlite::Result<()> {
    connection.create_collation(BLIND, compare_blind)?;
    connection.create_collation(NUMBER, |a: &str, b: &str| by(a, b, |text| text.parse::<Decimal>().ok()))?;
    connection.create_collation(INSTANT, |a: &str, b: &str| by(a, b, instant))
}

/// What cannot be read comes first, in the order of its text.
fn by<T: Ord>(a: &str, b: &str, read: impl Fn(&str) -> Option<T>) -> Ordering {
    match (read(a), read(b)) {
        (None, None) => a.cmp(b),
        (a, b) => a.cmp(&b),
    }
}

fn instant(text: &str) -> Option<jiff::SignedDuration> {
    let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    Some(
        local.duration_since(jiff::civil::DateTime::ZERO)
            - pieces.to_numeric_offset()?.duration_since(jiff::tz::Offset::UTC),
    )
}

/// Ignores case and trailing spaces. Accents count only between texts whose letters are the same.
pub fn compare_blind(a: &str, b: &str) -> Ordering {
    let (a, b) = (a.trim_end_matches(' '), b.trim_end_matches(' '));
    if a.is_ascii() && b.is_ascii() {
        let weight = |byte| ASCII_WEIGHTS[usize::from(byte)];
        return a.bytes().map(weight).cmp(b.bytes().map(weight));
    }
    letters(a).cmp(letters(b)).then_with(|| accents(a).cmp(accents(b)))
}

/// Texts that [`compare_blind`] finds equal have the same letters here, but for spaces at the end.
pub fn folded(text: &str) -> impl Iterator<Item = char> {
    text.nfd().flat_map(char::to_lowercase).map(|letter| if letter == 'ς' { 'σ' } else { letter })
}

fn letters(text: &str) -> impl Iterator<Item = u32> {
    let plain = |letter| match letter {
        'ß' => [Some('s'), Some('s')],
        'æ' => [Some('a'), Some('e')],
        'œ' => [Some('o'), Some('e')],
        'ø' => [Some('o'), None],
        'ł' => [Some('l'), None],
        'đ' => [Some('d'), None],
        _ => [Some(letter).filter(|letter| !is_combining_mark(*letter)), None],
    };
    folded(text)
        .flat_map(plain)
        .flatten()
        .map(|letter| ASCII_WEIGHTS.get(letter as usize).copied().unwrap_or(512 + letter as u32))
}

fn accents(text: &str) -> impl Iterator<Item = char> {
    folded(text).map(|letter| if letter.is_ascii() { '\0' } else { letter })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_trailing_spaces_do_not_count() {
        let rising = ["", " a", "_", "-", "1", "a", "á", "a b", "ab", "Äb", "B", "ss", "ß", "z", "Ж"];
        for (index, text) in rising.into_iter().enumerate() {
            assert!(compare_blind(text, &format!("{}  ", text.to_lowercase())).is_eq(), "{text}");
            assert!(rising[index + 1..].iter().all(|later| compare_blind(text, later).is_lt()), "{text}");
        }
    }

    #[test]
    fn instants_ignore_their_offsets() {
        assert!(by("2020-01-01 02:00:00+02:00", "2020-01-01 00:00:00+00:00", instant).is_eq());
        assert!(by("9999-12-31 23:00:00.5-00:30", "9999-12-31 23:10:00+00:00", instant).is_gt());
    }
}
