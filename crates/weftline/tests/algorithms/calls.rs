//! What all the algorithms promise as commands.

use weftline::ErrorKind::*;
use weftline::algorithms::*;
use weftline::{Buffer, Queue, Result, Runtime};

use crate::support::*;

/// Buffers for one call of each algorithm, every one of which feeds the next.
struct Chain {
    input: Buffer<u32>,
    sums: Buffer<u32>,
    flags: Buffer<u8>,
    kept: Buffer<f32>,
    weights: Buffer<f32>,
    count: Buffer<u32>,
    bins: Buffer<u32>,
}

const LEN: usize = 15_000;

impl Chain {
    fn new(runtime: &Runtime) -> Result<Self> {
        Ok(Self {
            input: runtime.buffer_from(&noise(LEN))?,
            sums: runtime.zeros(LEN)?,
            flags: runtime.buffer_from(&drawn_from(&[0, 1], LEN))?,
            kept: runtime.zeros(LEN)?,
            weights: runtime.buffer_from(&noise(LEN))?,
            count: runtime.zeros(1)?,
            bins: runtime.zeros(4)?,
        })
    }

    fn submit(&self, queue: &Queue) -> Result<()> {
        inclusive_scan(queue, &self.input, &self.sums)?;
        sort(queue, &self.sums)?;
        histogram(queue, &self.sums, .., &self.bins)?;
        compact(queue, &self.weights, &self.flags, &self.kept, &self.count).map(drop)
    }

    fn check(&self) -> Result<()> {
        let mut sums = self.input.to_vec()?;
        (1..LEN).for_each(|at| sums[at] = sums[at].wrapping_add(sums[at - 1]));
        sums.sort_unstable();
        assert_same(&self.sums.to_vec()?, &sums);
        assert_eq!(
            self.bins.to_vec()?,
            [0, 1, 2, 3].map(|bin| sums.iter().filter(|sum| *sum >> 30 == bin).count() as u32)
        );
        let pairs = self.weights.to_vec()?.into_iter().zip(self.flags.to_vec()?);
        let kept: Vec<f32> = pairs.filter_map(|(weight, flag)| (flag != 0).then_some(weight)).collect();
        assert_same(&self.kept.host_read(..self.count.to_vec()?[0] as usize)?, &kept);
        Ok(())
    }
}

#[test]
fn calls_wait_for_nothing_and_bring_nothing_to_the_host() -> Result<()> {
    let (runtime, queue) = start();
    let (chain, (open, gate)) = (Chain::new(&runtime)?, std::sync::mpsc::channel());
    queue.host_task(chain.input.read_write(..), move |input| input[0] = gate.recv().unwrap_or(0))?;
    chain.submit(&queue)?;
    open.send(5).unwrap();
    runtime.wait()?;
    assert_eq!(runtime.stats().bytes_to_host, 0);
    assert_eq!(chain.input.host_read(..1)?[0], 5);
    chain.check()
}

#[test]
fn a_recording_replays_on_new_values_and_other_buffers() -> Result<()> {
    let (runtime, queue) = start();
    let (mut chain, other) = (Chain::new(&runtime)?, runtime.buffer_from(&vec![1 << 20; LEN])?);
    let mut graph = queue.record(|queue| chain.submit(queue))?;
    assert_eq!(chain.count.to_vec()?, [0]);
    for round in 1..4 {
        queue.upload(&noise(LEN + round)[..LEN], chain.input.discard_write(..))?;
        queue.upload(&drawn_from(&[0, 1, 1], LEN + round)[..LEN], chain.flags.discard_write(..))?;
        graph.replay()?;
        chain.check()?;
    }
    graph.rebind(&chain.input, &other)?;
    graph.replay()?;
    chain.input = other;
    chain.check()
}

#[test]
fn the_kernels_keep_to_their_ranges_and_work_in_shared_memory() -> Result<()> {
    for builder in [builder().check(true), builder().zero_copy(true)] {
        let (runtime, queue) = start_from(builder);
        let chain = Chain::new(&runtime)?;
        chain.submit(&queue)?;
        runtime.wait()?;
        chain.check()?;
    }
    Ok(())
}

