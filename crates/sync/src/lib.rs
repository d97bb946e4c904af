//! Keeps a target exactly right, from Change Data Capture or Change Tracking.
//!
//! A [`Request`] becomes a stored definition ([`define`]), which [`run`] carries out in rounds. Each
//! round reads the changes of all tables up to one position in one snapshot, spools them, ends the
//! snapshot, and only then delivers them, in one transaction with the checkpoint.
//!
//! A table that the target lacks, or whose changes are no longer all known, is *loaded*: copied in
//! chunks of keys while writes go on, with all changes since the start replayed over the copy. Once
//! the replay has passed the last chunk, the copy is what the source was at one position, and is
//! published together with the other tables' changes up to there.

pub mod dead_letters;
mod definition;
mod extract;
mod feed;
mod finish;
mod json;
mod mask;
mod registry;
pub mod rows;
mod run;
pub mod shape;
mod status;
pub mod target;
mod upstream;
mod verify;

pub use definition::{
    FeedKind, Mask, Mode, Names, OnGap, OnReject, Outline, Request, TableOutline, Times, define, preview,
};
pub use finish::{Finished, finish};
pub use mask::MaskKey;
pub use registry::{adopt, pause, reload, remove, resume, uninstall};
pub use run::{Job, Until, run};
pub use status::{Phase, State, Status, TableProgress, list};
pub use target::readback::Flaw;
pub use upstream::home_of;
pub use verify::{Difference, Verdict, Verification, repair, verify};
