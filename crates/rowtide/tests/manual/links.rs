use crate::page::{Page, repository};

fn resolves(page: &Page, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let own = repository().join(&page.name);
    let file = if path.is_empty() { own } else { own.with_file_name(path) };
    let has_anchor = || Page::read(file.to_str().unwrap()).anchors.iter().any(|known| known == anchor);
    file.exists() && (anchor.is_empty() || has_anchor())
}

#[test]
fn links_lead_to_files_and_headings_that_exist() {
    let mut broken = Vec::new();
    for page in Page::all() {
        let local = page.links.iter().filter(|link| !link.starts_with("https://"));
        let dead = local.filter(|link| !resolves(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.name)));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let readme = Page::read("README.md");
    assert!(resolves(&readme, "docs/capture.md#change-rows"));
    for link in ["docs/none.md", "docs/capture.md#none", "#change-rows"] {
        assert!(!resolves(&readme, link), "{link}");
    }
}

#[test]
fn the_readme_lists_every_page() {
    let listed = Page::read("README.md").links;
    let mut pages: Vec<_> = Page::all().into_iter().map(|page| page.name).collect();
    pages.retain(|name| name != "README.md" && !listed.contains(name));
    assert!(pages.is_empty(), "the README's table lacks {pages:?}");
}
