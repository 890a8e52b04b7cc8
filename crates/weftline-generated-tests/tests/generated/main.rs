//! One answer: every device gives what the host gives, bit for bit and fault for fault, on the random programs that
//! `build/` writes.

mod input;
mod programs;

use weftline::prelude::*;

use self::input::Input;
use self::programs::{KERNELS, Notes, Program};

const ITEMS: usize = 300;
/// Which fault a grid reports is left open, so a program that faults is compared on so many items, one by one.
const SINGLE_ITEMS: usize = 24;

struct Bench {
    runtime: Runtime,
    inputs: Buffer<Input>,
    table: Buffer<u32>,
}

impl Bench {
    /// What the items wrote, or where and how one faulted.
    fn run(
        &self,
        device: &Device,
        program: Program,
        seed: u64,
        items: std::ops::Range<usize>,
    ) -> Result<Vec<Notes>, String> {
        let out = self.runtime.zeros(items.len()).unwrap();
        let call = program(seed, self.inputs.slice(items), &self.table, &out);
        device.new_queue().run(call).unwrap_or_else(|error| panic!("program {seed} is refused: {error}"));
        out.to_vec().map_err(|error| {
            assert_eq!(self.runtime.wait().unwrap_err().kind(), ErrorKind::TaskFailed);
            let message = error.to_string();
            message.split_once("faulted at ").unwrap_or_else(|| panic!("program {seed}: {message}")).1.into()
        })
    }
}

/// Compares every `of`th kernel, from `first` on.
fn compare(first: usize, of: usize) {
    let (runtime, mut rng) = (Runtime::new().unwrap(), fastrand::Rng::with_seed(0));
    let inputs: Vec<_> = (0..ITEMS).map(|_| Input::random(&mut rng)).collect();
    let table = runtime.buffer_from(&[3, 0, u32::MAX, 1 << 31, 77, 1, 65_536]).unwrap();
    let (host, device) = (runtime.device("host").unwrap(), runtime.default_device());
    let bench = Bench { inputs: runtime.buffer_from(&inputs).unwrap(), table, runtime };

    let (mut programs, mut faulting, mut differences) = (0, 0, Vec::new());
    for (seeds, program) in KERNELS.iter().skip(first).step_by(of) {
        for &seed in *seeds {
            let both =
                |items: std::ops::Range<usize>| [&host, &device].map(|on| bench.run(on, *program, seed, items.clone()));
            let difference = match both(0..ITEMS) {
                [Ok(a), Ok(b)] => (0..ITEMS)
                    .find(|item| a[*item] != b[*item])
                    .map(|item| (item, [Ok(vec![a[item]]), Ok(vec![b[item]])])),
                [a, b] => {
                    faulting += 1;
                    let items = if a.is_ok() || b.is_ok() { ITEMS } else { SINGLE_ITEMS };
                    let alone = (0..items).map(|item| (item, both(item..item + 1))).find(|(_, [a, b])| a != b);
                    assert!(alone.is_some() || a.is_ok() == b.is_ok(), "program {seed} faults only on a whole grid");
                    alone
                }
            };
            programs += 1;
            differences.extend(difference.map(|(item, [a, b])| {
                format!("program {seed} on {:?}\n  host:   {a:x?}\n  device: {b:x?}", inputs[item])
            }));
        }
    }
    println!("{programs} programs on {}, of which {faulting} fault", device.selector());
    assert!(differences.is_empty(), "{}\nThey are in {}/programs.rs", differences.join("\n"), env!("OUT_DIR"));
}

// In parts, so that a driver compiles several kernels at once.
#[test]
fn the_first_half_of_the_programs_agree() {
    compare(0, 2);
}

#[test]
fn the_second_half_of_the_programs_agree() {
    compare(1, 2);
}
