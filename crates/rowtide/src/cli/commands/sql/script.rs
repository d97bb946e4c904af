//! Cuts a script into batches at its `GO` lines.

use rowtide::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct Batch {
    pub text: String,
    /// How many lines of the script come before it.
    pub lines_before: u32,
    pub times: u32,
}

/// What a line ends inside of. `GO` counts only outside all of them.
#[derive(Clone, Copy, Default, PartialEq)]
enum Inside {
    #[default]
    Nothing,
    /// A string or a quoted name, which this byte closes.
    Quotes(u8),
    /// Block comments, which nest.
    Comments(usize),
}

/// Takes a script a line at a time.
#[derive(Default)]
pub struct Splitter {
    text: String,
    lines_before: u32,
    lines: u32,
    inside: Inside,
}

impl Splitter {
    /// Takes a line with its ending. Returns the batch that it completes.
    pub fn push(&mut self, line: &str) -> Result<Option<Batch>> {
        self.lines += 1;
        let Some(count) = go_count(line).filter(|_| self.inside == Inside::Nothing) else {
            self.inside = scan(self.inside, line.as_bytes());
            self.text.push_str(line);
            return Ok(None);
        };
        let times =
            if count.is_empty() { Ok(1) } else { count.parse::<std::num::NonZeroU32>().map(u32::from) };
        let wrong =
            |_| Error::invalid(format!("line {}: GO takes a count from 1 to {}", self.lines, u32::MAX));
        let times = times.map_err(wrong)?;
        Ok(self.take(times))
    }

    /// The lines so far, unless they are blank.
    pub fn take(&mut self, times: u32) -> Option<Batch> {
        let lines_before = std::mem::replace(&mut self.lines_before, self.lines);
        let text = std::mem::take(&mut self.text);
        (!text.trim().is_empty()).then_some(Batch { text, lines_before, times })
    }

    pub fn pending(&self) -> &str {
        &self.text
    }
}

pub fn split(script: &str) -> Result<Vec<Batch>> {
    let mut splitter = Splitter::default();
    let mut batches = Vec::new();
    for line in script.split_inclusive('\n') {
        batches.extend(splitter.push(line)?);
    }
    batches.extend(splitter.take(1));
    Ok(batches)
}

/// The count, perhaps empty, if this is a `GO` line. `GO = 1` and `GOTO x` are T-SQL.
fn go_count(line: &str) -> Option<&str> {
    let (_, rest) =
        line.trim_start().split_at_checked(2).filter(|(word, _)| word.eq_ignore_ascii_case("go"))?;
    let rest = rest.split("--").next()?.trim_end();
    let rest = rest.strip_suffix("*/").and_then(|rest| rest.split_once("/*")).map_or(rest, |(rest, _)| rest);
    let rest = rest.trim_end().trim_end_matches(';');
    let count = rest.trim();
    let is_separate = rest.is_empty() || rest.starts_with(char::is_whitespace);
    (is_separate && count.bytes().all(|byte| byte.is_ascii_digit())).then_some(count)
}

fn scan(mut inside: Inside, mut rest: &[u8]) -> Inside {
    while let Some(&first) = rest.first() {
        let (next, width) = match (inside, first, rest.get(1).copied()) {
            (Inside::Nothing, b'-', Some(b'-')) => break,
            (Inside::Nothing, b'\'' | b'"', _) => (Inside::Quotes(first), 1),
            (Inside::Nothing, b'[', _) => (Inside::Quotes(b']'), 1),
            (Inside::Quotes(close), _, second) if first == close && second == Some(close) => (inside, 2),
            (Inside::Quotes(close), _, _) if first == close => (Inside::Nothing, 1),
            (Inside::Nothing, b'/', Some(b'*')) => (Inside::Comments(1), 2),
            (Inside::Comments(depth), b'/', Some(b'*')) => (Inside::Comments(depth + 1), 2),
            (Inside::Comments(1), b'*', Some(b'/')) => (Inside::Nothing, 2),
            (Inside::Comments(depth), b'*', Some(b'/')) => (Inside::Comments(depth - 1), 2),
            _ => (inside, 1),
        };
        (inside, rest) = (next, &rest[width..]);
    }
    inside
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_is_found_as_people_type_it() {
        let batches = split("a\r\n go \r\nb\nGo\t5 -- five\n\nGO;\nc\nGO /* end */\nd").unwrap();
        let found = batches.iter().map(|batch| (batch.text.trim(), batch.lines_before, batch.times));
        assert_eq!(Vec::from_iter(found), [("a", 0, 1), ("b", 2, 5), ("c", 6, 1), ("d", 8, 1)]);
        assert!(split("a\nGO 0").unwrap_err().cause().starts_with("line 2"));
    }

    #[test]
    fn go_in_other_places_is_text() {
        for script in ["'it''s\nGO\n'", "[a]]\nGO\n]", "/* /* */\nGO\n*/", "GOTO x", "a,\ngo = 1", "go5", "é"]
        {
            let batches = split(&format!("{script}\n-- it's\nGO\nb")).unwrap();
            assert_eq!((batches.len(), batches[0].text.starts_with(script)), (2, true), "{script}");
        }
    }
}
