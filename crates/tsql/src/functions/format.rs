//! Text for people: `FORMAT` in the culture en-US, `STR`, `FORMATMESSAGE` and `STRING_ESCAPE`.

use jiff::civil::DateTime;
use rowtide_model::tsql::{Decimal, SqlValue};

use super::Takes::{Any, Float, Int, Text};
use super::{Builtin, Input};
use crate::error::{Error, Result};
use crate::run::format_message;
use crate::types::{self, Family, NVARCHAR_MAX, family, text_type};

pub(super) const ALL: &[Builtin] = &[
    Builtin::new("format", &[Any, Text, Text], |_| text_type(true, Some(4000)), format).arguments(2, 3),
    Builtin::new("str", &[Float, Int, Int], |_| text_type(false, Some(8000)), right_aligned).arguments(1, 3),
    Builtin::new("formatmessage", &[Any], |_| text_type(true, Some(2048)), message)
        .arguments(1, 21)
        .taking_nulls(),
    Builtin::new("string_escape", &[Text, Text], |_| NVARCHAR_MAX, escape),
];

/// .NET's fields of a date, and `strftime`'s for them.
const DATE_FIELDS: [(&str, &str); 19] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("dddd", "%A"),
    ("ddd", "%a"),
    ("dd", "%d"),
    ("d", "%-d"),
    ("HH", "%H"),
    ("H", "%-H"),
    ("hh", "%I"),
    ("h", "%-I"),
    ("mm", "%M"),
    ("m", "%-M"),
    ("ss", "%S"),
    ("s", "%-S"),
    ("tt", "%p"),
];

fn format(input: &Input) -> Result<SqlValue> {
    if input.values.len() > 2 && !input.text(2).eq_ignore_ascii_case("en-US") {
        return Err(Error::unsupported(format_args!("FORMAT in the culture {}", input.text(2))));
    }
    let pattern = input.text(1);
    let text = match family(input.types[0]) {
        Family::Date | Family::DateTime | Family::Offset => date_text(input.moment(0).local, pattern),
        Family::Integer | Family::Exact | Family::Float => number_text(&input.values[0], pattern),
        _ => None,
    };
    let lacking = || Error::unsupported(format_args!("FORMAT of {} as '{pattern}'", input.types[0].name()));
    text.map(Into::into).ok_or_else(lacking)
}

fn date_text(moment: DateTime, pattern: &str) -> Option<String> {
    // A single letter names a whole pattern.
    let mut rest = match pattern {
        "d" => "M/d/yyyy",
        "s" => "yyyy-MM-ddTHH:mm:ss",
        _ => Some(pattern).filter(|pattern| pattern.chars().count() > 1)?,
    };
    let mut text = String::new();
    while let Some(first) = rest.chars().next() {
        let (run, after) = rest.split_at(rest.len() - rest.trim_start_matches(first).len());
        rest = match (first, DATE_FIELDS.iter().find(|(field, _)| *field == run)) {
            (_, Some((_, directive))) => {
                text += &moment.strftime(directive).to_string();
                after
            }
            ('f', _) if run.len() <= 7 => {
                text += &format!("{:09}", moment.subsec_nanosecond())[..run.len()];
                after
            }
            ('\'' | '"', _) => {
                let (quoted, after) =
                    rest[1..].split_once(first).filter(|(quoted, _)| !quoted.contains('\\'))?;
                text += quoted;
                after
            }
            _ if r"yMdHhmstfFgKz%\".contains(first) => return None,
            _ => {
                text += run;
                after
            }
        };
    }
    Some(text)
}

/// How a number is laid out.
struct Layout {
    least_whole_digits: usize,
    least_places: u8,
    most_places: u8,
    has_groups: bool,
}

