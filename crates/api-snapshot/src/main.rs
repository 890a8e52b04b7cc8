//! Prints the public items in a file of rustdoc's JSON, one to a line. `scripts/api` compares them with the snapshot.

use std::process::ExitCode;

/// Traits that stable Rust cannot name, so no user can depend on them.
const UNSTABLE_TRAITS: [&str; 3] =
    ["core::marker::Freeze for", "core::marker::StructuralPartialEq for", "core::marker::UnsafeUnpin for"];

fn main() -> ExitCode {
    let Some(json) = std::env::args_os().nth(1) else {
        eprintln!("usage: api-snapshot FILE.json");
        return ExitCode::FAILURE;
    };
    match public_api::Builder::from_rustdoc_json(&json).omit_blanket_impls(true).build() {
        Ok(api) => {
            api.items()
                .map(ToString::to_string)
                .filter(|item| !UNSTABLE_TRAITS.iter().any(|name| item.contains(name)))
                .for_each(|item| println!("{item}"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("cannot read {}: {error}", json.display());
            ExitCode::FAILURE
        }
    }
}
