//! Compile errors are part of the product. Each mistake in `cases.rs` is compiled alone, and must give one error for
//! each mark `//~`: on that line, and with the words that follow the mark.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

const CASES: &str = include_str!("cases.rs");
const MARK: &str = "//~ ";

/// The folder of this test's dependencies, and the library in it. If it was built with several sets of features, the
/// latest build is at least as new as the one that this test links.
fn library() -> (PathBuf, PathBuf) {
    let folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let files = std::fs::read_dir(&folder).unwrap().map(Result::unwrap);
    let builds = files.filter(|file| {
        file.file_name().to_str().is_some_and(|name| name.starts_with("libweftline-") && name.ends_with(".rlib"))
    });
    (folder, builds.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).expect("Cargo has built it").path())
}

/// The line and the whole text of each error and warning.
fn diagnostics(source: &str) -> Vec<(u64, String)> {
    let ((folder, library), output) = (library(), tempfile::tempdir().unwrap());
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=json", "-Adead_code"])
        .arg(format!("-Ldependency={}", folder.display()))
        .arg(format!("--extern=weftline={}", library.display()))
        .arg(format!("--out-dir={}", output.path().display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    rustc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let report = String::from_utf8(rustc.wait_with_output().unwrap().stderr).unwrap();
    let all = report.lines().map(|line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("{report}")));
    all.filter_map(|it| {
        let primary = it["spans"].as_array()?.iter().find(|span| span["is_primary"] == true)?;
        Some((primary["line_start"].as_u64()?, it["rendered"].as_str()?.into()))
    })
    .collect()
}

#[test]
fn each_mistake_gives_one_error_at_its_line_that_says_what_to_do() {
    let mut failures = Vec::new();
    for case in CASES.split("\n\n").skip(1) {
        let (mut source, mut expected) = (String::from("use weftline::prelude::*;\n"), Vec::new());
        for (number, line) in (2..).zip(case.lines()) {
            // Without the mark, which an error would quote.
            let mut parts = line.split(MARK);
            source.extend([parts.next().unwrap(), "\n"]);
            expected.extend(parts.map(|words| (number, words.trim_end())));
        }
        let found = diagnostics(&source);
        let is_met = |((line, text), (number, words)): (&(u64, String), &(u64, &str))| {
            line == number && text.starts_with("error") && words.split(" … ").all(|part| text.contains(part))
        };
        if found.len() != expected.len() || !found.iter().zip(&expected).all(is_met) {
            failures.push(format!("{case}\n\n{}", String::from_iter(found.into_iter().map(|(_, text)| text))));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n--------\n"));
}
