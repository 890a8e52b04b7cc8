//! Running one launch again and again on memory of its own, outside any runtime, while the caller waits.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Allocation, Command, Driver, Lane, Launch, Mark, Region, Route, Work, enqueue_in_order, host};
use crate::error::Result;

/// That of all storage, which Rust code relies on.
const ALIGNMENT: usize = 128;

/// One of a launch's ranges: some bytes of one of the arrays that it is run on.
#[derive(Clone)]
pub(crate) struct Part {
    pub array: usize,
    pub bytes: Range<usize>,
    pub written: bool,
}

/// Each array has one address for as long as this lives.
pub(crate) struct Alone<'a> {
    /// `None` for the host.
    device: Option<(&'a dyn Driver, Box<dyn Lane>)>,
    arrays: Vec<Region>,
    /// What holds the arrays on the host.
    host_memory: Vec<Vec<u8>>,
}

impl<'a> Alone<'a> {
    /// With arrays of these lengths, of which none is zero.
    pub fn new(driver: Option<&'a dyn Driver>, lengths: impl Iterator<Item = usize>) -> Result<Self> {
        let device = driver.map(|driver| driver.new_lane(false).map(|lane| (driver, lane))).transpose()?;
        let mut alone = Self { device, arrays: Vec::new(), host_memory: Vec::new() };
        for len in lengths {
            let allocation = match driver {
                Some(driver) => driver.allocate(len)?,
                None => {
                    let memory = alone.host_memory.push_mut(vec![0; len + ALIGNMENT]);
                    Allocation((memory.as_mut_ptr() as usize).next_multiple_of(ALIGNMENT))
                }
            };
            alone.arrays.push(Region { allocation, len, written: true, ..Region::default() });
        }
        Ok(alone)
    }

    /// Fills the arrays with `contents`, runs the launch, and leaves in `contents` what they then hold.
    ///
    /// # Safety
    /// The launch is for this device, and on these contents it keeps within the arrays. No written part overlaps another,
    /// if it is Rust code. Each of `contents` is as long as its array.
    pub unsafe fn run(&mut self, launch: &Launch, parts: &[Part], contents: &mut [Vec<u8>]) -> Result<()> {
        let on_host = |bytes: &mut Vec<u8>| Region {
            allocation: Allocation(bytes.as_mut_ptr() as usize),
            len: bytes.len(),
            written: true,
            ..Region::default()
        };
        let pairs: Vec<_> = contents.iter_mut().map(on_host).zip(self.arrays.iter().copied()).collect();
        let copy = |route, from: &Region, to: &Region| Command {
            work: Work::Copy(route),
            regions: SmallVec::from_slice(&[Region { written: false, ..*from }, *to]),
        };
        let region = |Part { array, bytes, written }: &Part| match bytes.len() {
            0 => Region { written: *written, ..Region::default() },
            len => Region { offset: bytes.start, len, written: *written, ..self.arrays[*array] },
        };
        let mut commands: Vec<_> = pairs.iter().map(|(host, array)| copy(Route::Up, host, array)).collect();
        commands.push(Command { work: Work::Launch(launch.clone()), regions: parts.iter().map(region).collect() });
        commands.extend(pairs.iter().map(|(host, array)| copy(Route::Down, array, host)));

        let Some((driver, lane)) = &mut self.device else {
            // SAFETY: the caller's promise, and all this memory is live and this call's alone.
            return commands.iter().try_for_each(|command| unsafe { host::run(command) });
        };
        // SAFETY: as above, and what was sent has ended before this returns, unless the device is lost.
        unsafe {
            let sent = commands.iter().try_for_each(|command| lane.enqueue(command, None).map(drop));
            let marker = enqueue_in_order(&mut **lane, &[Command::default()], Mark::Done)?;
            let done = lane.flush().and_then(|()| driver.wait(marker));
            driver.release(marker);
            sent.and(done)
        }
    }
}

impl Drop for Alone<'_> {
    fn drop(&mut self) {
        if let Some((driver, _)) = &self.device {
            // SAFETY: this device allocated each, and every run has ended.
            self.arrays.iter().for_each(|array| unsafe { driver.free(array.allocation) });
        }
    }
}
