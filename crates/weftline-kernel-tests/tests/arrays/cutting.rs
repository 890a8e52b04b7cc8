//! Calls that are split between devices, or streamed through one.

use weftline::prelude::*;
use weftline::sim::{Model, Operation, Sent, Simulator};

use crate::support::*;

const ROWS: usize = 64;
/// A row is too long to be a small transfer, which may share a lane with kernels.
const COLUMNS: usize = 1 << 15;

#[kernel]
fn spread(weight: &u32, from: Near<u32, 2>, to: &mut u32) {
    *to = *weight + from[[-1, 0]] + from[[1, 0]];
}

fn simulated(devices: usize, builder: RuntimeBuilder) -> Result<(Simulator, Runtime, Vec<Device>)> {
    let simulator = Simulator::with_devices(0, vec![Model::default(); devices]);
    let runtime = builder.simulate(&simulator).build()?;
    let devices = (0..devices).map(|index| runtime.device(&format!("sim:{index}"))).collect::<Result<_>>()?;
    simulator.take_log();
    Ok((simulator, runtime, devices))
}

fn ones(runtime: &Runtime, rows: usize, columns: usize) -> Result<Array<u32, 2>> {
    runtime.buffer_from(&vec![1; rows * columns])?.shaped([rows, columns])
}

fn bytes(log: &[Sent], device: usize, operation: Operation) -> usize {
    log.iter().filter(|sent| (sent.device, sent.operation) == (device, operation)).map(|sent| sent.bytes).sum()
}

#[test]
fn halos_travel_while_the_interior_is_unfinished() -> Result<()> {
    for columns in [64, COLUMNS] {
        let (simulator, runtime, devices) = simulated(2, Runtime::builder())?;
        let queue = devices[0].new_queue().across(&devices)?;
        let [weight, a, b] = [(); 3].map(|()| ones(&runtime, 16, columns).unwrap());
        let both_steps = || {
            [(&a, &b), (&b, &a)].into_iter().try_for_each(|(from, to)| queue.run(spread(&weight, from, to)).map(drop))
        };
        both_steps()?;
        queue.run(spread(&weight, &a, &b))?;
        runtime.wait()?;
        simulator.take_log();

        // On each device, the interior needs the result of a kernel that cannot end.
        let gate = simulator.hold("step");
        for (device, row) in devices.iter().zip([3, 12]) {
            queue.on(device).run(step(0, weight.region([row..row + 1, 0..columns])))?;
        }
        both_steps()?;
        let log = sent_until(&simulator, |log| (0..2).all(|device| bytes(log, device, Operation::Upload) > 0));
        assert_eq!([0, 1].map(|device| bytes(&log, device, Operation::Upload)), [4 * columns; 2]);
        drop(gate);
        assert_eq!(a.to_vec()?, vec![31; 16 * columns]);
        assert_eq!(simulator.violations(), [""; 0]);
    }
    Ok(())
}

#[test]
fn pieces_arrive_and_leave_while_others_are_computed() -> Result<()> {
    let row = 4 * COLUMNS;
    let (simulator, runtime, devices) = simulated(1, Runtime::builder().device_memory_limit((ROWS * row / 4) as u64))?;
    let (array, gate) = (ones(&runtime, ROWS, COLUMNS)?, simulator.hold("step"));
    devices[0].new_queue().run(step(2, &array))?;
    // No kernel has ended, and yet at least half of the device's memory is filled.
    let mut log = sent_until(&simulator, |log| bytes(log, 0, Operation::Upload) >= ROWS * row / 8);
    drop(gate);
    runtime.wait()?;
    log.extend(simulator.take_log());
    let launches = || log.iter().enumerate().filter(|(_, sent)| sent.operation == Operation::Launch);
    assert!(launches().count() >= 16);
    assert!(bytes(&log[..launches().next_back().unwrap().0], 0, Operation::Download) >= ROWS * row / 2);
    let mut transfers = log.iter().filter(|sent| sent.bytes > 0);
    assert!(transfers.all(|transfer| launches().all(|(_, launch)| launch.lane != transfer.lane)));
    assert_eq!(bytes(&log, 0, Operation::Upload), ROWS * row);
    assert!(array.to_vec()? == vec![3; ROWS * COLUMNS]);
    Ok(())
}

