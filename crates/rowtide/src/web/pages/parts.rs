//! Pieces that several pages use.

use maud::{Markup, html};

use crate::health::{Finding, Level};

/// The most characters of one value that a page shows.
const LONGEST_SHOWN: usize = 2000;

pub(super) fn dot(level: Level) -> Markup {
    html! { span class={ "dot " (level.name()) } role="img" aria-label=(level.name()) {} }
}

/// `tone` is a level's name, or `plain`.
pub(super) fn badge(tone: &str, text: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub(super) fn findings(findings: &[Finding]) -> Markup {
    html! {
        ul.findings {
            @for finding in findings {
                li {
                    (dot(finding.level)) b { (finding.topic) }
                    div {
                        (with_code(&finding.text))
                        @if let Some(fix) = &finding.fix { p.fix { "Fix: " (with_code(fix)) } }
                    }
                }
            }
        }
    }
}

/// Messages put commands in backticks.
fn with_code(text: &str) -> Markup {
    html! { @for (place, piece) in text.split('`').enumerate() { @if place % 2 == 1 { code { (piece) } } @else { (piece) } } }
}

/// A titled table, or `if_empty` in its place. A heading that starts with a space is that of numbers.
pub(super) fn table(
    title: &str,
    headings: &[&str],
    rows: impl IntoIterator<Item = Markup>,
    if_empty: &str,
) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! {
        section {
            h2 { (title) }
            @if rows.is_empty() {
                p.empty { (with_code(if_empty)) }
            } @else {
                .scroll {
                    table {
                        thead { tr { @for heading in headings { th.number[heading.starts_with(' ')] { (heading.trim()) } } } }
                        tbody { @for row in rows { tr { (row) } } }
                    }
                }
            }
        }
    }
}

pub(super) fn shorten(text: String) -> String {
    match text.char_indices().nth(LONGEST_SHOWN) {
        Some((end, _)) => format!("{}… ({} in all)", &text[..end], bytes(text.len() as f64)),
        None => text,
    }
}

/// With commas between thousands.
pub(super) fn whole(number: i64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub(super) fn bytes(count: f64) -> String {
    match count {
        1e9.. => format!("{:.1} GB", count / 1e9),
        1e6.. => format!("{:.1} MB", count / 1e6),
        _ => format!("{:.0} kB", count / 1e3),
    }
}
