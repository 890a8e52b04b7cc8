//! A device under test, and the commands that the suite sends it.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice};

use crate::backend::cache::DiskCache;
use crate::backend::*;

const OPENCL: &str = "
#define KERNEL kernel
#define GLOBAL global
#define INDEX get_global_id(0)
#define LANE get_local_id(0)
#define SCRATCH_PARAMETERS , local uint* none, local uchar* small, local uint* large
#define SCRATCH
#define CLAIM atomic_cmpxchg
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
";

const CUDA: &str = "
#define KERNEL extern \"C\" __global__
#define GLOBAL
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define LANE threadIdx.x
#define SCRATCH_PARAMETERS
#define SCRATCH extern __shared__ uchar small[]; uint* large = (uint*)(small + 16)
#define CLAIM atomicCAS
#define SYNC __syncthreads()
typedef unsigned uint;
typedef unsigned char uchar;
";

pub const STEP: &str = "KERNEL void advance(GLOBAL uint* x, uint by) { x[INDEX] = x[INDEX] * 3 + by; }";
pub const ADD: &str = "KERNEL void add(GLOBAL const uint* x, GLOBAL uint* y) { y[INDEX] += x[INDEX]; }";
pub const MIXED: &str = "
typedef struct { uint a, b, c; } Triple;
KERNEL void mixed(uchar tag, GLOBAL uint* out, GLOBAL uint* empty, Triple triple, uint last SCRATCH_PARAMETERS) {
    SCRATCH;
    small[LANE] = tag;
    large[last - LANE] = triple.c + LANE;
    SYNC;
    out[LANE] = small[2 - LANE] * 1000 + large[last - 2 + LANE] + (empty ? 500 : 0);
}";

/// A device with one lane, whose allocations are freed at the end.
pub struct Rig {
    pub driver: Arc<dyn Driver>,
    pub lane: Box<dyn Lane>,
    allocations: Vec<Allocation>,
}

impl Rig {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self { lane: driver.new_lane(true).unwrap(), driver, allocations: Vec::new() }
    }

    pub fn source(&self, name: &str, text: &str) -> Source {
        let code = match self.driver.description().backend {
            Backend::Cuda => Code::Cuda(format!("{CUDA}{text}").into()),
            _ => Code::OpenCl(format!("{OPENCL}{text}").into()),
        };
        Source::new(name, code, [])
    }

    pub fn build(&self, name: &str, text: &str) -> Arc<Function> {
        Arc::new(self.driver.build(&self.source(name, text), &DiskCache::default()).unwrap())
    }

    pub fn upload<T: Pod>(&mut self, data: &[T]) -> Region {
        let allocation = self.driver.allocate(size_of_val(data)).unwrap();
        self.allocations.push(allocation);
        let region = Region { allocation, offset: 0, len: size_of_val(data), written: true, has_gaps: false };
        self.run(&command(Work::Copy(Route::Up), &[on_host(data.as_ptr(), region.len), region]));
        region
    }

    pub fn download<T: Pod>(&mut self, region: Region) -> Vec<T> {
        let mut data = vec![T::zeroed(); region.len / size_of::<T>()];
        self.run(&command(Work::Copy(Route::Down), &[region, on_host(data.as_mut_ptr(), region.len)]));
        data
    }

    pub fn send(&mut self, command: &Command) {
        assert_eq!(send(&mut *self.lane, command, None), None);
    }

    pub fn run(&mut self, command: &Command) {
        let marker = send(&mut *self.lane, command, Some(Mark::Done)).unwrap();
        self.finish(marker);
    }

    pub fn finish(&mut self, marker: Marker) {
        self.lane.flush().unwrap();
        // SAFETY: the marker is of this device, and has not been released.
        unsafe { self.driver.wait(marker) }.unwrap();
        // SAFETY: the marker is of this device, and has not been released.
        assert!(unsafe { self.driver.is_reached(marker) }.unwrap());
        // SAFETY: tests give up the markers that they finish.
        unsafe { self.driver.release(marker) };
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: each test ends by waiting for its work.
            self.allocations.iter().for_each(|allocation| unsafe { self.driver.free(*allocation) });
        }
    }
}

pub fn send(lane: &mut dyn Lane, command: &Command, mark: Option<Mark>) -> Option<Marker> {
    // SAFETY: tests keep their memory until they have waited, and order what conflicts.
    unsafe { lane.enqueue(command, mark) }.unwrap()
}

pub fn command(work: Work, regions: &[Region]) -> Command {
    Command { work, regions: regions.into() }
}

pub fn on_host<T>(start: *const T, len: usize) -> Region {
    Region { allocation: Allocation(start as usize), offset: 0, len, written: true, has_gaps: false }
}

pub fn part(region: Region, offset: usize, len: usize) -> Region {
    Region { offset: region.offset + offset, len, ..region }
}

/// One item for each word of the first region, with the ranges and then the values as arguments.
pub fn launch(function: &Arc<Function>, regions: &[Region], values: &[u32]) -> Command {
    let list = regions.iter().map(|_| Argument::Range).chain(values.iter().map(|_| Argument::Value(4))).collect();
    let geometry = Geometry::new([regions[0].len / 4, 1, 1], Some([1; 3]), 1);
    let arguments = Arguments { list, values: cast_slice(values).into() };
    command(Work::Launch(Launch { function: function.clone(), geometry, arguments }), regions)
}