impl Layout {
    /// A pattern such as `N2` or `#,##0.0#`.
    fn of(pattern: &str, is_integer: bool) -> Option<Layout> {
        let fixed = |least_whole_digits, places, has_groups| {
            Some(Layout { least_whole_digits, least_places: places, most_places: places, has_groups })
        };
        match standard(pattern) {
            Some(('D', digits)) if is_integer => return fixed(digits.unwrap_or(1).max(1).into(), 0, false),
            Some((kind @ ('F' | 'N'), places)) => return fixed(1, places.unwrap_or(2), kind == 'N'),
            _ => {}
        }
        let (whole, fraction) = pattern.split_once('.').unwrap_or((pattern, ""));
        let digits = whole.replace(',', "");
        let zeros = digits.trim_start_matches('#');
        let is_plain = zeros.trim_matches('0').is_empty()
            && fraction.trim_start_matches('0').trim_matches('#').is_empty()
            && whole.trim_matches(',') == whole
            && !whole.is_empty();
        is_plain.then_some(Layout {
            least_whole_digits: u16::try_from(zeros.len()).ok()?.into(),
            least_places: fraction.trim_end_matches('#').len().try_into().ok()?,
            most_places: fraction.len().try_into().ok()?,
            has_groups: whole.contains(','),
        })
    }

    fn text(&self, number: Decimal) -> Option<String> {
        let rounded = number.rescale(self.most_places)?.to_string();
        let (sign, digits) = rounded.split_at(usize::from(rounded.starts_with('-')));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let whole = format!("{:0>1$}", whole.trim_start_matches('0'), self.least_whole_digits);
        let whole = if self.has_groups { types::in_thousands(&whole) } else { whole };
        let fraction = format!("{:0<1$}", fraction.trim_end_matches('0'), usize::from(self.least_places));
        Some(format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." }))
    }
}

/// A letter, in upper case, and perhaps a count.
fn standard(pattern: &str) -> Option<(char, Option<u8>)> {
    let count = pattern.strip_prefix(|letter: char| letter.is_ascii_alphabetic())?;
    let count = if count.is_empty() { None } else { Some(count.parse().ok().filter(|count| *count < 100)?) };
    Some((pattern.chars().next()?.to_ascii_uppercase(), count))
}

fn number_text(value: &SqlValue, pattern: &str) -> Option<String> {
    let number = match (value, standard(pattern)) {
        (SqlValue::Int(number @ 0..), Some(('X', digits))) => {
            let hex = format!("{number:0width$X}", width = usize::from(digits.unwrap_or(0)));
            return Some(if pattern.starts_with('x') { hex.to_lowercase() } else { hex });
        }
        (SqlValue::Int(number), _) => (*number).into(),
        (SqlValue::Decimal(number), _) => *number,
        // .NET first rounds a float to 15 digits.
        _ => format!("{:.14e}", types::number(value)?).parse::<f64>().ok()?.to_string().parse().ok()?,
    };
    Layout::of(pattern, matches!(value, SqlValue::Int(_)))?.text(number)
}

fn right_aligned(input: &Input) -> Result<SqlValue> {
    let (width, places) = (input.optional_int(1).unwrap_or(10), input.int(2));
    if !(1..=8000).contains(&width) || places < 0 {
        return Ok(SqlValue::Null);
    }
    let width = width as usize;
    let rounded =
        (0..=places.min(16) as u8).rev().filter_map(|places| Decimal::from_f64(input.float(0), places));
    let fitting = rounded.map(|number| number.to_string()).find(|text| text.len() <= width);
    Ok(fitting.map_or("*".repeat(width), |text| format!("{text:>width$}")).into())
}

fn message(input: &Input) -> Result<SqlValue> {
    match &input.values[0] {
        SqlValue::Text(template) => format_message(template, &input.values[1..]).map(Into::into),
        SqlValue::Null => Ok(SqlValue::Null),
        _ => Err(Error::unsupported("FORMATMESSAGE with a message number")),
    }
}

fn escape(input: &Input) -> Result<SqlValue> {
    if !input.text(1).eq_ignore_ascii_case("json") {
        return Err(Error::new(13622, "An invalid value was specified for argument 2."));
    }
    let quoted = serde_json::Value::from(input.text(0)).to_string();
    Ok(quoted[1..quoted.len() - 1].replace('/', r"\/").into())
}
