//! The database's switch, and how long history is kept.

use std::fmt;

use jiff::SignedDuration;
use rowtide_db::{Connection, Error, Result, params};

use crate::configure::retire;
use crate::store::{FORMAT, exclusively};
use crate::{table, tables};

/// The numbers are those of `sys.change_tracking_databases`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetentionUnit {
    Minutes = 1,
    Hours = 2,
    Days = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub period: i32,
    pub unit: RetentionUnit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// History is kept for at least this long.
    pub retention: Retention,
    /// Whether the cleanup job removes history. An explicit cleanup always does.
    pub auto_cleanup: bool,
    /// History that a known consumer has not read is kept until it is this old.
    pub max_wait_minutes: i32,
}

impl RetentionUnit {
    const LARGEST_FIRST: [RetentionUnit; 3] =
        [RetentionUnit::Days, RetentionUnit::Hours, RetentionUnit::Minutes];

    fn minutes(self) -> i32 {
        match self {
            RetentionUnit::Minutes => 1,
            RetentionUnit::Hours => 60,
            RetentionUnit::Days => 24 * 60,
        }
    }
}

impl Retention {
    /// In the largest unit that fits exactly.
    pub fn from_minutes(minutes: i32) -> Retention {
        let fitting = RetentionUnit::LARGEST_FIRST.into_iter().find(|unit| minutes % unit.minutes() == 0);
        let unit = fitting.unwrap_or(RetentionUnit::Minutes);
        Retention { period: minutes / unit.minutes(), unit }
    }

    pub fn minutes(self) -> i64 {
        i64::from(self.period) * i64::from(self.unit.minutes())
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = ["minute", "hour", "day"][self.unit as usize - 1];
        write!(f, "{} {unit}{}", self.period, if self.period == 1 { "" } else { "s" })
    }
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            retention: Retention { period: 2, unit: RetentionUnit::Days },
            auto_cleanup: true,
            max_wait_minutes: 14 * RetentionUnit::Days.minutes(),
        }
    }
}

impl Settings {
    /// How long history is kept when no consumer needs it, and when one does.
    pub fn lifetimes(&self) -> (SignedDuration, SignedDuration) {
        let least = self.retention.minutes();
        (SignedDuration::from_mins(least), SignedDuration::from_mins(least.max(self.max_wait_minutes.into())))
    }
}

/// `None` while tracking is off.
pub fn settings(db: &mut Connection) -> Result<Option<Settings>> {
    if !FORMAT.open(db)? {
        return Ok(None);
    }
    let stored: Option<(i32, i32, bool, i32)> = db.query_opt(
        "SELECT retention_period, retention_unit, auto_cleanup, max_wait_minutes FROM rowtide.tracking WHERE is_on",
        &[],
    )?;
    Ok(stored.map(|(period, code, auto_cleanup, max_wait_minutes)| {
        let unit = RetentionUnit::LARGEST_FIRST.into_iter().find(|unit| *unit as i32 == code);
        Settings {
            retention: Retention { period, unit: unit.unwrap_or(RetentionUnit::Days) },
            auto_cleanup,
            max_wait_minutes,
        }
    }))
}

/// Turns tracking on for the database, or changes its settings.
pub fn turn_on(db: &mut Connection, settings: &Settings) -> Result<()> {
    let Settings { retention, auto_cleanup, max_wait_minutes } = *settings;
    if !(1..=i32::MAX.into()).contains(&retention.minutes()) {
        return Err(
            Error::invalid("the retention is out of range").fix(format!("give 1 to {} minutes", i32::MAX))
        );
    }
    db.transaction(|db| {
        FORMAT.install(db)?;
        exclusively(db, |db| {
            db.execute(
                "UPDATE rowtide.tracking SET is_on = true, retention_period = $1, retention_unit = $2,
                     auto_cleanup = $3, max_wait_minutes = $4",
                params![retention.period, retention.unit as i32, auto_cleanup, max_wait_minutes],
            )
            .map(drop)
        })
    })
}

/// Turns tracking off, which needs every table untracked. The version counter stays.
pub fn turn_off(db: &mut Connection) -> Result<()> {
    if !FORMAT.open(db)? {
        return Ok(());
    }
    exclusively(db, |db| {
        if let Some(table) = tables(db)?.first() {
            return Err(
                Error::invalid(format!("{} is still tracked", table.name)).fix("untrack every table first")
            );
        }
        table::rows(db)?.iter().try_for_each(|dropped| retire(db, dropped.id))?;
        db.batch("UPDATE rowtide.tracking SET is_on = false; DELETE FROM rowtide.tracking_patterns")
    })
}
