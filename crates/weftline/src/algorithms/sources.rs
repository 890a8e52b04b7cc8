//! The algorithms' kernels: their C put together for one choice of types, and kept for the life of the process.

use std::any::Any;
use std::fmt::Write;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::format::Format;
use crate::api::composite::Call;
use crate::{Args, Device, Grid, Kernel, Result};

/// The items in every group. `device/sort.h` needs one for each value of a byte.
pub(super) const GROUP_ITEMS: usize = 256;
/// How many groups are to share a CUDA multiprocessor, unless a program says otherwise. More hide each other's waits, and
/// leave each fewer registers.
pub(super) const RESIDENT_GROUPS: usize = 6;

/// The files of `device/` that make one program, after the prelude.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Files {
    Tree,
    Scan,
    Compact,
    Sort,
    Histogram,
}

impl Files {
    fn texts(self) -> &'static [&'static str] {
        const GROUP: &str = include_str!("device/group.h");
        const TREE: &str = include_str!("device/tree.h");
        match self {
            Self::Tree => &[GROUP, TREE],
            Self::Scan => &[GROUP, TREE, include_str!("device/scan.h")],
            Self::Compact => &[GROUP, TREE, include_str!("device/compact.h")],
            Self::Sort => &[
                GROUP,
                include_str!("device/digits.h"),
                include_str!("device/places.h"),
                include_str!("device/sort.h"),
            ],
            Self::Histogram => &[include_str!("device/histogram.h")],
        }
    }
}

/// Source files, with the names that they leave open.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Program {
    files: Files,
    types: Vec<(&'static str, Format)>,
    constants: Vec<(&'static str, usize)>,
    resident_groups: usize,
}

impl Program {
    pub fn new(files: Files, device: &Device) -> Self {
        let constants = vec![("GROUP_ITEMS", GROUP_ITEMS), ("IS_CPU", device.is_cpu().into())];
        Self { files, types: Vec::new(), constants, resident_groups: RESIDENT_GROUPS }
    }

    pub fn with_resident_groups(self, resident_groups: usize) -> Self {
        Self { resident_groups, ..self }
    }

    /// Integers are always unsigned in the C.
    pub fn with_type(mut self, name: &'static str, format: Format) -> Self {
        self.types.push((name, format.signless()));
        self
    }

    pub fn with_constant(mut self, name: &'static str, value: usize) -> Self {
        self.constants.push((name, value));
        self
    }

    pub fn kernel<A: Args>(&self, name: &'static str) -> Kernel<A> {
        kept(Key::Device(name, self.clone()), || {
            Kernel::new(name)
                .cuda(&self.source(include_str!("device/prelude.cu")))
                .cuda_options(&["--fmad=false"])
                .opencl(&self.source(include_str!("device/prelude.cl")))
        })
    }

    fn source(&self, prelude: &str) -> String {
        let mut source = format!("#define RESIDENT_GROUPS {}\n", self.resident_groups);
        for (name, value) in &self.constants {
            _ = writeln!(source, "#define {name} {value}");
        }
        source += prelude;
        for (name, format) in &self.types {
            _ = writeln!(source, "typedef {}{} {name};", if format.is_float() { 'f' } else { 'u' }, 8 * format.bytes);
        }
        source + &self.files.texts().concat()
    }
}

/// Whether the device runs the C. The host and simulated devices run the Rust.
pub(super) fn runs_c(device: &Device) -> bool {
    device.source_format() != crate::backend::Format::Rust
}

/// Whether it compiles the C as CUDA.
pub(super) fn runs_cuda(device: &Device) -> bool {
    device.source_format() == crate::backend::Format::Cuda
}

pub(super) fn groups(count: usize) -> Grid {
    Grid::new([count * GROUP_ITEMS]).group([GROUP_ITEMS])
}

/// A kernel that has only Rust code, and is therefore safe to launch.
pub(super) struct HostKernel<A>(Kernel<A>);

impl<A: Args> HostKernel<A> {
    /// `body` depends only on `name` and `format`.
    pub fn new(name: &'static str, format: Format, body: impl for<'a> Fn(A::View<'a>) + Send + Sync + 'static) -> Self {
        Self(kept(Key::Host(name, format), || Kernel::new(name).host(move |_, views| body(views))))
    }

    pub fn launch(&self, call: &Call, arguments: A) -> Result<()> {
        // SAFETY: there is no device code.
        unsafe { call.queue.launch(&self.0, 1, arguments) }.map(drop)
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Device(&'static str, Program),
    Host(&'static str, Format),
}

fn kept<A: Args>(key: Key, make: impl FnOnce() -> Kernel<A>) -> Kernel<A> {
    static KERNELS: LazyLock<Mutex<FxHashMap<Key, Box<dyn Any + Send>>>> = LazyLock::new(Mutex::default);
    let mut kernels = KERNELS.lock();
    let kernel = kernels.entry(key).or_insert_with(|| Box::new(make()));
    kernel.downcast_ref::<Kernel<A>>().expect("a kernel is always asked for with the same arguments").clone()
}
