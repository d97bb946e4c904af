//! Every `rowtide` command on every page is one that the parser takes, whether or not a test runs it.

use clap::Parser;
use clap::error::ErrorKind;

use crate::cli::Arguments;
use crate::page::Page;

/// The words of a shell line from `rowtide` on, if that is its program or the image of a `docker run`.
fn invocation(line: &str) -> Option<Vec<String>> {
    let words = shlex::split(line)?;
    let start = words.iter().position(|word| word == "rowtide")?;
    let is_program = words[..start].iter().all(|word| word.contains('=') || word == "sudo");
    let ends_it = |word: &String| ["&", "&&", "|", ">", ">>", "<"].contains(&word.as_str());
    (is_program || line.starts_with("docker run"))
        .then(|| words.into_iter().skip(start).take_while(|word| !ends_it(word)).collect())
}

fn refusal(words: &[String]) -> Option<clap::Error> {
    Arguments::try_parse_from(words).err().filter(clap::Error::use_stderr)
}

#[test]
fn commands_in_examples_are_complete_and_valid() {
    let (mut count, mut refused) = (0, Vec::new());
    for page in Page::all().iter().filter(|page| page.name != crate::reference::PAGE) {
        for block in page.blocks.iter().filter(|block| block.language == "sh" || block.text.starts_with("$ "))
        {
            for words in block.input().replace("\\\n", " ").lines().filter_map(invocation) {
                count += 1;
                refused.extend(refusal(&words).map(|error| format!("{}: {words:?}: {error}", page.name)));
            }
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
    assert!(count > 50, "only {count} commands were found");
}

/// A sentence may leave arguments out, or put placeholders for them.
#[test]
fn commands_and_options_in_sentences_exist() {
    let is_unknown = |error: &clap::Error| {
        matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand)
    };
    let (mut count, mut refused) = (0, Vec::new());
    for page in Page::all() {
        for words in page.spans.iter().filter_map(|span| invocation(&span.replace(['[', ']'], ""))) {
            count += 1;
            let unknown = refusal(&words).filter(is_unknown);
            refused.extend(unknown.map(|error| format!("{}: {words:?}: {error}", page.name)));
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
    assert!(count > 50, "only {count} commands were found");
}

#[test]
fn a_stale_command_is_noticed() {
    for line in ["rowtide enabel orders", "A=b rowtide changes --folow &", "rowtide changes --format xml"] {
        assert!(refusal(&invocation(line).unwrap()).is_some(), "{line}");
    }
}
