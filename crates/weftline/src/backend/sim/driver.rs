//! One simulated device, as the runtime sees it.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use super::lane::SimLane;
use super::memory::{Kind, Memory, Piece};
use super::order::{Clock, Touch};
use super::world::{Guard, LaneState, State};
use super::{Call, HostAccess, World, model};
use crate::backend::cache::DiskCache;
use crate::backend::{Allocation, Code, Description, Driver, Function, Lane, Marker, Source, host};
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct SimDriver {
    world: Arc<World>,
    device: usize,
    description: Description,
}

/// What a simulated device makes of a kernel.
pub(super) struct Built {
    pub device: usize,
    pub name: Arc<str>,
    pub on_host: Arc<Function>,
}

impl SimDriver {
    pub fn new(world: Arc<World>, device: usize) -> Self {
        Self { description: world.models[device].describe(device, Arc::as_ptr(&world) as usize), world, device }
    }

    fn allocate_in(&self, state: &mut State, kind: Kind, len: usize) -> Result<usize> {
        if len == 0 {
            state.violate(self.device, "an allocation of no bytes");
        }
        state.memory.allocate(Piece { device: self.device, kind, len }).ok_or_else(|| self.out_of_memory(len))
    }

    fn out_of_memory(&self, bytes: usize) -> Error {
        Error::new(ErrorKind::OutOfMemory, format!("sim:{} cannot allocate {bytes} bytes", self.device))
    }

    /// Takes memory back. What a command may still use is forgotten instead, so that the breach does no harm.
    fn take_back(&self, start: usize, kind: Kind) {
        let mut state = self.world.lock();
        let is_own = |piece: &&Piece| piece.kind == kind && (piece.device == self.device || kind == Kind::Pinned);
        let Some(&piece) = state.memory.pieces.get(&start).filter(is_own) else {
            return state.violate(self.device, format_args!("freed {kind:?} memory that it does not have"));
        };
        state.memory.pieces.remove(&start);
        if kind == Kind::Device {
            state.devices[self.device].allocated -= piece.len as u64;
        }
        if state.unordered(&Touch { bytes: start..start + piece.len, written: true }, None).is_some() {
            state.violate(self.device, format_args!("freed {kind:?} memory that an unfinished command uses"));
        } else if kind != Kind::Pinned {
            // SAFETY: it is a piece that `allocate` made, it has left the map, and no command uses it.
            unsafe { Memory::free(start, piece) };
        }
    }

    /// Runs what the marker follows, and perhaps other commands, until it is reached or all of that is held.
    fn approach(&self, state: &mut Guard<'_>, clock: &Clock) {
        let goal = state.random.bool().then_some((self.device, clock));
        while !state.devices[self.device].has_finished(clock) && self.world.step(state, goal) {}
    }

    fn conclude(&self, state: &mut Guard<'_>, clock: &Clock) -> Result<bool> {
        self.world.check_alive(state, self.device)?;
        let is_reached = state.devices[self.device].has_finished(clock);
        if is_reached {
            state.reveal(self.device, clock);
        }
        Ok(is_reached)
    }
}

impl State {
    /// The lane and clock of a live marker of this device.
    pub(super) fn place(&mut self, device: usize, marker: Marker) -> Result<(usize, Clock)> {
        if let Some(place) = self.markers.get(&marker.0).filter(|place| place.device == device) {
            return Ok((place.lane, place.clock.clone()));
        }
        self.violate(device, "used a marker that is released, or another device's");
        Err(Error::new(ErrorKind::Driver, "no such marker"))
    }
}

