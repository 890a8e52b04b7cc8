//! Users' names as C identifiers. Each begins with a letter and ends in one underscore, as no keyword, no built-in
//! name and no name of the printer's own does.

use std::collections::{HashMap, HashSet};

use crate::types::Struct;

const LONGEST: usize = 64;

#[derive(Default, Clone)]
pub(super) struct Names {
    taken: HashSet<String>,
    /// The last number that was tried after each stem.
    numbers: HashMap<String, usize>,
}

/// Only ASCII letters, digits and inner underscores.
pub(super) fn plain(name: &str) -> String {
    let words = name.trim_start_matches("r#").split(|character: char| !character.is_ascii_alphanumeric());
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    name.truncate(LONGEST);
    let name = name.trim_end_matches('_');
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) { name.into() } else { format!("n{name}") }
}

impl Names {
    pub fn fresh(&mut self, name: &str) -> String {
        let stem = plain(name);
        let number = self.numbers.entry(stem.clone()).or_default();
        loop {
            *number += 1;
            let name = if *number == 1 { format!("{stem}_") } else { format!("{stem}{number}_") };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

pub(super) fn of_fields(of: &Struct) -> Vec<String> {
    let mut names = Names::default();
    of.fields.iter().map(|field| names.fresh(field.name)).collect()
}
