//! A trace that 6d5c865 wrote, with that release's own report of it. Neither file is ever edited.

use super::Folder;

#[test]
fn a_trace_of_format_1_opens_whole() {
    let folder = Folder::with(include_str!("released/format-1.json"));
    assert_eq!(folder.explain("--svg run.svg"), include_str!("released/format-1.txt"));
    assert!(folder.read("run.svg").contains("increment"));
}
