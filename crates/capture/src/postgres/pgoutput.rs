//! The messages of `pgoutput`, protocol 1, read in place.
//!
//! <https://www.postgresql.org/docs/current/protocol-logicalrep-message-formats.html>

use std::ops::Range;

use jiff::Timestamp;
use rowtide_db::postgres::copy::EPOCH_MICROSECONDS;

#[derive(Debug, PartialEq)]
pub(super) enum Message<'a> {
    Begin {
        commit_position: u64,
        time: Timestamp,
        xid: u32,
    },
    Commit,
    Relation(Relation),
    /// The row is in [`Tuples::new`].
    Insert {
        table: u32,
    },
    /// `has_old_row` says that [`Tuples::old`] is labelled as the whole row.
    Update {
        table: u32,
        has_old_row: bool,
    },
    Delete {
        table: u32,
        has_old_row: bool,
    },
    Truncate {
        tables: Vec<u32>,
    },
    Logical {
        prefix: &'a [u8],
        content: &'a [u8],
    },
    /// Origins and types.
    Other,
}

#[derive(Debug, PartialEq)]
pub(super) struct Relation {
    pub id: u32,
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, PartialEq)]
pub(super) struct RelationColumn {
    pub name: String,
    pub type_id: u32,
    pub modifier: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Field {
    Null,
    /// A large value that an update left alone. Only the old row has it.
    Unchanged,
    /// Where the value lies in the message.
    Value(Range<usize>),
}

/// The rows of the last change. They are kept between messages to save allocating.
#[derive(Default)]
pub(super) struct Tuples {
    pub old: Vec<Field>,
    pub new: Vec<Field>,
}

/// `None` if the message is malformed.
#[inline]
pub(super) fn parse<'a>(data: &'a [u8], tuples: &mut Tuples) -> Option<Message<'a>> {
    let mut input = Input { data, at: 0 };
    Some(match input.byte()? {
        b'B' => Message::Begin {
            commit_position: u64::from_be_bytes(input.array()?),
            time: Timestamp::from_microsecond(
                i64::from_be_bytes(input.array()?).checked_add(EPOCH_MICROSECONDS)?,
            )
            .ok()?,
            xid: input.u32()?,
        },
        b'C' => Message::Commit,
        b'R' => Message::Relation(input.relation()?),
        b'I' => {
            let (table, _new) = (input.u32()?, input.byte()?);
            input.tuple(&mut tuples.new)?;
            Message::Insert { table }
        }
        b'U' => {
            let (table, first) = (input.u32()?, input.byte()?);
            if first != b'N' {
                input.tuple(&mut tuples.old)?;
                input.byte()?;
            }
            input.tuple(&mut tuples.new)?;
            Message::Update { table, has_old_row: first == b'O' }
        }
        b'D' => {
            let (table, kind) = (input.u32()?, input.byte()?);
            input.tuple(&mut tuples.old)?;
            Message::Delete { table, has_old_row: kind == b'O' }
        }
        b'T' => {
            let (count, _options) = (input.u32()?, input.byte()?);
            Message::Truncate { tables: (0..count).map(|_| input.u32()).collect::<Option<_>>()? }
        }
        b'M' => {
            let (_flags_and_position, prefix, length) = (input.array::<9>()?, input.string()?, input.u32()?);
            Message::Logical { prefix, content: &data[input.take(length as usize)?] }
        }
        _ => Message::Other,
    })
}

/// Splits the text form of a record, such as `(1,,"a ""b""")`, into `fields` that lie in `values`.
pub(super) fn parse_record(record: &[u8], values: &mut Vec<u8>, fields: &mut Vec<Field>) {
    values.clear();
    fields.clear();
    let (mut start, mut in_quotes, mut was_quoted) = (0, false, false);
    let mut bytes = record.iter().copied().skip(1).peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => values.extend(bytes.next()),
            b'"' if in_quotes && bytes.next_if_eq(&b'"').is_some() => values.push(b'"'),
            b'"' => (in_quotes, was_quoted) = (!in_quotes, true),
            b',' | b')' if !in_quotes => {
                fields.push(if values.len() > start || was_quoted {
                    Field::Value(start..values.len())
                } else {
                    Field::Null
                });
                (start, was_quoted) = (values.len(), false);
            }
            plain => values.push(plain),
        }
    }
}

struct Input<'a> {
    data: &'a [u8],
    at: usize,
}

impl<'a> Input<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> Option<Range<usize>> {
        let range = self.at..self.at + length;
        self.at = range.end;
        (range.end <= self.data.len()).then_some(range)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.data[self.take(N)?].try_into().ok()
    }

    #[inline]
    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let text = self.data[self.at..].split(|&byte| byte == 0).next()?;
        self.take(text.len() + 1).map(|_| text)
    }

    #[inline]
    fn tuple(&mut self, fields: &mut Vec<Field>) -> Option<()> {
        fields.clear();
        for _ in 0..u16::from_be_bytes(self.array()?) {
            fields.push(match self.byte()? {
                b'n' => Field::Null,
                b'u' => Field::Unchanged,
                _ => Field::Value(self.u32().and_then(|length| self.take(length as usize))?),
            });
        }
        Some(())
    }

    fn relation(&mut self) -> Option<Relation> {
        let (id, _schema, _name, identity) = (self.u32()?, self.string()?, self.string()?, self.byte()?);
        let count = u16::from_be_bytes(self.array()?);
        let column = |_| {
            let (_flags, name) = (self.byte()?, String::from_utf8_lossy(self.string()?).into());
            Some(RelationColumn { name, type_id: self.u32()?, modifier: self.u32()? as i32 })
        };
        Some(Relation {
            id,
            has_full_identity: identity == b'f',
            columns: (0..count).map(column).collect::<Option<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_null_apart_from_empty_text() {
        let (mut values, mut fields) = (Vec::new(), Vec::new());
        parse_record(br#"(1,,"","a ""b"", \\ (c)",)"#, &mut values, &mut fields);
        let text = |field: &Field| match field {
            Field::Value(range) => Some(str::from_utf8(&values[range.clone()]).unwrap()),
            _ => None,
        };
        assert_eq!(
            fields.iter().map(text).collect::<Vec<_>>(),
            [Some("1"), None, Some(""), Some(r#"a "b", \ (c)"#), None]
        );
    }

    #[test]
    fn a_message_that_is_cut_short_is_refused() {
        let update = b"U\0\0\0\x07O\0\x02t\0\0\0\x011t\0\0\0\x01aN\0\x02nu";
        let mut tuples = Tuples::default();
        assert_eq!(parse(update, &mut tuples), Some(Message::Update { table: 7, has_old_row: true }));
        assert_eq!(tuples.new, [Field::Null, Field::Unchanged]);
        for length in 0..update.len() {
            assert_eq!(parse(&update[..length], &mut tuples), None);
        }
    }
}