#[test]
fn a_failed_input_poisons_only_what_is_made_from_it() -> Result<()> {
    let (runtime, queue) = start();
    let chain = Chain::new(&runtime)?;
    queue.host_task(chain.input.read_write(..), |_| Err::<(), _>("no input"))?;
    chain.submit(&queue)?;
    assert!(chain.bins.to_vec().unwrap_err().to_string().contains("no input"));
    assert!(chain.count.to_vec()?[0] > 0);
    queue.fill(chain.input.discard_write(..), 1)?;
    chain.submit(&queue)?;
    chain.check()
}

#[test]
fn a_bad_call_is_refused_and_changes_nothing() -> Result<()> {
    let (runtime, q) = start();
    let (a, b) = (runtime.buffer_from(&[3u32, 2, 1])?.named("a"), runtime.buffer_from(&[9u32, 8])?.named("b"));
    let (c, one, none) = (runtime.buffer_from(&[7u32; 3])?, runtime.zeros::<u32>(1)?, runtime.zeros::<u32>(0)?);
    let (x, foreign) = (runtime.zeros::<f32>(3)?, start().0.zeros::<u32>(0)?);
    refused(inclusive_scan(&q, &a, &b), LengthMismatch, &["`inclusive_scan`", "3 elements of buffer `a`", "has 2"]);
    refused(exclusive_scan(&q, &a, &a), Aliased, &["`exclusive_scan`", "`a`"]);
    refused(sort(&q, &foreign), InvalidArgument, &["`sort`", "another runtime"]);
    refused(sort_by_key(&q, &a, &b), LengthMismatch, &["`keys` has 3", "`values` has 2"]);
    refused(sort_by_key(&q, &a, &a), Aliased, &["`sort_by_key`"]);
    refused(compact(&q, &a, &b, &c, &one), LengthMismatch, &["`flags` has 2"]);
    refused(compact(&q, &a, &a, &b, &one), LengthMismatch, &["`to` has 2"]);
    refused(compact(&q, &a, &a, &c, &b), LengthMismatch, &["`count` has 2"]);
    refused(compact(&q, &a, &c, &a, &one), Aliased, &["`compact`"]);
    refused(histogram(&q, &a, .., &a), Aliased, &["`histogram`"]);
    refused(histogram(&q, &a, .., &none), InvalidArgument, &["0 bins"]);
    refused(histogram(&q, &a, 4..4, &b), InvalidArgument, &["4..4", "empty"]);
    refused(histogram(&q, &a, ..0, &b), InvalidArgument, &["..0", "empty"]);
    refused(histogram(&q, &x, 1.0..=0.5, &b), InvalidArgument, &["1.0..=0.5", "empty"]);
    refused(histogram(&q, &x, 0.0.., &b), InvalidArgument, &["finite"]);
    refused(histogram(&q, &x, f32::NAN..1.0, &b), InvalidArgument, &["NaN..1.0", "finite"]);
    refused(histogram(&q, &x, f32::MIN..f32::MAX, &b), InvalidArgument, &["wider"]);
    refused(histogram(&q, &x, 1.0..=1.0, &b), InvalidArgument, &["2 bins", "narrow"]);
    let (many, signed) = (runtime.zeros::<u8>(1 << 31)?, runtime.zeros::<i32>(1)?);
    refused(histogram(&q, &many, .., &signed), InvalidArgument, &["2147483648 elements", "2147483647"]);
    assert_eq!((a.to_vec()?, b.to_vec()?, c.to_vec()?), (vec![3, 2, 1], vec![9, 8], vec![7; 3]));
    Ok(())
}

#[test]
fn a_sort_with_no_room_is_refused_and_leaves_the_keys() -> Result<()> {
    let simulator = weftline::sim::Simulator::with_devices(0, [Default::default()]);
    let has_own_memory = !start().1.device().shares_host_memory();
    let builder = if has_own_memory { builder() } else { Runtime::builder().simulate(&simulator) };
    let (runtime, queue) = start_from(builder.zero_copy(false).device_memory_limit(1 << 20));
    let keys = noise::<u32>(100_000);
    let buffers = (runtime.buffer_from(&keys)?, runtime.buffer_from(&keys)?);
    refused(sort_by_key(&queue, &buffers.0, &buffers.1), OutOfMemory, &[]);
    assert_same(&buffers.0.to_vec()?, &keys);
    Ok(())
}