#[test]
fn shares_follow_the_weights() -> Result<()> {
    let (simulator, runtime, devices) = simulated(3, Runtime::builder())?;
    let rows_of = |weights: [f64; 3]| {
        let queue = devices[0].new_queue().across_weighted(&Vec::from_iter(devices.iter().cloned().zip(weights)))?;
        queue.run(step(2, &ones(&runtime, 60, 4)?))?.wait()?;
        let log = simulator.take_log();
        Ok([0, 1, 2].map(|device| bytes(&log, device, Operation::Upload) / 16))
    };
    assert_eq!(rows_of([1.0; 3])?, [20; 3]);
    assert_eq!(rows_of([1.0, 3.0, 2.0])?, [10, 30, 20]);
    assert_eq!(rows_of([f64::MAX, f64::MIN_POSITIVE, f64::MAX])?, [30, 0, 30]);
    for weight in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_refused(rows_of([1.0, weight, 1.0]), ErrorKind::InvalidArgument, &["sim:1", "weight"]);
    }
    assert_refused(devices[0].new_queue().across(&[]), ErrorKind::InvalidArgument, &["at least one"]);
    let foreign = [Runtime::new()?.default_device()];
    assert_refused(devices[0].new_queue().across(&foreign), ErrorKind::InvalidArgument, &["another runtime"]);
    Ok(())
}

#[test]
fn a_recorded_split_moves_only_halos() -> Result<()> {
    let (simulator, runtime, devices) = simulated(2, Runtime::builder())?;
    let [weight, a, b] = [(); 3].map(|()| ones(&runtime, 32, 100).unwrap());
    let graph = devices[0].new_queue().across(&devices)?.record(|queue| {
        queue.run(spread(&weight, a.wrapping(), &b))?;
        queue.run(spread(&weight, b.wrapping(), &a)).map(drop)
    })?;
    graph.replay()?.wait()?;
    simulator.take_log();
    graph.replay()?.wait()?;
    let log = simulator.take_log();
    for operation in [Operation::Upload, Operation::Download] {
        assert_eq!([0, 1].map(|device| bytes(&log, device, operation)), [2 * 2 * 400; 2]);
    }
    assert_eq!(a.to_vec()?, [31; 3200]);
    Ok(())
}

#[test]
fn a_kernel_with_atomics_stays_whole_on_the_first_device() -> Result<()> {
    #[kernel]
    fn count(x: &u32, total: &[Atomic<u32>]) {
        total[0].fetch_add(*x);
    }
    let (simulator, runtime, devices) = simulated(2, Runtime::builder())?;
    let total = runtime.zeros(1)?;
    devices[0]
        .new_queue()
        .across(&[devices[1].clone(), devices[0].clone()])?
        .run(count(&ones(&runtime, 9, 9)?, &total))?;
    assert_eq!(total.to_vec()?, [81]);
    assert!(simulator.take_log().iter().all(|sent| sent.device == 1));
    Ok(())
}

#[test]
fn what_cannot_be_cut_small_enough_names_its_argument() -> Result<()> {
    #[kernel]
    fn look_up(first: &[u32], second: &[u32], x: &mut u32) {
        *x = first[*x as usize] + second[*x as usize];
    }
    let (_, runtime, devices) = simulated(1, Runtime::builder().device_memory_limit(64 << 10))?;
    let (queue, x) = (devices[0].new_queue(), runtime.buffer_from(&[1; 20_000])?);
    let (table, wide) =
        (runtime.buffer_from(&counting(20_000))?.named("table"), ones(&runtime, 2, 20_000)?.named("wide"));
    let call = || look_up(table.slice(..10), &table, &x);
    let parts = ["`second`", "`table`", "80000 bytes", "sim:0", "65536 bytes", "cutting.rs"];
    assert_refused(queue.run(call()), ErrorKind::OutOfMemory, &parts);
    assert_refused(queue.record(|queue| queue.run(call()).map(drop)), ErrorKind::OutOfMemory, &parts);
    assert_refused(queue.run(step(2, &wide)), ErrorKind::OutOfMemory, &["`x`", "[0..1, 0..20000] of buffer `wide`"]);
    // Data that two arguments share is on the device once.
    queue.run(look_up(table.slice(..10_000), table.slice(..10_000), &x))?;
    assert_eq!(x.to_vec()?, [2; 20_000]);
    Ok(())
}

#[test]
fn a_call_is_streamed_through_a_device_that_has_less_than_it_says() -> Result<()> {
    let simulator = Simulator::with_devices(0, [Model::default().memory(4 << 20).claimed_memory(12 << 20)]);
    let (runtime, queue) = start_with(Runtime::builder().simulate(&simulator))?;
    let array = ones(&runtime, ROWS, COLUMNS)?;
    queue.run(step(2, &array))?;
    assert!(array.to_vec()? == vec![3; ROWS * COLUMNS]);
    Ok(())
}
