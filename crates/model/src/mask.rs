use std::fmt;

/// Which captured columns a change touched, in SQL Server's layout: column 1 is the lowest bit of
/// the last byte.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct UpdateMask(Vec<u8>);

impl UpdateMask {
    /// A mask for `columns` columns with no bit set.
    pub fn none(columns: usize) -> UpdateMask {
        UpdateMask(vec![0; columns.div_ceil(8)])
    }

    /// The mask of an insert or a delete.
    pub fn all(columns: usize) -> UpdateMask {
        let mut mask = UpdateMask::none(columns);
        (1..=columns).for_each(|ordinal| mask.set(ordinal));
        mask
    }

    pub fn from_bytes(bytes: Vec<u8>) -> UpdateMask {
        UpdateMask(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Marks the column with this 1-based ordinal, which the mask must have room for.
    pub fn set(&mut self, ordinal: usize) {
        let (byte, bit) = self.locate(ordinal).expect("the ordinal lies within the mask");
        self.0[byte] |= bit;
    }

    /// False for a column that the mask has no room for: it was added after the change.
    pub fn is_set(&self, ordinal: usize) -> bool {
        self.locate(ordinal).is_some_and(|(byte, bit)| self.0[byte] & bit != 0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&byte| byte == 0)
    }

    pub fn clear(&mut self) {
        self.0.fill(0);
    }

    /// Adds the columns of `other`, growing to its length.
    pub fn merge(&mut self, other: &[u8]) {
        let missing = other.len().saturating_sub(self.0.len());
        self.0.splice(..0, std::iter::repeat_n(0, missing));
        self.0.iter_mut().rev().zip(other.iter().rev()).for_each(|(mine, theirs)| *mine |= theirs);
    }

    fn locate(&self, ordinal: usize) -> Option<(usize, u8)> {
        let index = ordinal.checked_sub(1)?;
        Some((self.0.len().checked_sub(1 + index / 8)?, 1 << (index % 8)))
    }
}

impl fmt::Display for UpdateMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{}", hex::encode_upper(&self.0))
    }
}

impl fmt::Debug for UpdateMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_is_sql_servers() {
        assert_eq!(UpdateMask::all(5).to_string(), "0x1F");
        assert_eq!(UpdateMask::all(9).to_string(), "0x01FF");
        let mut mask = UpdateMask::none(12);
        mask.set(1);
        mask.set(10);
        assert_eq!(mask.to_string(), "0x0201");
        assert_eq!((0..20).filter(|&ordinal| mask.is_set(ordinal)).collect::<Vec<_>>(), [1, 10]);
    }

    #[test]
    fn masks_of_different_lengths_merge_from_the_end() {
        let mut mask = UpdateMask::from_bytes(vec![0x02]);
        mask.merge(&[0x01, 0x04]);
        mask.merge(&[0x10]);
        assert_eq!(mask.to_string(), "0x0116");
    }
}
