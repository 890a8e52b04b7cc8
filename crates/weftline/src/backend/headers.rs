//! Finding the files that a compiler would read for a source, so that a change in any of them gives another module.
//!
//! This is no preprocessor. It follows every directive, whatever conditions surround it, into every file that the name
//! could mean, so it sees at least the user's files that the compiler sees.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use super::options;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Headers {
    /// Of the contents of all that were found.
    pub digest: u128,
    /// Whether each was found, or is the compiler's own. Otherwise the compiler may have read one that can change
    /// unseen, so the result must not outlive the process.
    pub are_all_known: bool,
}

impl Headers {
    /// `None` if the files cannot be told, because a macro names one or options come from a file.
    pub fn of(text: &str, options: &[String], is_compilers_own: fn(&str) -> bool) -> Option<Self> {
        // The empty path is the working folder, which compilers search for a source that is no file.
        let (mut folders, mut pending) = (vec![PathBuf::new()], Vec::new());
        for option in options::split(options) {
            let argument = |flags| options::argument(&option, flags);
            if let Some(folder) = argument(&["-I", "--include-path", "-isystem", "-iquote", "-idirafter"]) {
                folders.push(folder.into());
            } else if let Some(name) = argument(&["-include", "--pre-include", "-imacros"]) {
                pending.push((PathBuf::new(), name.to_owned()));
            } else if argument(&["-i", "--include", "@"]).is_some() {
                return None;
            }
        }
        pending.extend(included_names(text)?.into_iter().map(|name| (PathBuf::new(), name)));

        let (mut hasher, mut seen, mut are_all_known) = (Xxh3::new(), BTreeSet::new(), true);
        while let Some((beside, name)) = pending.pop() {
            let paths = [&beside].into_iter().chain(&folders).map(|folder| folder.join(&name));
            let files: Vec<_> = paths.enumerate().filter(|(_, path)| path.is_file()).collect();
            are_all_known &= !files.is_empty() || is_compilers_own(&name);
            for (place, path) in files {
                let canonical = path.canonicalize().ok()?;
                // Which file a name means matters as much as what the files hold.
                hasher.update(format!("{place}{canonical:?}").as_bytes());
                if seen.insert(canonical) {
                    let contents = std::fs::read(&path).ok()?;
                    hasher.update(&contents.len().to_le_bytes());
                    hasher.update(&contents);
                    let folder = path.parent().unwrap_or(Path::new(""));
                    let names = included_names(&String::from_utf8_lossy(&contents))?;
                    pending.extend(names.into_iter().map(|name| (folder.to_owned(), name)));
                }
            }
        }
        Some(Self { digest: hasher.digest128(), are_all_known })
    }
}

/// The names in a text's directives and `__has_include`s. `None` if a macro stands for one.
fn included_names(text: &str) -> Option<Vec<String>> {
    let text = without_comments(&text.replace("\\\r\n", "").replace("\\\n", ""));
    let mentions = ["include", "import", "embed"].into_iter().flat_map(|directive| text.match_indices(directive));
    let operands = mentions.filter_map(|(at, word)| {
        let (before, after) = (&text[..at], &text[at + word.len()..]);
        let after = after.strip_prefix("_next").unwrap_or(after).trim_start();
        if before.ends_with("__has_") {
            return after.strip_prefix('(').map(str::trim_start);
        }
        // A directive starts its line with `#`, its digraph or its trigraph.
        let blanks = [' ', '\t', '\u{feff}'];
        let line = ["#", "%:", "??="].iter().find_map(|hash| before.trim_end_matches(blanks).strip_suffix(hash))?;
        line.trim_end_matches(blanks).chars().next_back().is_none_or(|c| c.is_whitespace()).then_some(after)
    });
    let name = |operand: &str| {
        let (rest, end) = operand.strip_prefix('"').zip(Some('"')).or(operand.strip_prefix('<').zip(Some('>')))?;
        Some(rest.split_once(end)?.0.to_owned())
    };
    operands.map(name).collect()
}

/// The text with a space in place of each comment.
pub(super) fn without_comments(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    while let Some(at) = text.find(['/', '"', '\'']) {
        kept += &text[..at];
        let rest = &text[at..];
        let (len, is_comment) = match rest.as_bytes() {
            [b'/', b'/', ..] => (rest.find('\n').unwrap_or(rest.len()), true),
            [b'/', b'*', ..] => (rest[2..].find("*/").map_or(rest.len(), |end| end + 4), true),
            [b'/', ..] => (1, false),
            literal => (literal_len(literal), false),
        };
        kept += if is_comment { " " } else { &rest[..len] };
        text = &rest[len..];
    }
    kept + text
}

/// From an opening quote to the closing one. A quote that is not closed on its line, as in `1'000`, stands alone.
fn literal_len(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(byte) = text.get(at).filter(|byte| **byte != b'\n') {
        if *byte == text[0] {
            return at + 1;
        }
        at += if *byte == b'\\' { 2 } else { 1 };
    }
    1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_directive_is_seen_and_nothing_else() {
        let spellings = ["#include \"a.h\"", "x\n #  include<a.h>", "#/**/include <a.h>", "#inc\\\nlude <a.h>"];
        let others = ["#if __has_include(<a.h>)", "%:import \"a.h\"", "#embed \"a.h\"", "\"/*\"\n#include_next <a.h>"];
        for text in spellings.into_iter().chain(others) {
            assert_eq!(included_names(text), Some(vec!["a.h".into()]), "{text}");
        }
        let harmless = "// #include A\n/*\n#include B */ include; f(\"#include C\");\n#ifdef __has_include\n";
        assert_eq!(included_names(harmless), Some(vec![]));
        assert_eq!(included_names("#include NAME"), None);
    }

    #[test]
    fn the_digest_follows_headers_of_headers_and_a_missing_one_is_noted() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        std::fs::create_dir(folder.path().join("sub dir")).unwrap();
        write("sub dir/outer.h", "#include \"../inner.h\"\n#include <own.h>");
        let path = format!("-I {}", folder.path().join("sub dir").display());
        for (text, option) in [("#include <outer.h>", "-w"), ("", "--pre-include=outer.h")] {
            let survey = || Headers::of(text, &[path.clone(), option.into()], |name| name == "own.h").unwrap();
            write("inner.h", "#include \"sub dir/outer.h\"");
            let first = survey();
            assert!(first.are_all_known && survey() == first);
            write("inner.h", "#include <absent.h>");
            assert!(!survey().are_all_known && survey().digest != first.digest);
        }
        assert_eq!(Headers::of("", &["@options.txt".into()], |_| true), None);
    }
}
