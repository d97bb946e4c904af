//! `${NAME}` and `${file:PATH}` in a value.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::file::read_text;
use crate::{Error, Result};

pub(super) fn fill(template: &str, folder: &Path) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, reference)) = rest.split_once("${") {
        let (name, after) = reference.split_once('}').ok_or_else(|| Error::invalid("a ${ has no }"))?;
        filled += before;
        let secret = look_up(name, folder)?;
        // Any password must work, also one with an @ or a slash.
        let is_in_login = filled.contains("://") && !filled.contains('@') && after.contains('@');
        match is_in_login || filled.ends_with("password=") {
            true => filled.extend(utf8_percent_encode(&secret, NON_ALPHANUMERIC)),
            false => filled += &secret,
        }
        rest = after;
    }
    Ok(filled + rest)
}

/// The same for a URL, or a path that starts at `folder`.
pub(super) fn fill_address(template: &str, folder: &Path) -> Result<String> {
    let filled = fill(template.trim(), folder)?;
    let is_path = !filled.is_empty() && filled != "-" && !filled.contains(':');
    Ok(if is_path { folder.join(filled).display().to_string() } else { filled })
}

fn look_up(name: &str, folder: &Path) -> Result<String> {
    let variable = |name| {
        std::env::var(name).map_err(|_| Error::invalid(format!("the environment variable {name} is not set")))
    };
    match name.strip_prefix("file:") {
        Some(path) => read_secret(&folder.join(path)),
        None => variable(name),
    }
}

/// A space beside the secret may be part of it, or an editor's.
fn read_secret(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    let secret = text.trim();
    if secret.is_empty() {
        return Err(Error::invalid(format!("{} is empty", path.display())));
    }
    if text.split(['\r', '\n']).any(|line| line != secret && line.trim() == secret) {
        return Err(Error::invalid(format!("the text of {} starts or ends with a space", path.display()))
            .fix("remove the space; or, if it belongs there, use an environment variable"));
    }
    Ok(secret.into())
}
