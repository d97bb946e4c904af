//! The parts of a service's URL. No error repeats it, since it may hold a password.

use std::ops::RangeInclusive;

use percent_encoding::percent_decode_str;
use rowtide_db::{Error, Result};

/// The options after a URL's `?`, which its service takes one by one.
pub(super) struct Options {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
    /// The login's `@` comes after the separator, which may then be part of the password.
    may_hold_password: bool,
}

impl Options {
    /// Returns what stands before the `separator`, too.
    pub fn split_off(text: &str, separator: char) -> Result<(&str, Options)> {
        let (head, query) = text.split_once(separator).unwrap_or((text, ""));
        let pair = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((decode(name)?, decode(value)?))
        };
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(pair).collect::<Result<_>>()?;
        let may_hold_password = !head.contains('@') && query.contains('@');
        Ok((head, Options { pairs, known: Vec::new(), may_hold_password }))
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.pairs
            .extract_if(.., |(given, _)| given.eq_ignore_ascii_case(name))
            .last()
            .map(|(_, value)| value)
    }

    pub fn number(&mut self, name: &'static str, range: RangeInclusive<u64>, default: u64) -> Result<u64> {
        let Some(text) = self.text(name) else { return Ok(default) };
        text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = range.into_inner();
            Error::invalid(format!("the option {name} must be a whole number from {least} to {most}"))
        })
    }

    /// The options whose names start with `prefix`, by the rest of their names.
    pub fn family(&mut self, prefix: &str) -> Vec<(String, String)> {
        let members = self.pairs.extract_if(.., |(name, _)| name.starts_with(prefix));
        members.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect()
    }

    /// A secret that is `given` in the URL, or else in `variable` or the one that `secret-env` names.
    /// That name must start with `variable`, so that a stored URL cannot send other secrets away.
    pub fn secret(&mut self, variable: &str, given: Option<String>) -> Result<Secret> {
        let chosen = self.text("secret-env").unwrap_or_else(|| variable.into());
        if !chosen.starts_with(variable) {
            return Err(Error::invalid(format!(
                "secret-env must name a variable that starts with {variable}"
            )));
        }
        Ok(Secret { variable: chosen, given })
    }

    /// Refuses any that are left.
    pub fn finish(self) -> Result<()> {
        let Some((name, _)) = self.pairs.first() else { return Ok(()) };
        if self.may_hold_password {
            return Err(Error::invalid("the URL has an unknown option")
                .fix("in a password, write ? as %3F and # as %23"));
        }
        Err(Error::invalid(format!("there is no option {name}"))
            .fix(format!("choose among {}", self.known.join(", "))))
    }
}

#[derive(Clone)]
pub(super) struct Secret {
    pub variable: String,
    given: Option<String>,
}

impl Secret {
    pub fn read(&self) -> Option<String> {
        let from_environment = || Some(std::env::var(&self.variable).ok()?.trim().to_owned());
        self.given.clone().or_else(from_environment).filter(|secret| !secret.is_empty())
    }
}

/// What `USER:PASSWORD@` says.
#[derive(Default)]
pub(super) struct Login {
    pub user: String,
    pub password: Option<String>,
}

impl Login {
    /// Returns what follows it, too.
    pub fn split_off(text: &str) -> Result<(Login, &str)> {
        let Some((login, rest)) = text.rsplit_once('@') else { return Ok((Login::default(), text)) };
        let (user, password) = login.split_once(':').map_or((login, None), |(user, rest)| (user, Some(rest)));
        Ok((Login { user: decode(user)?, password: password.map(decode).transpose()? }, rest))
    }
}

pub(super) fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| Error::invalid("the URL is not UTF-8"))?.into_owned())
}

/// The name with `_` for each character that is no ASCII letter or digit, nor among the `allowed`.
pub(super) fn plain_name(name: &str, allowed: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && !allowed.contains(character), "_")
}
