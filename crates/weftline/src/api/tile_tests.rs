//! Tiles as the layers above `pitched` use them, on the device under test and on simulated ones.

use super::pitched::Tile;
use super::{Element, PendingSnapshot, Runtime, label};
use crate::plan::Strided;
use crate::sim::{Model, Simulator};

fn agrees_with_a_vector<T: Element + PartialEq + std::fmt::Debug>(runtime: &Runtime, make: impl Fn(u64) -> T) {
    const LEN: usize = 600;
    let (mut random, size, label) = (fastrand::Rng::with_seed(1), size_of::<T>(), label("tile"));
    let queues: Vec<_> = runtime.devices().iter().map(|device| device.new_queue()).collect();
    let (buffer, mut model) = (runtime.zeros::<T>(LEN).unwrap(), [T::zeroed(); LEN]);
    let elements =
        |tile: &Tile| -> Vec<usize> { tile.bytes.rows().flat_map(|row| row.start / size..row.end / size).collect() };
    for step in 1..300 {
        let [width, rows, slices] = [random.usize(..7), random.usize(1..9), random.usize(1..4)];
        let [from, to] = [(); 2].map(|()| {
            let pitch = [[6, 10][random.usize(..2)] * size, [80, 83][random.usize(..2)] * size];
            let bytes = Strided { start: random.usize(..300) * size, extent: [width * size, rows, slices], pitch };
            Tile { buffer: buffer.core.clone(), bytes }
        });
        let (queue, count) = (&queues[random.usize(..queues.len())], width * rows * slices);
        let old: Vec<T> = elements(&from).into_iter().map(|at| model[at]).collect();
        let read = PendingSnapshot::<T>::start(&from.buffer, Ok(from.bytes), label);
        let new = match random.u8(..3) {
            0 => queue.copy_tile(&from, &to, label).map(|_| old.clone()),
            1 => queue.fill_tile(&to, make(step % 3), label).map(|_| vec![make(step % 3); count]),
            _ => {
                let data: Vec<T> = (0..count as u64).map(|at| make(1000 * step + at)).collect();
                queue.upload_tile(&data, &to, label).map(|_| data)
            }
        };
        elements(&to).into_iter().zip(new.unwrap()).for_each(|(at, value)| model[at] = value);
        assert_eq!(read.wait().unwrap()[..], old);
    }
    assert_eq!(buffer.to_vec().unwrap(), model);
}

#[test]
fn copies_fills_uploads_and_reads_of_tiles_agree_with_a_vector() {
    let simulator = Simulator::with_devices(1, [Model::default(), Model::default(), Model::default().peer(false)]);
    for builder in [Runtime::builder().simulate(&simulator), Runtime::builder().zero_copy(false)] {
        let runtime = builder.build().unwrap();
        agrees_with_a_vector(&runtime, |value| value as u16);
        agrees_with_a_vector(&runtime, |value| value);
    }
    assert_eq!(simulator.violations(), [""; 0]);
}
