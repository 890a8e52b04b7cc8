//! The arguments of the application's kernels.
//!
//! No query says whether an argument is set, and OpenCL 1.2 cannot clone a kernel, so each setter leaves a copy here.
//! Every program pays for that, with or without command buffers. So a setter takes no lock for a value of up to eight
//! bytes: it finds the kernel by a shortcut, and stores two words.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;

use super::program::{BUILDS, Build};
use super::setters::Extensions;
use super::shortcuts::Shortcuts;
use super::{Released, Table};
use crate::driver::{Owned, Query};
use crate::refusal::Result;
use crate::sys::*;

static KERNELS: Table<Kernel, Tracked> = Table::new();

static SHORTCUTS: Shortcuts<Tracked> = Shortcuts::new();

/// The functions that set an argument to an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddressSetter {
    Svm,
    ArmSvm,
    IntelUsm,
    DeviceAddress,
}

impl AddressSetter {
    pub const ALL: [Self; 4] = [Self::Svm, Self::ArmSvm, Self::IntelUsm, Self::DeviceAddress];
}

/// The functions that set exec info.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum InfoSetter {
    Core,
    Arm,
}

#[derive(Clone, PartialEq)]
pub enum Argument {
    Bytes(Box<[u8]>),
    /// A null value with a size: local memory, or no buffer.
    Null(usize),
    Address(AddressSetter, u64),
}

type ExecInfo = BTreeMap<(InfoSetter, u32), Box<[u8]>>;

/// Everything that the setters have given a kernel.
#[derive(Clone, PartialEq)]
pub struct Settings {
    pub arguments: Vec<Option<Argument>>,
    pub exec_info: ExecInfo,
}

/// One argument. The application may not set one kernel from two threads at once. If it records while it sets, it
/// may capture a mix of two values, which the driver then checks like any other.
#[derive(Default)]
struct Cell {
    /// 0 if unset, the size if the value is in `word`, or one of the constants below.
    tag: AtomicU64,
    word: AtomicU64,
    long: Mutex<Vec<u8>>,
}

const LONG: u64 = 9;
const NULL: u64 = 10;
/// Plus the setter's index.
const ADDRESS: u64 = 11;

pub struct Tracked {
    cells: Box<[Cell]>,
    exec_info: Mutex<ExecInfo>,
    pub extensions: Extensions,
    /// Held, because Intel's driver forgets a program's handle at its last release, even while its kernels live.
    pub program: Owned<Program>,
    pub build: Option<Arc<Build>>,
}

impl Tracked {
    #[inline]
    fn store(&self, index: u32, tag: u64, word: u64) {
        if let Some(cell) = self.cells.get(index as usize) {
            cell.word.store(word, Relaxed);
            cell.tag.store(tag, Release);
        }
    }

    #[inline]
    pub fn set_bytes(&self, index: u32, bytes: &[u8]) {
        // The two usual sizes are spelled out, to spare them a call of `memcpy`.
        match *bytes {
            [a, b, c, d, e, f, g, h] => self.store(index, 8, u64::from_le_bytes([a, b, c, d, e, f, g, h])),
            [a, b, c, d] => self.store(index, 4, u32::from_le_bytes([a, b, c, d]).into()),
            _ => self.set_odd_bytes(index, bytes),
        }
    }

    fn set_odd_bytes(&self, index: u32, bytes: &[u8]) {
        if (1..8).contains(&bytes.len()) {
            self.store(
                index,
                bytes.len() as u64,
                bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
            );
        } else if let Some(cell) = self.cells.get(index as usize) {
            bytes.clone_into(&mut cell.long.lock());
            self.store(index, LONG, 0);
        }
    }

    #[inline]
    pub fn set_null(&self, index: u32, size: usize) {
        self.store(index, NULL, size as u64);
    }

    #[inline]
    pub fn set_address(&self, index: u32, setter: AddressSetter, address: u64) {
        self.store(index, ADDRESS + setter as u64, address);
    }

    pub fn set_exec_info(&self, setter: InfoSetter, name: u32, bytes: &[u8]) {
        self.exec_info.lock().insert((setter, name), bytes.into());
    }

    pub fn settings(&self) -> Settings {
        let argument = |cell: &Cell| {
            let (tag, word) = (cell.tag.load(Acquire), cell.word.load(Relaxed));
            Some(match tag {
                0 => return None,
                1..LONG => Argument::Bytes(word.to_le_bytes()[..tag as usize].into()),
                LONG => Argument::Bytes(cell.long.lock().as_slice().into()),
                NULL => Argument::Null(word as usize),
                ADDRESS.. => Argument::Address(AddressSetter::ALL[(tag - ADDRESS) as usize], word),
            })
        };
        Settings { arguments: self.cells.iter().map(argument).collect(), exec_info: self.exec_info.lock().clone() }
    }
}

fn insert(handle: Kernel, count: usize, program: Owned<Program>, build: Option<Arc<Build>>) -> Arc<Tracked> {
    let tracked = Arc::new(Tracked {
        cells: (0..count).map(|_| Cell::default()).collect(),
        exec_info: Mutex::default(),
        extensions: Extensions::default(),
        program,
        build,
    });
    KERNELS.insert(handle, tracked.clone());
    SHORTCUTS.insert(handle.0, tracked.clone());
    tracked
}

pub fn created(kernel: Kernel, program: Program) {
    if let (Ok(count), Ok(held)) = (kernel.info::<u32>(CL_KERNEL_NUM_ARGS), Owned::retain(program)) {
        insert(kernel, count as usize, held, BUILDS.get(program));
    }
}

pub fn cloned(clone: Kernel, original: Kernel) {
    let Some(original) = KERNELS.get(original) else { return };
    let Ok(program) = Owned::retain(original.program.get()) else { return };
    let clone = insert(clone, original.cells.len(), program, original.build.clone());
    let settings = original.settings();
    *clone.exec_info.lock() = settings.exec_info;
    for (index, argument) in (0..).zip(settings.arguments) {
        match argument {
            Some(Argument::Bytes(bytes)) => clone.set_bytes(index, &bytes),
            Some(Argument::Null(size)) => clone.set_null(index, size),
            Some(Argument::Address(setter, address)) => clone.set_address(index, setter, address),
            None => {}
        }
    }
}

pub fn retained(kernel: Kernel) {
    KERNELS.retain(kernel);
}

pub fn released(kernel: Kernel) {
    if let Released::Last = KERNELS.release(kernel) {
        SHORTCUTS.remove(kernel.0);
    }
}

pub fn find(kernel: Kernel) -> Option<Arc<Tracked>> {
    KERNELS.get(kernel)
}

/// Runs `change` on the kernel's entry, if it has one.
///
/// # Safety
/// The caller holds a reference to the kernel.
#[inline]
pub unsafe fn with(kernel: Kernel, change: impl Fn(&Tracked)) {
    #[cold]
    fn slowly(kernel: Kernel, change: impl Fn(&Tracked)) {
        find(kernel).as_deref().map(change);
    }
    // SAFETY: a kernel is removed only with its last reference.
    match unsafe { SHORTCUTS.get(kernel.0) } {
        Some(tracked) => change(tracked),
        None => slowly(kernel, change),
    }
}

/// A reference to the application's kernel that also keeps its entry, since a query can hand the kernel back.
pub struct Held(Owned<Kernel>);

impl Held {
    pub fn new(kernel: Kernel) -> Result<Self> {
        let owned = Owned::retain(kernel)?;
        retained(kernel);
        Ok(Self(owned))
    }

    pub fn get(&self) -> Kernel {
        self.0.get()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        released(self.get());
    }
}
