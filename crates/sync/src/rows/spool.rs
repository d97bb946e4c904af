//! Where a batch waits: the start in memory, and the rest in a temporary file that has no name.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rowtide_db::{Error, Result};

const MEMORY_BYTES: usize = 8 << 20;

/// The room that one batch's rows share. The file goes with the last of them.
#[derive(Default)]
pub struct Spool {
    in_memory: Cell<usize>,
    file: RefCell<Option<Arc<File>>>,
    in_file: Cell<u64>,
}

#[derive(Clone)]
pub(super) enum Block {
    Memory(Arc<[u8]>),
    File { file: Arc<File>, offset: u64, size: usize },
}

impl Spool {
    pub(super) fn keep(&self, bytes: &[u8]) -> Result<Block> {
        let size = bytes.len();
        if self.in_memory.get() + size <= MEMORY_BYTES {
            self.in_memory.update(|used| used + size);
            return Ok(Block::Memory(bytes.into()));
        }
        let mut slot = self.file.borrow_mut();
        let file = match &*slot {
            Some(file) => file.clone(),
            None => slot.insert(tempfile::tempfile().map_err(no_room)?.into()).clone(),
        };
        let offset = self.in_file.replace(self.in_file.get() + size as u64);
        file.write_all_at(bytes, offset).map_err(no_room)?;
        Ok(Block::File { file, offset, size })
    }
}

impl Block {
    pub(super) fn read(&self) -> Result<Cow<'_, [u8]>> {
        match self {
            Block::Memory(bytes) => Ok(Cow::Borrowed(bytes)),
            Block::File { file, offset, size } => {
                let mut bytes = vec![0; *size];
                file.read_exact_at(&mut bytes, *offset)?;
                Ok(bytes.into())
            }
        }
    }
}

fn no_room(error: io::Error) -> Error {
    Error::from(error)
        .context(format!("cannot spool rows in {}", std::env::temp_dir().display()))
        .fix("make room there, or set TMPDIR to a folder that has some")
}
