//! Links within the repository.

use std::path::Path;

use super::{in_repository, pages, read};

/// As GitHub makes them of the headings.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    let prose = page.split("```").step_by(2).flat_map(str::lines);
    let headings = prose.filter(|line| line.starts_with('#'));
    headings.map(|line| {
        let words = line.trim_start_matches('#').trim().to_lowercase();
        let words = words.replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    })
}

#[test]
fn each_leads_to_a_file_and_a_heading_and_the_readme_has_one_to_each_page() {
    let mut broken = Vec::new();
    for page in pages().into_iter().chain(["CHANGELOG.md".into()]) {
        let text = read(&page);
        let links = text
            .split("](")
            .skip(1)
            .flat_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (name, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = match name {
                "" => in_repository(&page),
                name => in_repository(Path::new(&page).with_file_name(name)),
            };
            let has_anchor = || anchor.is_empty() || anchors(&read(&file)).any(|own| own == anchor);
            if !(file.exists() && has_anchor()) {
                broken.push(format!("{page}: {link}"));
            }
        }
        if page.starts_with("docs/") && !read("README.md").contains(&format!("]({page})")) {
            broken.push(format!("README.md lacks {page}"));
        }
    }
    assert_eq!(broken, [""; 0]);
}
