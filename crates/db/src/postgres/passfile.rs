//! The `.pgpass` file: lines of `host:port:database:user:password`.

use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// The password on the first line that matches `wanted`: host, port, database and user.
pub(super) fn look_up(path: &Path, wanted: [&str; 4]) -> Result<Option<String>> {
    let Ok(bytes) = std::fs::read(path) else { return Ok(None) };
    let password = find(&encoding_rs::UTF_8.decode(&bytes).0, wanted);
    #[cfg(unix)]
    if password.is_some() && std::os::unix::fs::MetadataExt::mode(&path.metadata()?) & 0o077 != 0 {
        return Err(Error::new(ErrorKind::Denied, format!("other users may read {}", path.display()))
            .fix(format!("chmod 600 {}", path.display())));
    }
    Ok(password)
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.split(['\r', '\n']).filter(|line| !line.starts_with('#'));
    lines.map(fields).find_map(|fields| {
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.push(characters.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_wins_however_the_file_was_saved() {
        let text = "localhost:1:shop:ann:a\\:b\\\\\r\n# note\r\n\r*:*:*:ann:other\r\n";
        assert_eq!(find(text, ["localhost", "1", "shop", "ann"]).unwrap(), "a:b\\");
        assert_eq!(find(text, ["localhost", "2", "shop", "ann"]).unwrap(), "other");
        assert_eq!(find(text, ["localhost", "1", "shop", "bo"]), None);
    }
}
