//! `rowtide_mask_union(mask)`: the bitwise OR of update masks, which SQLite has no aggregate for.

use rowtide_db::{Connection, Result};
use rowtide_model::UpdateMask;
use rusqlite::functions::{Aggregate, Context, FunctionFlags, WindowAggregate};

pub(crate) fn register_mask_union(db: &mut Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    Ok(db.sqlite().raw().create_window_function("rowtide_mask_union", 1, flags, MaskUnion)?)
}

struct MaskUnion;

fn result(union: Option<&UpdateMask>) -> Option<Vec<u8>> {
    union.map(|union| union.as_bytes().to_vec()).filter(|bytes| !bytes.is_empty())
}

impl Aggregate<UpdateMask, Option<Vec<u8>>> for MaskUnion {
    fn init(&self, _: &mut Context) -> rusqlite::Result<UpdateMask> {
        Ok(UpdateMask::default())
    }

    fn step(&self, context: &mut Context, union: &mut UpdateMask) -> rusqlite::Result<()> {
        union.merge(context.get_raw(0).as_blob().unwrap_or_default());
        Ok(())
    }

    fn finalize(&self, _: &mut Context, union: Option<UpdateMask>) -> rusqlite::Result<Option<Vec<u8>>> {
        Ok(result(union.as_ref()))
    }
}

impl WindowAggregate<UpdateMask, Option<Vec<u8>>> for MaskUnion {
    fn value(&self, union: Option<&mut UpdateMask>) -> rusqlite::Result<Option<Vec<u8>>> {
        Ok(result(union.as_deref()))
    }

    fn inverse(&self, _: &mut Context, _: &mut UpdateMask) -> rusqlite::Result<()> {
        Err(rusqlite::Error::UserFunctionError("the window must start at its partition's first row".into()))
    }
}
