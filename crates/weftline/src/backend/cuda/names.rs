//! Finding a kernel or a variable by its C++ name among a module's symbols.

use cpp_demangle::{DemangleOptions, Symbol};

/// The whole C++ declaration that a symbol stands for.
pub(super) fn demangled(symbol: &str) -> Option<String> {
    Symbol::new(symbol).ok()?.demangle().ok()
}

/// What the source calls the thing with this symbol: `solver::step<float>`.
pub(super) fn source_name(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    let Some(name) = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok()) else {
        return symbol.into();
    };
    // The compiler puts what is `static` in a namespace of its own making.
    let is_written = |scope: &&str| *scope != "(anonymous namespace)" && !scope.starts_with("_INTERNAL_");
    name.split("::").filter(is_written).collect::<Vec<_>>().join("::")
}

/// The one symbol that is `name`, or stands for it. `None` also if several do, as overloads would.
pub(super) fn find<'a>(symbols: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<&'a str> {
    let wanted = name.trim_start_matches(['&', ':']).replace(' ', "");
    let mut matches = symbols.clone().filter(|symbol| source_name(symbol).replace(' ', "") == wanted);
    symbols.clone().find(|symbol| *symbol == name).or_else(|| matches.next().filter(|_| matches.next().is_none()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_its_symbol_unless_it_is_overloaded() {
        let symbols =
            ["f", "_Z3putPi", "_ZN1a1wE", "_Z4fillIfLi3EEvPT_", "_Z5twicePi", "_Z5twicePf", "_ZN12_GLOBAL__N_11gEv"];
        let names = ["f", "put", "a::w", "fill<float,3>", "_Z5twicePi", "twice", "g", "w"];
        let found = names
            .map(|name| find(symbols.into_iter(), name).map(|found| symbols.iter().position(|s| *s == found).unwrap()));
        assert_eq!(found, [Some(0), Some(1), Some(2), Some(3), Some(4), None, Some(6), None]);
    }
}
