//! The thread that records how tasks ended.

use super::Shared;
use super::pool::Endings;
use crate::store::finish::{self, Ending};

pub(super) fn run(shared: &Shared) {
    // Endings outlive a broken connection.
    let mut in_hand = None;
    shared.persist_quietly(|db| {
        while let Some(endings) = in_hand.take().or_else(|| shared.pool.take_endings()) {
            let endings = in_hand.insert(endings);
            let recorded = finish::record(db, &shared.worker.server, endings).inspect_err(|error| {
                if error.sql_state() == Some("22P05") {
                    keep_to_ascii(endings);
                }
            })?;
            if recorded < endings.len() {
                tracing::warn!(
                    tasks = endings.len() - recorded,
                    "a late report was rejected: the lease had run out"
                );
            }
            in_hand = None;
            shared.pool.endings_recorded();
        }
        Ok(())
    });
}

/// For a database whose encoding lacks one of the characters.
fn keep_to_ascii(endings: &mut Endings) {
    for (_, ending) in endings {
        if let Ending::Succeeded(Some(text)) | Ending::Failed(crate::Failure { message: text, .. }) = ending {
            let escape =
                |unit: u16| if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
            *text = text.encode_utf16().map(escape).collect();
        }
    }
}
