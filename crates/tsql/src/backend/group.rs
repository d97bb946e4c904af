//! One commit for the statements of several sessions, on SQLite.
//!
//! A commit waits for the disk, and there is one writer at a time. So while sessions queue for a file,
//! their statements run one after another in one transaction, on a connection that they share, and the
//! last in the queue commits. None returns before that, and no reader sees any of them earlier. If
//! anything goes wrong, the statements concerned are undone, and each runs again by itself.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::InterruptHandle;

use super::{Link, Native, SharedFile, lock, sqlite};
use crate::Server;
use crate::error::Result;

/// A group that is this old takes no more statements.
const OPEN_FOR: Duration = Duration::from_millis(10);
/// How long finished statements wait for a slow one, before they interrupt it.
const PATIENCE: Duration = Duration::from_millis(200);

/// The shared connection. It belongs to whoever has the file's lock, and dropping it undoes its group.
pub struct Writer {
    link: Box<Link>,
    group: Option<OpenGroup>,
}

struct Group {
    began: Instant,
    interrupt: InterruptHandle,
    is_committed: Mutex<Option<bool>>,
    ended: Condvar,
}

/// Tells the members when it ends, however that happens.
struct OpenGroup(Arc<Group>);

impl Drop for OpenGroup {
    fn drop(&mut self) {
        lock(&self.0.is_committed).get_or_insert(false);
        self.0.ended.notify_all();
    }
}

impl Link {
    /// If others want to write too, moves the running statement to the shared connection.
    pub fn join_group(&mut self, server: &Server) -> Result<Option<Writer>> {
        let is_free = self.native == Native::None;
        let Some(file) = self.file.clone().filter(|file| is_free && file.is_wanted()) else {
            return Ok(None);
        };
        file.acquire(&self.canceller)?;
        let mut writer = self
            .writer_for_statement(&file, server)
            .inspect_err(|_| file.release())
            .map_err(|error| self.canceller.explain(error))?;
        self.swap_connections(&mut writer);
        (self.native, self.is_for_statement) = (Native::Writing, true);
        Ok(Some(writer))
    }

    fn writer_for_statement(&self, file: &SharedFile, server: &Server) -> Result<Writer> {
        let mut writer = match lock(&file.writer).take() {
            Some(writer) => writer,
            None => {
                let mut link =
                    Link::open(server, self.database.clone(), &self.db.location(), &self.canceller)?;
                // Else the file and its writer would keep each other open.
                link.file = None;
                Writer { link: link.into(), group: None }
            }
        };
        let link = &mut writer.link;
        if writer.group.is_none() {
            sqlite::wait_for_locks(&mut link.db, &self.canceller)?;
            link.control("BEGIN IMMEDIATE")?;
            link.db.set_in_transaction(true);
            writer.group = Some(OpenGroup(Arc::new(Group {
                began: Instant::now(),
                interrupt: link.db.sqlite().raw().get_interrupt_handle(),
                is_committed: Mutex::new(None),
                ended: Condvar::new(),
            })));
        }
        link.control("SAVEPOINT member")?;
        link.hooks.write_begun(&mut link.db)?;
        Ok(writer)
    }

    fn swap_connections(&mut self, writer: &mut Writer) {
        std::mem::swap(&mut self.db, &mut writer.link.db);
        std::mem::swap(&mut self.hooks, &mut writer.link.hooks);
    }

    /// Returns once the statement is committed or, with `false`, undone.
    pub fn leave_group(&mut self, mut writer: Writer, keeps: bool) -> bool {
        let file = self.file.clone().expect("only a file has groups");
        self.swap_connections(&mut writer);
        (self.native, self.is_for_statement, self.has_changes) = (Native::None, false, false);
        let group = writer.group.as_ref().expect("the statement is in one").0.clone();
        let ended = writer.end_member(keeps);
        *lock(&file.writer) = ended.ok().and(Some(writer));
        if !keeps || !file.has_queue() || group.began.elapsed() > OPEN_FOR {
            file.commit_group();
        }
        file.release();
        keeps && group.wait(&file)
    }
}

impl Writer {
    /// To capture and tracking, each statement is a transaction of its own.
    fn end_member(&mut self, keeps: bool) -> Result<()> {
        let link = &mut self.link;
        if keeps { link.hooks.committing(&mut link.db) } else { link.control("ROLLBACK TO member") }?;
        link.control("RELEASE member")
    }
}

impl SharedFile {
    /// Ends the open group, if there is one. The caller has the file's lock.
    pub(super) fn commit_group(&self) {
        let mut slot = lock(&self.writer);
        let Some(Writer { link, group }) = &mut *slot else { return };
        let Some(group) = group.take() else { return };
        if link.control("COMMIT").is_ok() {
            link.db.set_in_transaction(false);
            *lock(&group.0.is_committed) = Some(true);
        } else {
            *slot = None;
        }
    }
}

impl Group {
    fn wait(&self, file: &SharedFile) -> bool {
        loop {
            let waited =
                self.ended.wait_timeout_while(lock(&self.is_committed), PATIENCE, |end| end.is_none());
            let (end, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if let Some(is_committed) = *end {
                return is_committed;
            }
            // With `end` locked, the connection cannot have moved on to another group.
            self.interrupt.interrupt();
            drop(end);
            // The session that was next in the queue may have given up.
            if file.try_acquire() {
                file.commit_group();
                file.release();
            }
        }
    }
}
