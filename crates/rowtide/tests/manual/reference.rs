//! The command-line reference is what `--help` prints, set as Markdown.

use std::fs;

use rowtide_testkit::{rowtide, run};

use crate::page::repository;

pub const PAGE: &str = "docs/cli.md";

const INTRODUCTION: &str = "# Command line

This page holds what `--help` prints for each command. A test keeps the two equal, and
`ROWTIDE_UPDATE_REFERENCE=1 cargo test --workspace --test manual reference` rewrites it.

The options in the first section go with every command. The exit status is 0 on success, 1 on failure, and 2 for a
command line that cannot be parsed.
";

/// Options that every command's help repeats.
const GLOBAL: [&str; 2] = ["--db ", "--log-format "];

#[derive(Default)]
struct Help {
    about: String,
    usage: String,
    commands: Vec<Item>,
    arguments: Vec<Item>,
}

struct Item {
    name: String,
    meaning: String,
}

impl Help {
    fn of(path: &[&str]) -> Help {
        let text = run(rowtide().env_clear().args(path).arg("--help"), "").ok();
        let (about, rest) = text.split_once("Usage: ").unwrap();
        let (usage, lists) = rest.split_once("\n\n").unwrap();
        let mut help =
            Help { about: about.trim().into(), usage: usage.replace("\n       ", "\n"), ..Help::default() };
        let mut list = &mut help.commands;
        for line in lists.lines().filter(|line| !line.trim().is_empty()) {
            match line.len() - line.trim_start().len() {
                0 if line == "Commands:" => {}
                0 => list = &mut help.arguments,
                1..=6 => list.push(Item::new(line.trim())),
                _ => list.last_mut().unwrap().go_on(line.trim()),
            }
        }
        help.commands.retain(|command| command.name != "help");
        help.arguments.retain(|argument| {
            let is_global = GLOBAL.iter().any(|name| argument.name.starts_with(name));
            path.is_empty() || !is_global && argument.name != "-h, --help"
        });
        help
    }
}

impl Item {
    fn new(line: &str) -> Item {
        let (name, meaning) = line.split_once("  ").unwrap_or((line, ""));
        Item { name: name.into(), meaning: meaning.trim().into() }
    }

    fn go_on(&mut self, line: &str) {
        if !self.meaning.is_empty() {
            self.meaning += "<br>";
        }
        self.meaning += line.trim_start_matches("- ");
    }
}

fn row(first: &str, second: &str) -> String {
    let cell = |text: &str| text.replace('|', "\\|").replace('*', "\\*");
    format!("| {} | {} |\n", cell(first), cell(second))
}

fn section(path: &[&str]) -> String {
    let Help { about, usage, commands, arguments } = Help::of(path);
    let title = [&["rowtide"], path].concat().join(" ");
    let level = if path.len() < 2 { "##" } else { "###" };
    let mut text = format!("\n{level} {title}\n\n{about}\n\n```text\n{usage}\n```\n");
    if !commands.is_empty() {
        text += "\n| Command | Effect |\n|---|---|\n";
        for Item { name, meaning } in &commands {
            text += &row(&format!("[`{name}`](#{}-{name})", title.replace(' ', "-")), meaning);
        }
    }
    if !arguments.is_empty() {
        text += "\n| Argument | Meaning |\n|---|---|\n";
        text.extend(arguments.iter().map(|item| row(&format!("`{}`", item.name), &item.meaning)));
    }
    text.extend(commands.iter().map(|command| section(&[path, &[command.name.as_str()]].concat())));
    text
}

#[test]
fn the_reference_is_what_help_prints() {
    let (file, expected) = (repository().join(PAGE), INTRODUCTION.to_owned() + &section(&[]));
    if std::env::var_os("ROWTIDE_UPDATE_REFERENCE").is_some() {
        fs::write(&file, &expected).unwrap();
    }
    let written = fs::read_to_string(file).unwrap();
    let difference = expected.lines().zip(written.lines()).find(|(expected, written)| expected != written);
    assert!(written == expected, "{PAGE} is stale; its top says how to rewrite it: {difference:#?}");
}
