//! Latency: the host writes a small buffer, a kernel adds one, and the host reads the result before it goes on.

use anyhow::Result;

use super::pattern::LEN;
use super::{BY_HAND, WEFTLINE, check};
use crate::bench::kernels::{Functions, Kernels, grid};
use crate::bench::raw::{Argument, Launch};
use crate::bench::report::Row;
use crate::bench::timing::Stopwatch;
use crate::bench::{Bench, Session};

fn value(trip: usize, index: usize) -> u32 {
    (3 * trip + index) as u32
}

fn write(trip: usize, values: &mut [u32]) {
    values.iter_mut().enumerate().for_each(|(index, slot)| *slot = value(trip, index));
}

pub fn run(bench: &Bench, name: &str) -> Result<Row> {
    let trips = bench.tasks(2000, 1000);

    let (Session { runtime, queue, .. }, kernels) = (bench.session()?, Kernels::new());
    let mut buffer = runtime.zeros::<u32>(LEN)?;
    let weftline = || {
        let stopwatch = Stopwatch::start();
        for trip in 0..trips {
            write(trip, &mut buffer.host_discard_write(..)?);
            // SAFETY: there is one work-item for each element.
            unsafe { queue.launch(&kernels.increment, grid(LEN, LEN), buffer.read_write(..)) }?;
            check(WEFTLINE, &buffer.host_read(..)?, LEN, |index| value(trip, index + 1))?;
        }
        stopwatch.finish(|| queue.wait())
    };

    let (mut driver, bytes) = (bench.driver()?, LEN * size_of::<u32>());
    let (stream, memory, pinned) = (driver.stream()?, driver.allocate(bytes)?, driver.allocate_pinned(bytes)?);
    let launch = Launch::new(Functions::build(&mut *driver)?.increment, LEN, LEN, [Argument::Memory(memory)]);
    let by_hand = || {
        let stopwatch = Stopwatch::start();
        for trip in 0..trips {
            // SAFETY: the sizes agree, one stream orders the work, and the host touches the memory while it is idle.
            unsafe {
                write(trip, pinned.slice());
                driver.upload(stream, pinned, memory)?;
                driver.launch(stream, &launch)?;
                driver.download(stream, memory, pinned)?;
                driver.wait(stream)?;
                check(BY_HAND, pinned.slice(), LEN, |index| value(trip, index + 1))?;
            }
        }
        stopwatch.finish(|| driver.wait(stream))
    };

    Ok(Row { submit_us: None, ..Row::compared(name, "trip", trips, bench.compare(weftline, by_hand)?) })
}
