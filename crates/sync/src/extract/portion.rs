//! How many rows to ask for, so that a reading has about so many bytes whatever the size of its rows.

#[derive(Clone, Copy)]
pub(crate) struct Portion {
    pub rows: usize,
    most_rows: usize,
    bytes: usize,
    /// How many times larger the next may be. The rows so far may have been untypically small.
    growth: usize,
}

impl Portion {
    /// For a copy.
    pub const CHUNK: Portion = Portion { rows: 5_000, most_rows: 100_000, bytes: 8 << 20, growth: 4 };

    /// For the changes of one table, among all in a batch.
    pub const BATCH: Portion = Portion { rows: 256, most_rows: 200_000, bytes: 32 << 20, growth: 16 };

    /// Learns from a reading of these bytes. Unless it was full, it may have had far fewer rows.
    pub fn adapt(&mut self, bytes: usize, was_full: bool) {
        let most = if was_full { self.most_rows.min(self.rows * self.growth) } else { self.rows };
        self.fit(self.rows, bytes, most);
    }

    /// Lowers it to suit a sample.
    pub fn suit(&mut self, rows: usize, bytes: usize) {
        self.fit(rows, bytes, self.rows);
    }

    fn fit(&mut self, rows: usize, bytes: usize, most: usize) {
        self.rows = (rows.saturating_mul(self.bytes) / bytes.max(1)).clamp(1, most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_at_what_fits() {
        for (row_bytes, expected) in [(100, 200_000), (1 << 10, 32 << 10), (5 << 20, 6), (1 << 30, 1)] {
            let mut portion = Portion::BATCH;
            (0..3).for_each(|_| portion.adapt(portion.rows * row_bytes, true));
            assert_eq!(portion.rows, expected);
            portion.adapt(1, false);
            assert_eq!(portion.rows, expected);
        }
    }
}
