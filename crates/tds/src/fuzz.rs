//! Seeded tests of the codecs: every value survives the wire, and no bytes upset a decoder.

use fastrand::Rng;
use jiff::SignedDuration;
use rowtide_model::tsql::time::{self, FIRST_DAY};
use rowtide_model::tsql::{DateTimeOffset, Decimal, Guid, Length, SqlColumn, SqlType, SqlValue};

use crate::handshake::offered_encryption;
use crate::login::LoginRequest;
use crate::request::{self, BulkLoad, Call, TransactionStep};
use crate::token;
use crate::types::{CellFormat, put_type, put_value};

fn any_value(random: &mut Rng) -> (SqlType, SqlValue) {
    let size = random.u16(1..40);
    let length = if random.bool() { Length::Max } else { Length::Limit(size) };
    let digits = random.u8(..=7);
    let since_start = SignedDuration::new(random.i64(86_400..315_537_000_000), random.i32(0..1_000_000_000));
    let moment = FIRST_DAY.at(0, 0, 0, 0) + since_start;
    let rounded = |sql_type| (sql_type, SqlValue::from(time::round(moment, sql_type)));
    let mut text = |alphabet: &str, units: u16| -> SqlValue {
        let count = usize::from(units) / alphabet.chars().map(char::len_utf16).max().unwrap();
        let letters: Vec<char> = alphabet.chars().collect();
        (0..count).map(|_| *random.choice(&letters).unwrap()).collect::<String>().into()
    };
    let strings = [text("aé€ ", size), text("a中", size), text("a€", size - 1), text("😀\0é", size - 1)];
    let [latin, wide, short_latin, short_wide] = strings;
    let bytes: Vec<u8> = (0..size).map(|_| random.u8(..)).collect();
    let precision = random.u8(1..=38);
    let scale = random.u8(..=precision);
    let zoned = time::round(moment, SqlType::DateTime2(digits))
        .and_then(|utc| DateTimeOffset::from_utc(utc, random.i16(-840..=840)));
    let mut values = vec![
        (SqlType::Bit, random.bool().into()),
        (SqlType::TinyInt, i64::from(random.u8(..)).into()),
        (SqlType::SmallInt, i64::from(random.i16(..)).into()),
        (SqlType::Int, random.i32(..).into()),
        (SqlType::BigInt, random.i64(..).into()),
        (SqlType::Real, f64::from(random.f32()).into()),
        (SqlType::Float, random.f64().into()),
        (
            SqlType::Decimal { precision, scale },
            Decimal::new(random.i128(..) % 10_i128.pow(precision.into()), scale).into(),
        ),
        (SqlType::SmallMoney, Decimal::new(random.i32(..).into(), 4).into()),
        (SqlType::Money, Decimal::new(random.i64(..).into(), 4).into()),
        (SqlType::Char(size), latin),
        (SqlType::NChar(size), wide),
        (SqlType::VarChar(length), short_latin),
        (SqlType::NVarChar(length), short_wide),
        (SqlType::VarBinary(length), bytes[1..].into()),
        (SqlType::Binary(size), bytes.into()),
        (SqlType::Date, moment.date().into()),
        (SqlType::Time(digits), time::round_time(moment.time(), digits).into()),
        rounded(SqlType::SmallDateTime),
        rounded(SqlType::DateTime),
        rounded(SqlType::DateTime2(digits)),
        (SqlType::DateTimeOffset(digits), zoned.into()),
        (SqlType::UniqueIdentifier, Guid(random.u128(..).to_le_bytes()).into()),
    ];
    let (sql_type, value) = values.swap_remove(random.usize(..values.len()));
    (sql_type, if random.u8(..8) == 0 { SqlValue::Null } else { value })
}

fn call_message(values: &[(SqlType, SqlValue)]) -> Vec<u8> {
    let mut message = vec![4, 0, 0, 0, 0xFF, 0xFF, 10, 0, 0, 0];
    for (sql_type, value) in values {
        token::put_name(&mut message, "@p");
        message.push(0);
        put_type(&mut message, *sql_type);
        put_value(&mut message, *sql_type, value).unwrap();
    }
    message
}

