//! The Markdown pages, as far as the tests read them.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

#[derive(Default)]
pub struct Page {
    /// Its path from the repository's root.
    pub name: String,
    pub blocks: Vec<Block>,
    /// Code within sentences and tables.
    pub spans: Vec<String>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

pub struct Block {
    pub language: String,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Page> {
        let root = repository();
        let files = [root.clone(), root.join("docs")].into_iter().flat_map(|at| fs::read_dir(at).unwrap());
        files
            .map(|file| file.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
            .map(|path| Page::read(path.strip_prefix(&root).unwrap().to_str().unwrap()))
            .collect()
    }

    pub fn read(name: &str) -> Page {
        let markdown = fs::read_to_string(repository().join(name)).unwrap();
        let mut page = Page { name: name.into(), ..Page::default() };
        let (mut text, mut language) = (String::new(), String::new());
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    (text, language) = (String::new(), info.to_string());
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push(Block { language: language.clone(), text: text.clone() });
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Code(code) => {
                    text += &code;
                    page.spans.push(code.to_string());
                }
                Event::Text(words) => text += &words,
                _ => {}
            }
        }
        page
    }

    /// As GitHub makes them.
    fn add_anchor(&mut self, heading: &str) {
        let mut plain = heading.to_lowercase().replace(' ', "-");
        plain.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        let (mut anchor, mut repeats) = (plain.clone(), 0);
        while self.anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{plain}-{repeats}");
        }
        self.anchors.push(anchor);
    }
}

impl Block {
    /// What a user would type: in a transcript, only the lines after a prompt.
    pub fn input(&self) -> String {
        let prompted: Vec<_> = self.text.lines().filter_map(|line| line.strip_prefix("$ ")).collect();
        if prompted.is_empty() { self.text.clone() } else { prompted.join("\n") }
    }
}
