//! Passwords of linked servers. The database holds a reference, or a ciphertext whose key is elsewhere.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind as IoErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{Error, ErrorKind, Result, random};

/// Where a password comes from. A reference is followed by whichever process connects, each time.
#[derive(Clone)]
pub enum Password {
    /// An environment variable.
    Variable(String),
    File(PathBuf),
    /// Stored encrypted, under the key in `ROWTIDE_KEY`, `ROWTIDE_KEY_FILE` or `~/.config/rowtide/key`.
    Text(String),
}

impl Password {
    /// The stored form. A ciphertext opens only for the `url` that it was sealed for, so whoever
    /// edits the URL in the table cannot have the password sent elsewhere.
    pub(super) fn seal(&self, url: &str) -> Result<String> {
        match self {
            Password::Variable(name) if name.is_empty() || name.contains(['=', '\0']) => {
                Err(Error::invalid("the password's variable has no valid name"))
            }
            Password::Variable(name) => Ok(format!("env:{name}")),
            Password::File(path) => Ok(format!("file:{}", std::path::absolute(path)?.display())),
            Password::Text(text) => {
                encrypt(&key(true)?, text, url).map(|sealed| format!("encrypted:{sealed}"))
            }
        }
    }
}

pub(super) fn reveal(stored: &str, url: &str) -> Result<String> {
    match stored.split_once(':') {
        Some(("env", name)) => std::env::var(name).map_err(|_| {
            missing(format!("the password's variable {name} is not set")).fix("set it for this process")
        }),
        Some(("file", path)) => read_line(Path::new(path)),
        other => decrypt(&key(false)?, other.unwrap_or_default().1, url).ok_or_else(|| {
            missing("the password was encrypted under another key, or for another URL".into())
                .fix("give this process the key of the one that added the server, or add the server again")
        }),
    }
}

/// The stored form, with nothing secret in it.
pub(super) fn describe(stored: &str) -> &str {
    if stored.starts_with("encrypted:") { "encrypted" } else { stored }
}

fn encrypt(key: &LessSafeKey, text: &str, url: &str) -> Result<String> {
    let (nonce, mut bytes) = (random::bytes::<NONCE_LEN>(), text.as_bytes().to_vec());
    key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(url), &mut bytes)
        .map_err(|_| Error::invalid("the password is too long"))?;
    Ok(hex::encode([&nonce[..], &bytes].concat()))
}

fn decrypt(key: &LessSafeKey, sealed: &str, url: &str) -> Option<String> {
    let mut bytes = hex::decode(sealed).ok()?;
    let (nonce, rest) = bytes.split_first_chunk_mut()?;
    let text = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(url), rest).ok()?;
    String::from_utf8(text.to_vec()).ok()
}

fn key(may_create: bool) -> Result<LessSafeKey> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let digits = match (variable("ROWTIDE_KEY"), variable("ROWTIDE_KEY_FILE")) {
        (Some(digits), _) => digits,
        (None, Some(path)) => read_line(Path::new(&path))?,
        (None, None) => {
            let settings = variable("XDG_CONFIG_HOME").map(PathBuf::from);
            let path = settings
                .or_else(|| Some(std::env::home_dir()?.join(".config")))
                .map(|at| at.join("rowtide/key"));
            let fix =
                "set ROWTIDE_KEY or ROWTIDE_KEY_FILE to the key that encrypts linked servers' passwords";
            let path = path.ok_or_else(|| missing("this user has no home for a key".into()).fix(fix))?;
            if may_create && !path.exists() {
                create_key(&path)
                    .map_err(|error| error.context(format!("cannot write {}", path.display())).fix(fix))?;
            }
            read_line(&path).map_err(|error| error.fix(fix))?
        }
    };
    let key = hex::decode(digits.trim()).ok().and_then(|bytes| UnboundKey::new(&AES_256_GCM, &bytes).ok());
    key.map(LessSafeKey::new).ok_or_else(|| {
        Error::invalid("the key is not 64 hexadecimal digits").fix("make one: openssl rand -hex 32")
    })
}

/// The key appears whole or not at all, and the first of two racing processes wins.
fn create_key(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
    let draft = path.with_extension(hex::encode(random::bytes::<8>()));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    writeln!(file, "{}", hex::encode(random::bytes::<32>()))?;
    file.sync_all()?;
    let linked = fs::hard_link(&draft, path);
    fs::remove_file(draft)?;
    Ok(linked
        .or_else(|error| if error.kind() == IoErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?)
}

fn read_line(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path)
        .map_err(|error| missing(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().into())
}

fn missing(cause: String) -> Error {
    Error::new(ErrorKind::Denied, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ciphertext_opens_only_with_its_key_and_its_url() {
        let key = |byte| LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[byte; 32]).unwrap());
        let sealed = encrypt(&key(1), "pässword", "here").unwrap();
        assert_eq!(decrypt(&key(1), &sealed, "here").as_deref(), Some("pässword"));
        assert_eq!(decrypt(&key(1), &sealed, "elsewhere"), None);
        assert_eq!(decrypt(&key(2), &sealed, "here"), None);
        assert_ne!(encrypt(&key(1), "pässword", "here").unwrap(), sealed);
    }
}
