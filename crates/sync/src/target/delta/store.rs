//! Whole files under one root, each written at once and durably.

use std::io;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt, PutMode};
use rowtide_db::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Runtime};

use super::Settings;
use super::settings::Root;

pub(super) struct Store {
    objects: Box<dyn ObjectStore>,
    runtime: Runtime,
    name: String,
    is_remote: bool,
}

impl Store {
    pub fn open(settings: &Settings) -> Result<Store> {
        let objects: Box<dyn ObjectStore> = match &settings.root {
            Root::Bucket(bucket) => bucket.open()?,
            Root::Folder(folder) => {
                let unusable = |cause: String| {
                    Error::invalid(format!("cannot use {}: {cause}", folder.display()))
                        .fix("name a folder that you may write")
                };
                std::fs::create_dir_all(folder).map_err(|error| unusable(error.to_string()))?;
                let local =
                    LocalFileSystem::new_with_prefix(folder).map_err(|error| unusable(error.to_string()))?;
                Box::new(local.with_fsync(true))
            }
        };
        // Requests come one at a time, so one thread serves all those to local files.
        let runtime = Builder::new_current_thread().enable_time().max_blocking_threads(1).build()?;
        Ok(Store {
            objects,
            runtime,
            name: settings.to_string(),
            is_remote: matches!(settings.root, Root::Bucket(_)),
        })
    }

    pub fn read(&self, path: &str) -> Result<Option<Bytes>> {
        let path = parse(path)?;
        match self.runtime.block_on(async { self.objects.get(&path).await?.bytes().await }) {
            Err(StoreError::NotFound { .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| self.failure(error)),
        }
    }

    /// Reads a file that a listing has shown.
    pub fn read_listed(&self, path: &str) -> Result<Bytes> {
        self.read(path)?.ok_or_else(|| Error::new(ErrorKind::Busy, format!("{}/{path} has gone", self.name)))
    }

    pub fn has(&self, path: &str) -> Result<bool> {
        match self.runtime.block_on(self.objects.head(&parse(path)?)) {
            Err(StoreError::NotFound { .. }) => Ok(false),
            outcome => outcome.map(|_| true).map_err(|error| self.failure(error)),
        }
    }

    /// Returns false, and leaves the file alone, if it is there already.
    pub fn create(&self, path: &str, content: Vec<u8>) -> Result<bool> {
        match self.runtime.block_on(self.objects.put_opts(
            &parse(path)?,
            content.into(),
            PutMode::Create.into(),
        )) {
            Err(StoreError::AlreadyExists { .. }) => Ok(false),
            outcome => outcome.map(|_| true).map_err(|error| self.failure(error)),
        }
    }

    pub fn write(&self, path: &str, content: Vec<u8>) -> Result<()> {
        let outcome = self.runtime.block_on(self.objects.put(&parse(path)?, content.into()));
        outcome.map(drop).map_err(|error| self.failure(error))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        match self.runtime.block_on(self.objects.delete(&parse(path)?)) {
            Err(StoreError::NotFound { .. }) => Ok(()),
            outcome => outcome.map_err(|error| self.failure(error)),
        }
    }

    /// The names in the folder that sort after `start`, in order.
    pub fn list(&self, folder: &str, start: &str) -> Result<Vec<String>> {
        let (start, folder) = (parse(&format!("{folder}/{start}"))?, parse(folder)?);
        let listing = self.objects.list_with_offset(Some(&folder), &start).try_collect::<Vec<_>>();
        let files = self.runtime.block_on(listing).map_err(|error| self.failure(error))?;
        let name =
            |path: &Path| Some(path.as_ref().strip_prefix(folder.as_ref())?.strip_prefix('/')?.to_owned());
        let mut names: Vec<_> = files.iter().filter_map(|file| name(&file.location)).collect();
        names.sort();
        Ok(names)
    }

    fn failure(&self, error: StoreError) -> Error {
        let failure = |kind| Error::new(kind, format!("{}: {error}", self.name).replace('\n', " "));
        match error {
            StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => {
                failure(ErrorKind::Denied).fix("use credentials that may list, read, write and delete there")
            }
            StoreError::NotFound { .. } if self.is_remote => {
                failure(ErrorKind::Invalid).fix("create the bucket")
            }
            _ if self.is_remote => failure(ErrorKind::Unreachable),
            _ if is_for_lack_of_room(&error) => Error::full(failure(ErrorKind::Full).cause()),
            _ => failure(ErrorKind::Failed),
        }
    }
}

fn is_for_lack_of_room(error: &StoreError) -> bool {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let mut system_errors = causes.filter_map(|cause| cause.downcast_ref::<io::Error>());
    system_errors.any(|cause| Error::from(io::Error::from(cause.kind())).kind() == ErrorKind::Full)
}

fn parse(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|error| Error::invalid(error.to_string()))
}