impl Driver for SimDriver {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let mut state = self.world.enter(self.device, Call::Allocate)?;
        if bytes as u64 > self.world.models[self.device].memory - state.devices[self.device].allocated {
            return Err(self.out_of_memory(bytes));
        }
        let start = self.allocate_in(&mut state, Kind::Device, bytes)?;
        state.devices[self.device].allocated += bytes as u64;
        Ok(Allocation(start))
    }

    unsafe fn free(&self, allocation: Allocation) {
        self.take_back(allocation.0, Kind::Device);
    }

    fn allocate_host(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut state = self.world.enter(self.device, Call::HostMemory)?;
        if !matches!(self.world.models[self.device].host_access, HostAccess::OwnPinned | HostAccess::Shared) {
            state.violate(self.device, "asked for host memory, of which it has none");
        }
        let start = self.allocate_in(&mut state, Kind::Host, bytes)?;
        NonNull::new(start as *mut u8).ok_or_else(|| self.out_of_memory(bytes))
    }

    unsafe fn free_host(&self, memory: NonNull<u8>) {
        self.take_back(memory.as_ptr() as usize, Kind::Host);
    }

    unsafe fn pin(&self, memory: NonNull<u8>, bytes: usize) -> Result<()> {
        let mut state = self.world.enter(self.device, Call::HostMemory)?;
        let start = memory.as_ptr() as usize;
        if state.memory.find(start).is_some() || state.memory.pieces.range(start..start + bytes).next().is_some() {
            // CUDA refuses this too, and it can happen by right: devices of two families may each try.
            return Err(Error::new(ErrorKind::Driver, "the memory is pinned already"));
        }
        state.memory.pieces.insert(start, Piece { device: self.device, kind: Kind::Pinned, len: bytes });
        Ok(())
    }

    unsafe fn unpin(&self, memory: NonNull<u8>) {
        self.take_back(memory.as_ptr() as usize, Kind::Pinned);
    }

    fn build(&self, source: &Source, _cache: &DiskCache) -> Result<Function> {
        drop(self.world.enter(self.device, Call::Build)?);
        let Code::Rust(body) = &source.code else {
            return Err(Error::new(ErrorKind::Unsupported, "a simulated device runs only Rust code"));
        };
        let on_host = Arc::new(host::function(body.clone()));
        let built = Built { device: self.device, name: source.name.clone(), on_host };
        Ok(Function { is_host_code: true, ..Function::new(model::limits(), None, Box::new(built)) })
    }

    /// A launch is one call of Rust code.
    fn resident_groups(&self, _: &Function, _: usize, _: u64) -> Result<usize> {
        Ok(usize::MAX)
    }

    fn new_lane(&self, timed: bool) -> Result<Box<dyn Lane>> {
        let mut state = self.world.enter(self.device, Call::NewLane)?;
        let lanes = &mut state.devices[self.device].lanes;
        let lane = lanes.iter().position(|lane| !lane.is_open).unwrap_or(lanes.len());
        if lane == lanes.len() {
            lanes.push(LaneState::default());
        }
        lanes[lane].is_open = true;
        Ok(Box::new(SimLane::new(self.world.clone(), self.device, lane, timed)))
    }

    unsafe fn is_reached(&self, marker: Marker) -> Result<bool> {
        let mut state = self.world.lock();
        let (_, clock) = state.place(self.device, marker)?;
        if state.random.bool() {
            self.approach(&mut state, &clock);
        } else {
            self.world.drift(&mut state);
        }
        self.conclude(&mut state, &clock)
    }

    unsafe fn wait(&self, marker: Marker) -> Result<()> {
        let mut state = self.world.lock();
        let (lane, clock) = state.place(self.device, marker)?;
        // A blocking call flushes, as in OpenCL.
        let lane_state = &mut state.devices[self.device].lanes[lane];
        lane_state.flushed = lane_state.flushed.max(clock.get(lane));
        loop {
            self.approach(&mut state, &clock);
            if self.conclude(&mut state, &clock)? {
                return Ok(());
            }
            self.world.changed.wait(&mut state);
        }
    }

    unsafe fn times(&self, marker: Marker) -> Option<Range<Instant>> {
        let mut state = self.world.lock();
        state.place(self.device, marker).ok()?;
        let place = &state.markers[&marker.0];
        Some(place.ended?.checked_sub(place.duration?)?..place.ended?)
    }

    unsafe fn release(&self, marker: Marker) {
        let mut state = self.world.lock();
        if state.place(self.device, marker).is_ok() {
            state.markers.remove(&marker.0);
        }
    }
}
