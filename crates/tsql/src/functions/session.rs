//! Functions of the session's own state. Those of the catalog are in [`crate::system`].

use jiff::tz::TimeZone;
use rowtide_model::tsql::{SqlError, SqlType, SqlValue};

use crate::Session;
use crate::error::{Error, Result};
use crate::extension::{Right, ScalarFunction};
use crate::types::text_type;

const IDENTITY: SqlType = SqlType::Decimal { precision: 38, scale: 0 };

/// `@@OPTIONS` for the ANSI settings, which are always on.
const FIXED_OPTIONS: i32 = 8 | 16 | 32 | 64 | 256 | 1024 | 4096;

/// `name` is in lower case.
pub fn find(name: &str) -> Option<ScalarFunction> {
    let (returns, value): (_, fn(&mut Session) -> SqlValue) = match name {
        "@@rowcount" => (SqlType::Int, |session| (session.last.row_count as i64).into()),
        "rowcount_big" => (SqlType::BigInt, |session| (session.last.row_count as i64).into()),
        "@@fetch_status" => (SqlType::Int, |session| session.cursors.fetch_status.into()),
        "@@error" => (SqlType::Int, |session| session.last.error.into()),
        "@@trancount" => (SqlType::Int, |session| i64::from(session.transaction.count).into()),
        "xact_state" => (SqlType::SmallInt, |session| session.transaction.state().into()),
        "@@identity" => (IDENTITY, |session| session.last.identity.clone()),
        "scope_identity" => (IDENTITY, |session| session.frame().identity.clone()),
        "@@spid" => (SqlType::SmallInt, |session| i32::from(session.id).into()),
        "@@nestlevel" => (SqlType::Int, |session| (session.frames.len() as i64 - 1).into()),
        "@@procid" => {
            (SqlType::Int, |session| session.frame().module.as_ref().map_or(0, |module| module.id).into())
        }
        "@@lock_timeout" => (SqlType::Int, |session| {
            session.options.lock_timeout.map_or(-1, |wait| wait.as_millis() as i64).into()
        }),
        "@@datefirst" => (SqlType::TinyInt, |session| i32::from(session.options.date_first).into()),
        "@@textsize" => (SqlType::Int, |session| session.options.text_size.into()),
        "@@options" => (SqlType::Int, options),
        "@@language" => (SqlType::SYSNAME, |_| "us_english".into()),
        "@@langid" => (SqlType::SmallInt, |_| 0.into()),
        "@@max_precision" => (SqlType::TinyInt, |_| 38.into()),
        "error_number" => (SqlType::Int, |session| caught(session, |error| error.number.into())),
        "error_severity" => {
            (SqlType::Int, |session| caught(session, |error| i32::from(error.severity).into()))
        }
        "error_state" => (SqlType::Int, |session| caught(session, |error| i32::from(error.state).into())),
        "error_line" => (SqlType::Int, |session| caught(session, |error| i64::from(error.line).into())),
        "error_message" => {
            (text_type(true, Some(4000)), |session| caught(session, |error| error.message.as_str().into()))
        }
        "error_procedure" => (SqlType::SYSNAME, |session| {
            caught(session, |error| Some(error.procedure.as_str()).filter(|name| !name.is_empty()).into())
        }),
        "getdate" | "getutcdate" | "current_timestamp" => (SqlType::DateTime, now),
        "sysdatetime" | "sysutcdatetime" => (SqlType::DateTime2(7), now),
        "current_timezone_id" => (text_type(false, Some(256)), |_| "UTC".into()),
        "sysdatetimeoffset" => (SqlType::DateTimeOffset(7), now),
        "ident_current" => {
            return Some(ScalarFunction::new(&[text_type(true, Some(776))], IDENTITY, current_identity));
        }
        "collationproperty" => {
            return Some(ScalarFunction::new(&[SqlType::SYSNAME, SqlType::SYSNAME], SqlType::Int, code_page));
        }
        "rand" => {
            return Some(ScalarFunction {
                required: 0,
                ..ScalarFunction::new(&[SqlType::Int], SqlType::Float, |session, seed| {
                    Ok(random(session, seed))
                })
            });
        }
        _ => return None,
    };
    Some(ScalarFunction::new(&[], returns, move |session, _| Ok(value(session))))
}

/// All of our collations are of the Latin1_General kind.
fn code_page(_: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let [collation, property] =
        [0, 1].map(|place| arguments[place].display(SqlType::SYSNAME).to_string().to_ascii_lowercase());
    match property == "codepage" && collation.contains("latin1_general") && !collation.ends_with("utf8") {
        true => Ok(1252.into()),
        false => Err(Error::unsupported("COLLATIONPROPERTY, but for the CodePage of Latin1_General")),
    }
}

fn options(session: &mut Session) -> SqlValue {
    let options = &session.options;
    let flags = [(options.implicit_transactions, 2), (options.no_count, 512), (options.xact_abort, 16384)];
    flags.into_iter().fold(FIXED_OPTIONS, |all, (is_on, bit)| all | if is_on { bit } else { 0 }).into()
}

fn caught(session: &Session, field: fn(&SqlError) -> SqlValue) -> SqlValue {
    session.caught.last().map_or(SqlValue::Null, field)
}

/// The server's time zone is UTC.
fn now(session: &mut Session) -> SqlValue {
    TimeZone::UTC.to_datetime(session.now()).into()
}

/// SQL Server's generator, so that a seed gives the same numbers: L'Ecuyer's combined one of 1988.
#[derive(Clone)]
pub struct Random([i64; 2]);

impl Random {
    const MULTIPLIERS: [i64; 2] = [40_014, 40_692];
    const MODULI: [i64; 2] = [2_147_483_563, 2_147_483_399];

    fn seeded(seed: i64) -> Random {
        let first = Some(seed.abs()).filter(|seed| (1..Random::MODULI[0]).contains(seed));
        Random([first.unwrap_or(12_345), 67_890])
    }

    fn next(&mut self) -> f64 {
        self.0 = [0, 1].map(|half| self.0[half] * Random::MULTIPLIERS[half] % Random::MODULI[half]);
        let difference = self.0[0] - self.0[1];
        (if difference < 1 { difference + Random::MODULI[0] - 1 } else { difference }) as f64 * 4.656613e-10
    }
}

impl Default for Random {
    fn default() -> Random {
        Random(Random::MODULI.map(|modulus| fastrand::i64(1..modulus)))
    }
}

fn random(session: &mut Session, seed: &[SqlValue]) -> SqlValue {
    match seed {
        [SqlValue::Int(seed)] => session.random = Random::seeded(*seed),
        [_] => return SqlValue::Null,
        _ => {}
    }
    session.random.next().into()
}

fn current_identity(session: &mut Session, name: &[SqlValue]) -> Result<SqlValue> {
    let [SqlValue::Text(name)] = name else { return Ok(SqlValue::Null) };
    let table = crate::syntax::parse_name(name).map(|name| session.table(&name)).transpose()?.flatten();
    let Some(table) = table else { return Ok(SqlValue::Null) };
    session.within(&table.database, |session| {
        let object = crate::syntax::ObjectName::of(&table.entry);
        let may = |right| table.is_temporary() || session.require(right, &object).is_ok();
        match [Right::Select, Right::Insert].into_iter().any(may) {
            true => session.current_identity(&table).map(Into::into),
            false => Ok(SqlValue::Null),
        }
    })
}