fn bulk_message(values: &[(SqlType, SqlValue)]) -> Vec<u8> {
    let column = |(sql_type, value): &(SqlType, SqlValue)| SqlColumn {
        nullable: value.is_null(),
        ..SqlColumn::new("c", *sql_type)
    };
    let (mut message, columns) = (Vec::new(), Vec::from_iter(values.iter().map(column)));
    token::put_columns(&mut message, &columns);
    message.push(token::ROW);
    for (column, (_, value)) in columns.iter().zip(values) {
        CellFormat::of(column).put(&mut message, value).unwrap();
    }
    message
}

#[test]
fn every_value_survives_a_call_and_a_bulk_load() {
    let mut random = Rng::with_seed(1);
    for _ in 0..1000 {
        let values: Vec<_> = (0..5).map(|_| any_value(&mut random)).collect();
        let call = Call::read(&mut request::body(&call_message(&values)).unwrap()).unwrap();
        let arguments = call.arguments.into_iter().map(|argument| (argument.sql_type, argument.value));
        assert_eq!(Vec::from_iter(arguments), values);

        let message = bulk_message(&values);
        let mut load = BulkLoad::start(&message[..], 10_000).unwrap();
        assert_eq!(Vec::from_iter(load.types().into_iter().zip(load.next_row().unwrap().unwrap())), values);
        assert_eq!(load.next_row(), Ok(None));
    }
}

#[test]
fn a_value_that_would_change_is_not_sent() {
    for (sql_type, value) in [
        (SqlType::VarChar(Length::Max), SqlValue::from("中")),
        (SqlType::NVarChar(Length::Limit(1)), "😀".into()),
        (SqlType::TinyInt, 256.into()),
        (SqlType::Int, "1".into()),
        (SqlType::Decimal { precision: 2, scale: 1 }, Decimal::from(10).into()),
        (SqlType::DateTime, FIRST_DAY.at(0, 0, 0, 0).into()),
    ] {
        assert_eq!(put_value(&mut Vec::new(), sql_type, &value), None, "{value:?} as {sql_type}");
    }
}

fn damage(message: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.u8(1..4) {
        let place = random.usize(..message.len());
        match random.u8(..6) {
            0 => message.truncate(place + 1),
            1 => message.insert(place, random.u8(..)),
            2 => message[place..].iter_mut().take(random.usize(1..9)).for_each(|byte| *byte = 0xFF),
            3 => message[place] = 0,
            _ => message[place] = random.u8(..),
        }
    }
}

/// Whatever a decoder accepts from damaged input must be a value that its type can carry.
#[test]
fn damaged_messages_are_decoded_or_refused() {
    let mut random = Rng::with_seed(2);
    let mut login = vec![0; 120];
    login[4..8].copy_from_slice(&[4, 0, 0, 0x74]);
    login[40..48].copy_from_slice(&[100, 0, 2, 0, 104, 0, 2, 0]);
    let prelogin = vec![0, 0, 11, 0, 6, 1, 0, 17, 0, 1, 0xFF, 16, 0, 0, 0, 0, 0, 1];
    let commit = vec![4, 0, 0, 0, 7, 0, 2, b'a', 0, 1, 2, 0];
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..3000 {
        let values: Vec<_> = (0..3).map(|_| any_value(&mut random)).collect();
        let seeds = [&call_message(&values), &bulk_message(&values), &login, &prelogin, &commit];
        for mut message in seeds.into_iter().cycle().take(50).cloned() {
            damage(&mut message, &mut random);
            offered_encryption(&message);
            let _ = LoginRequest::decode(&message, false);
            let _ = request::body(&message).and_then(|mut body| TransactionStep::read(&mut body));
            if let Ok(mut load) = BulkLoad::start(&message[..], 1000) {
                while let Ok(Some(_)) = load.next_row() {}
            }
            let Ok(call) = request::body(&message).and_then(|mut body| Call::read(&mut body)) else {
                refused += 1;
                continue;
            };
            accepted += 1;
            for argument in call.arguments {
                let may_overflow = argument.sql_type.length().is_some()
                    || matches!(argument.sql_type, SqlType::Decimal { .. });
                let sent = put_value(&mut Vec::new(), argument.sql_type, &argument.value);
                assert!(may_overflow || sent.is_some(), "{argument:?}");
            }
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted and {refused} refused");
}
