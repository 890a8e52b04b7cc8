//! Writes random programs in the kernel language, which `tests/generated` runs.
//!
//! `WEFTLINE_TEST_KERNELS` says how many, and `WEFTLINE_TEST_KERNEL_SEED` is the seed of the first. The others follow it.

mod expressions;
mod statements;
mod writer;

use std::fmt::Write;
use std::path::Path;

/// A kernel holds several programs and runs the one that it is told to, since most of the time that a driver takes to
/// compile a small kernel is the same for any.
const PROGRAMS_A_KERNEL: usize = 8;

fn setting(name: &str, default: u64) -> u64 {
    println!("cargo::rerun-if-env-changed={name}");
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn main() {
    let (first, count) = (setting("WEFTLINE_TEST_KERNEL_SEED", 0), setting("WEFTLINE_TEST_KERNELS", 300));
    let (seeds, mut code, mut list) = (Vec::from_iter(first..first + count), String::new(), String::new());
    for seeds in seeds.chunks(PROGRAMS_A_KERNEL) {
        let (kernel, mut arms) = (format!("from_{}", seeds[0]), String::new());
        for seed in seeds {
            let body = writer::Writer::new(*seed).program();
            writeln!(code, "#[device]\nfn program_{seed}(input: &Input, table: &[u32], out: &mut Notes) {body}\n")
                .unwrap();
            writeln!(arms, "{seed} => program_{seed}(input, table, out),").unwrap();
        }
        let parameters = "seed: u64, input: &Input, table: &[u32], out: &mut Notes";
        writeln!(code, "#[kernel]\nfn {kernel}({parameters}) {{ match seed {{\n{arms}_ => unreachable!() }} }}\n")
            .unwrap();
        writeln!(list, "(&{seeds:?}, |seed, input, table, out| {kernel}(seed, input, table, out)),").unwrap();
    }
    writeln!(code, "pub const KERNELS: &[(&[u64], Program)] = &[\n{list}];").unwrap();
    let folder = std::env::var_os("OUT_DIR").expect("Cargo sets it");
    std::fs::write(Path::new(&folder).join("programs.rs"), code).expect("Cargo's folder can be written");
}
