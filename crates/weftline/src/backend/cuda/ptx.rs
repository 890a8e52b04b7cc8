//! Reading from PTX what the driver does not tell: a module's kernels, their parameters and what they make use of.

use std::collections::HashSet;

use crate::backend::Variables;
use crate::backend::headers::without_comments;

/// What a module holds.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Contents {
    pub entries: Vec<Entry>,
    /// The symbols of its `__device__` and `__constant__` variables.
    pub symbols: Vec<String>,
    pub variables: Variables,
    /// Whether anything in it calls `printf`.
    pub prints: bool,
}

/// A kernel.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub symbol: String,
    /// The bytes of each parameter, if they could be read.
    pub sizes: Option<Vec<usize>>,
    /// Whether it has a barrier over the whole grid, which traps unless it is launched cooperatively.
    pub syncs_grid: bool,
}

/// A definition of a kernel or of a function.
struct Routine<'a> {
    symbol: &'a str,
    mentions: HashSet<&'a str>,
}

/// Malformed PTX gives what can be made of it. The driver is the one to refuse it.
pub(super) fn read(ptx: &str) -> Contents {
    let ptx = without_comments(ptx);
    let (mut contents, mut routines, mut declared) = (Contents::default(), Vec::new(), Vec::new());
    for (head, body) in statements(&ptx) {
        let after = |directive| words(head).skip_while(move |word| *word != directive).skip(1);
        let variable = |space| after(space).find(|word| is_symbol(word));
        if let (Some(symbol), Some(body)) = (after(".entry").next(), body) {
            contents.entries.push(Entry { symbol: symbol.into(), sizes: parameter_sizes(head), syncs_grid: false });
            routines.push(Routine { symbol, mentions: words(body).collect() });
        } else if let Some((_, rest)) = head.split_once(".func") {
            // The name follows the list of results, if there is one.
            let named = rest.trim_start().strip_prefix('(').and_then(|rest| rest.split_once(')'));
            let symbol = words(named.map_or(rest, |(_, named)| named)).next().unwrap_or_default();
            routines.extend(body.map(|body| Routine { symbol, mentions: words(body).collect() }));
        } else if let Some(symbol) = variable(".global") {
            declared.push((symbol, true));
        } else if let Some(symbol) = variable(".const") {
            declared.push((symbol, false));
        }
    }

    let mentioned: HashSet<&str> = routines.iter().flat_map(|routine| &routine.mentions).copied().collect();
    // Headers declare hundreds that no code uses. Strings and tables of the compiler's own have such names.
    let is_used = |symbol: &str| mentioned.contains(symbol) && !symbol.starts_with("__") && !symbol.contains('$');
    let used = || declared.iter().filter(|(symbol, _)| is_used(symbol));
    contents.variables =
        Variables { host_reaches: used().next().is_some(), kernels_change: used().any(|(_, is_global)| *is_global) };
    contents.symbols = declared.iter().map(|(symbol, _)| (*symbol).into()).collect();
    contents.prints = mentioned.contains("vprintf");
    let syncing = grid_syncers(&routines);
    contents.entries.iter_mut().for_each(|entry| entry.syncs_grid = syncing.contains(&*entry.symbol));
    contents
}

/// The routines that wait at a grid's barrier, themselves or through a call. Cooperative groups read that barrier's
/// address from `%envreg1` and `%envreg2`, and trap if it is null.
fn grid_syncers<'a>(routines: &[Routine<'a>]) -> HashSet<&'a str> {
    let reaching = |word: &'a str| {
        let (mut found, mut pending) = (HashSet::new(), vec![word]);
        while let Some(word) = pending.pop() {
            let users = routines.iter().filter(|routine| routine.mentions.contains(word));
            pending.extend(users.map(|routine| routine.symbol).filter(|symbol| found.insert(*symbol)));
        }
        found
    };
    let readers = reaching("%envreg1");
    if readers.is_empty() { readers } else { &readers & &reaching("trap") }
}

/// Each statement outside all braces, with what its own braces hold.
fn statements(mut ptx: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    std::iter::from_fn(move || {
        let (head, rest) = ptx.split_at(ptx.find([';', '{'])?);
        if let Some(rest) = rest.strip_prefix(';') {
            ptx = rest;
            return Some((head, None));
        }
        let mut depth = 0;
        let end = rest.bytes().position(|byte| {
            depth += i32::from(byte == b'{') - i32::from(byte == b'}');
            depth == 0
        })?;
        ptx = &rest[end + 1..];
        Some((head, Some(&rest[1..end])))
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !(c.is_ascii_alphanumeric() || "_$%.".contains(c))).filter(|word| !word.is_empty())
}

fn is_symbol(word: &str) -> bool {
    !word.starts_with(|c: char| c == '.' || c.is_ascii_digit())
}

/// From `.entry name(.param .u64 a, .param .align 8 .b8 b[24])`.
fn parameter_sizes(head: &str) -> Option<Vec<usize>> {
    let size = |parameter: &str| {
        let bits = parameter
            .split(['.', ' ', '\t', '\n'])
            .find_map(|word| word.strip_prefix(['b', 'u', 's', 'f'])?.parse::<usize>().ok())?;
        let count = parameter.split(['[', ']']).nth(1).map_or(Some(1), |count| count.trim().parse().ok())?;
        (bits / 8).checked_mul(count)
    };
    head.split_once(".entry")?.1.split(".param").skip(1).map(size).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_variables_and_barriers_are_read() {
        let contents = read(
            ".version 8.0\n.target sm_90\n.address_size 64
            .extern .func (.param .b32 result) vprintf (.param .b64 format, .param .b64 list);
            .global .align 4 .u32 unused = 1; .global .align 1 .b8 $str[2] = {104, 0};
            .visible .const .align 4 .b8 weights[16];
            .func (.param .b32 result) wait() { mov.u32 %r1, %envreg1; { trap; } }
            // .entry commented(.param .u8 a) {}
            .visible .entry plain(.param .u64 .ptr .global .align 4 x, .param .align 8 .b8 b8[24], .param.f32 y)
            .maxntid 256, 1, 1 { ld.const.u32 %r1, [weights+4]; mov.u64 %rd1, $str; trap; }
            .entry waits() { call.uni (result), wait, (); }",
        );
        let entries = [
            Entry { symbol: "plain".into(), sizes: Some(vec![8, 24, 4]), syncs_grid: false },
            Entry { symbol: "waits".into(), sizes: Some(vec![]), syncs_grid: true },
        ];
        assert_eq!(contents.entries, entries);
        assert_eq!(contents.symbols, ["unused", "$str", "weights"]);
        assert_eq!(
            (contents.variables, contents.prints),
            (Variables { host_reaches: true, kernels_change: false }, false)
        );

        let contents =
            read(".global .u32 count; .entry f() { st.global.u32 [count], 1; call vprintf, (a, b); } .entry {");
        assert!(contents.variables.kernels_change && contents.prints && contents.entries.len() == 1);
    }
}
