//! Where Delta tables lie: `delta+file://FOLDER` or `delta+s3://BUCKET/PREFIX`, then `?OPTIONS`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rowtide_db::{Error, Result, Stop};
use rowtide_model::TableName;

use super::{Delta, s3};
use crate::Job;
use crate::definition::Definition;
use crate::target::Target;
use crate::target::service::Service;
use crate::target::url::{Options, decode};

#[derive(Clone)]
pub struct Settings {
    pub(super) root: Root,
    pub(super) interval: Duration,
    pub(super) file_bytes: usize,
    query: String,
}

#[derive(Clone)]
pub(super) enum Root {
    Folder(PathBuf),
    Bucket(s3::Bucket),
}

impl Settings {
    pub fn parse(scheme: &str, rest: &str) -> Result<Settings> {
        let (place, mut options) = Options::split_off(rest, '?')?;
        let path = decode(place)?;
        let root = match scheme {
            "s3" => Root::Bucket(s3::Bucket::parse(&path, &mut options)?),
            _ if path.is_empty() => return Err(Error::invalid("the URL lacks a folder")),
            _ => Root::Folder(std::path::absolute(path)?.components().collect()),
        };
        let settings = Settings {
            root,
            interval: Duration::from_secs(options.number("interval", 0..=86_400, 30)?),
            file_bytes: (options.number("file-size", 1..=1024, 64)? as usize) << 20,
            query: rest[place.len()..].into(),
        };
        options.finish().map(|()| settings)
    }

    /// It means the same in any working directory.
    pub fn url(&self) -> String {
        const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'?');
        format!("{}{}", utf8_percent_encode(&self.to_string(), RESERVED), self.query)
    }
}

impl Service for Settings {
    fn label(&self) -> &'static str {
        "delta"
    }

    /// The table's folder.
    fn name_of(&self, table: &TableName) -> String {
        let plain = |name: &str| name.replace(|it: char| !it.is_alphanumeric() && it != '-', "_");
        format!("{}/{}", plain(&table.schema), plain(&table.table))
    }

    fn has_coarse_times(&self) -> bool {
        true
    }

    fn check(&self, _: &Definition) -> Result<()> {
        match &self.root {
            Root::Folder(_) => Ok(()),
            Root::Bucket(bucket) => bucket.open().map(drop),
        }
    }

    fn open(&self, job: &Job, _: &Stop) -> Result<Box<dyn Target>> {
        Ok(Box::new(Delta::open(self, &job.name)?))
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.root {
            Root::Folder(folder) => write!(f, "delta+file://{}", folder.display()),
            Root::Bucket(bucket) => write!(f, "delta+s3://{}/{}", bucket.name, bucket.prefix),
        }
    }
}
