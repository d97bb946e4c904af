//! A sync as people ask for it, on the command line or in `rowtide.toml`.

use std::collections::BTreeMap;
use std::str::FromStr;

use rowtide_db::{Error, Result};
use serde::{Deserialize, Serialize};

/// A choice of words, which are read in any letter case.
macro_rules! choice {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub fn name(self) -> &'static str {
                [$($word),*][self as usize]
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<$name> {
                match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($word => Ok($name::$variant),)*
                    _ => Err(Error::invalid(format!("'{text}' is none of: {}", [$($word),*].join(", ")))),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<$name> {
                text.parse()
            }
        }
    };
}

choice! {
    #[derive(Default)]
    Mode {
        /// The target has the source's rows.
        #[default]
        Mirror = "mirror",
        /// Deleted rows stay, marked with the time.
        SoftDelete = "soft-delete",
        /// Every change is appended.
        History = "history",
    }
}

choice! {
    FeedKind {
        Cdc = "cdc",
        Tracking = "tracking",
    }
}

choice! {
    /// What to do when a table's changes are no longer all known.
    #[derive(Default)]
    OnGap {
        #[default]
        Reload = "reload",
        Stop = "stop",
    }
}

choice! {
    /// What to do with a row that the target will not take.
    #[derive(Default)]
    OnReject {
        #[default]
        Stop = "stop",
        DeadLetter = "dead-letter",
    }
}

choice! {
    /// How the target spells the names that no rule gives.
    #[derive(Default)]
    Names {
        #[default]
        Keep = "keep",
        /// So that PostgreSQL needs no quotes for them.
        Lower = "lower",
    }
}

impl Names {
    pub(crate) fn apply(self, name: &str) -> String {
        // PostgreSQL folds only ASCII in a name with no quotes.
        if self == Names::Lower { name.to_ascii_lowercase() } else { name.into() }
    }
}

choice! {
    /// What becomes of a SQL Server's seventh digit of a second, and of its offsets from UTC.
    #[derive(Default)]
    Times {
        /// They arrive, or the sync stops at the first that the target's type cannot hold.
        #[default]
        Exact = "exact",
        /// The digit is cut off, and the moment is given in UTC. No key is cut.
        Cut = "cut",
        /// The columns that may have them become text.
        Text = "text",
    }
}

choice! {
    #[derive(Default)]
    Mask {
        #[default]
        None = "none",
        /// A keyed hash, so that equal values stay equal.
        Hash = "hash",
        Null = "null",
    }
}

/// Makes a sync, or adds to the one of this name. What a request leaves out stays as it is, so no
/// mask is lost by leaving it out. A column is written `COLUMN` or `TABLE.COLUMN`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// By default, that of the sync with this target and mode, or else one made from the target's.
    #[serde(skip)]
    pub name: Option<String>,
    /// The SQL Server to read, in place of the database that keeps the sync.
    #[serde(skip)]
    pub from: Option<rowtide_sqlserver::Url>,
    /// Tables and patterns.
    pub tables: Vec<String>,
    pub exclude: Vec<String>,
    pub to: Option<String>,
    /// Where a target that cannot keep its checkpoint has it kept, if not in the source.
    pub state: Option<String>,
    pub mode: Option<Mode>,
    /// The feed to turn on for tables that lack it.
    pub enable: Option<FeedKind>,
    pub on_gap: Option<OnGap>,
    pub on_reject: Option<OnReject>,
    pub schema: Option<String>,
    pub names: Option<Names>,
    pub times: Option<Times>,
    /// Only these.
    pub columns: Vec<String>,
    pub exclude_columns: Vec<String>,
    /// Columns that have stayed out, and may now come in.
    pub add_columns: Vec<String>,
    pub mask: BTreeMap<String, Mask>,
    /// An SQL condition for each table, or under `*` for all. An empty one removes it.
    #[serde(rename = "where")]
    pub filter: BTreeMap<String, String>,
    pub rename: BTreeMap<String, String>,
    pub rename_columns: BTreeMap<String, String>,
    /// Copies the tables anew, and removes every row of theirs that the source lacks.
    #[serde(skip)]
    pub reload: bool,
    /// Lets a target that another source has fed start over with this one. Implies `reload`.
    #[serde(skip)]
    pub replace_source: bool,
}

impl Request {
    pub(super) fn names_columns(&self) -> bool {
        let lists = [&self.columns, &self.exclude_columns, &self.add_columns];
        lists.iter().any(|list| !list.is_empty())
            || !(self.mask.is_empty() && self.filter.is_empty() && self.rename_columns.is_empty())
    }
}
