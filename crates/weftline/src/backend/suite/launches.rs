//! Launches, alone, in batches and in graphs, with their markers and faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytemuck::{bytes_of, cast_slice};

use super::rig::*;
use crate::backend::*;
use crate::error::{Error, ErrorKind};

fn read_only(region: Region) -> Region {
    Region { written: false, ..region }
}

fn step(x: u32, by: u32) -> u32 {
    x.wrapping_mul(3).wrapping_add(by)
}

pub fn a_kernel_sees_each_range_from_index_zero(rig: &mut Rig) {
    let add = rig.build("add", ADD);
    let mut expected: Vec<u32> = (0..1024).collect();
    let all = rig.upload(&expected);
    for (from, to) in [(0, 256), (256, 0), (1, 513), (512, 3), (7, 768)].repeat(100) {
        rig.send(&launch(&add, &[read_only(part(all, from * 4, 40)), part(all, to * 4, 40)], &[]));
        (0..10).for_each(|at| expected[to + at] = expected[to + at].wrapping_add(expected[from + at]));
    }
    assert_eq!(rig.download::<u32>(all), expected);
}

pub fn values_local_memory_and_empty_ranges_arrive(rig: &mut Rig) {
    use Argument::*;
    let function = rig.build("mixed", MIXED);
    let out = rig.upload(&[0u32; 3]);
    let nearly_all = (function.limits.local_bytes - function.limits.static_local_bytes).min(200_000) as u32 / 4 - 256;
    for (words, other, mark) in
        [(3, Region::default(), 0), (3, rig.upload(&[0u32]), 500), (nearly_all, Region::default(), 0)]
    {
        let list = [Value(1), Count(2), Range, Range, Value(12), Value(4), Local(0), Local(3), Local(words * 4)];
        let values = [&[7], cast_slice(&[1u32, 2, 30]), bytes_of(&(words - 1))].concat();
        let geometry = Geometry::new([3, 1, 1], Some([3, 1, 1]), 1);
        let arguments = Arguments { list: list[..].into(), values: values.into() };
        rig.send(&command(Work::Launch(Launch { function: function.clone(), geometry, arguments }), &[out, other]));
        assert_eq!(rig.download::<u32>(out), [7032 + mark, 7031 + mark, 7030 + mark]);
    }
    let sizes: Vec<_> = function.parameters.as_ref().unwrap().iter().map(|parameter| parameter.size).collect();
    assert_eq!((sizes[0], sizes[3].unwrap_or(12), sizes[4]), (Some(1), 12, Some(4)));
}

pub fn lanes_share_an_allocation_and_wait_for_each_other(rig: &mut Rig) {
    let (advance, all) = (rig.build("advance", STEP), rig.upload(&[1u32; 9]));
    let mut lanes: Vec<_> = (0..3).map(|_| rig.driver.new_lane(false).unwrap()).collect();
    let mut last: [Option<Marker>; 3] = [None; 3];
    for round in 0..30 {
        // Each third of the allocation moves on to the next lane in every round.
        for (third, last) in last.iter_mut().enumerate() {
            let lane = &mut *lanes[(third + round) % 3];
            if let Some(marker) = *last {
                // SAFETY: the marker is of this device, and has not been released.
                unsafe { lane.wait_for(marker) }.unwrap();
                // SAFETY: it is replaced below.
                unsafe { rig.driver.release(marker) };
            }
            *last = send(lane, &launch(&advance, &[part(all, third * 12, 12)], &[round as u32]), Some(Mark::Done));
            lane.flush().unwrap();
        }
    }
    last.into_iter().flatten().for_each(|marker| rig.finish(marker));
    assert_eq!(rig.download::<u32>(all), [(0..30).fold(1, step); 9]);
}

pub fn threads_launch_one_function_at_once(rig: &mut Rig) {
    let advance = &rig.build("advance", STEP);
    let regions = [0, 1, 2, 3].map(|thread: u32| rig.upload(&[thread]));
    std::thread::scope(|scope| {
        for region in regions {
            let driver = rig.driver.clone();
            scope.spawn(move || {
                let mut rig = Rig::new(driver);
                (0..100).for_each(|by| rig.send(&launch(advance, &[region], &[by])));
                rig.run(&Command::default());
            });
        }
    });
    for (thread, region) in (0..).zip(regions) {
        assert_eq!(rig.download::<u32>(region), [(0..100).fold(thread, step)]);
    }
}

pub fn batches_of_every_length_run_in_order(rig: &mut Rig) {
    let (advance, add) = (rig.build("advance", STEP), rig.build("add", ADD));
    let (x, one) = (rig.upload(&[0u32; 2]), read_only(rig.upload(&[1u32; 2])));
    let (mut expected, mut random) = ([0; 2], 1u32);
    // Lengths that come often may be sent in another way than rare ones.
    for length in (2..=MAX_BATCH).chain([7; 12]) {
        let mut next = || {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let (words, by) = (1 + (random >> 31) as usize, random >> 20 & 3);
            expected[..words]
                .iter_mut()
                .for_each(|x| *x = if by == 0 { u32::wrapping_add(*x, 1) } else { step(*x, by) });
            match by {
                0 => launch(&add, &[part(one, 0, words * 4), x], &[]),
                _ => launch(&advance, &[part(x, 0, words * 4)], &[by]),
            }
        };
        let launches: Vec<_> = (0..length).map(|_| next()).collect();
        // SAFETY: the regions outlive the download below, and the marker is not used again.
        unsafe {
            match rig.lane.enqueue_batch(&launches, [Mark::Done, Mark::Timed][length % 2]).unwrap() {
                Some(marker) => rig.driver.release(marker),
                None => launches.iter().for_each(|launch| rig.send(launch)),
            }
        }
    }
    assert_eq!(rig.download::<u32>(x), expected);
}

pub fn a_graph_follows_its_edges_and_its_changes(rig: &mut Rig) {
    let (advance, add) = (rig.build("advance", STEP), rig.build("add", ADD));
    let [a, b, c, d] = [(); 4].map(|()| rig.upload(&[0u32; 4]));
    let diamond = |seed: u32, by, [a, b]: [Region; 2]| {
        [
            command(Work::Fill(Pattern { bytes: seed.to_ne_bytes(), width: 4 }), &[a]),
            command(Work::Copy(Route::Within), &[a, b]),
            launch(&advance, &[a], &[by]),
            launch(&advance, &[b], &[1]),
            launch(&add, &[read_only(a), b], &[]),
        ]
    };
    let edges = [vec![], vec![0], vec![1, 0], vec![1], vec![2, 3, 2]];
    let shorter = [part(c, 4, 8), part(d, 4, 8)];
    let replays: [(_, _, _, &[u32]); 5] = [
        (5, 2, [a, b], &[]),
        (5, 2, [a, b], &[]),
        (6, 9, [a, b], &[0, 2]),
        (7, 9, [c, d], &[0, 1, 2, 3, 4]),
        (8, 9, shorter, &[0, 1, 2, 3, 4]),
    ];
    let mut native = None;
    for (seed, by, regions, changed) in replays {
        rig.lane = rig.driver.new_lane(true).unwrap();
        let graph = GraphView { commands: &diamond(seed, by, regions), edges: &edges, changed };
        // SAFETY: the regions outlive the wait.
        let marker = unsafe { rig.lane.enqueue_graph(graph, &mut native, Mark::Timed) }.unwrap();
        if seed == 8 {
            native = None;
        }
        rig.finish(marker);
        assert_eq!(rig.download::<u32>(regions[1]), vec![step(seed, by) + step(seed, 1); regions[1].len / 4]);
    }
}

pub fn a_function_may_be_dropped_while_it_runs(rig: &mut Rig) {
    let x = rig.upload(&[0u32]);
    for _ in 0..3 {
        let advance = rig.build("advance", STEP);
        (0..50).for_each(|by| rig.send(&launch(&advance, &[x], &[by])));
    }
    assert_eq!(rig.download::<u32>(x), [(0..150).map(|by| by % 50).fold(0, step)]);
}

pub fn timed_markers_lie_between_sending_and_waiting(rig: &mut Rig) {
    let (advance, x) = (rig.build("advance", STEP), rig.upload(&[0u32; 2048]));
    for command in [launch(&advance, &[x], &[1]), launch(&advance, &[part(x, 4, 8000)], &[1])] {
        let before = Instant::now();
        let marker = send(&mut *rig.lane, &command, Some(Mark::Timed)).unwrap();
        rig.lane.flush().unwrap();
        // SAFETY: the marker is of this device, and has not been released.
        unsafe { rig.driver.wait(marker) }.unwrap();
        let (after, slack) = (Instant::now(), Duration::from_millis(1));
        // SAFETY: the marker is of this device, and has not been released.
        let ran = unsafe { rig.driver.times(marker) }.unwrap();
        assert!(
            before - slack <= ran.start && ran.start < ran.end && ran.end <= after + slack,
            "{before:?} {ran:?} {after:?}"
        );
        rig.finish(marker);
    }
}

pub fn a_native_call_keeps_values_and_reports_its_error(rig: &mut Rig) {
    struct Handle(Arc<AtomicBool>);
    impl Drop for Handle {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let dropped = Arc::new(AtomicBool::new(false));
    let flag = dropped.clone();
    let call = Work::Native(Arc::new(move |lane| {
        if !lane.locals().is_empty() {
            return Err(Error::new(ErrorKind::TaskFailed, "called twice"));
        }
        lane.locals().push(Box::new(Handle(flag.clone())));
        Ok(())
    }));
    let call = command(call, &[rig.upload(&[0u8]), Region::default()]);
    rig.run(&call);
    // SAFETY: the call sends nothing.
    assert_eq!(unsafe { rig.lane.enqueue(&call, Some(Mark::Done)) }.unwrap_err().kind(), ErrorKind::TaskFailed);
    rig.run(&Command::default());
    assert!(!dropped.load(Ordering::Relaxed));
    rig.lane = rig.driver.new_lane(false).unwrap();
    assert!(dropped.load(Ordering::Relaxed));
}

const CHECKED: &str = "
KERNEL void checked(GLOBAL uint* x, uint site, GLOBAL uint* fault) {
    x[INDEX] += 1;
    if (site != 0 && CLAIM(fault, 0, site) == 0) { fault[2] = site * 2; fault[3] = 0; }
}";

pub fn each_fault_is_reported_for_its_own_launch(rig: &mut Rig) {
    let mut checked = Arc::into_inner(rig.build("checked", CHECKED)).unwrap();
    checked.explain_fault = Some(Arc::new(|record| format!("{} {}", record.site, record.values[0])));
    let (checked, x) = (Arc::new(checked), rig.upload(&[0u32; 5000]));
    let (mut native, mut random, mut launched) = (None, fastrand::Rng::with_seed(1), 0);
    // Enough launches for pages of records to be used again. Several calls are in flight at once.
    for _ in 0..12 {
        let mut calls = Vec::new();
        for (form, length) in
            [("singly", 40), ("batch", random.usize(2..=MAX_BATCH)), ("graph", 70), ("graph", 70), ("singly", 1)]
        {
            let sites: Vec<u32> = (0..length).map(|_| random.u32(..100).saturating_sub(90)).collect();
            let launch = |site: &u32| {
                let mut command = launch(&checked, &[if length == 1 { x } else { part(x, 0, 8) }], &[*site]);
                let Work::Launch(Launch { arguments, .. }) = &mut command.work else { unreachable!() };
                arguments.list.push(Argument::Fault);
                command
            };
            let commands: Vec<_> = sites.iter().map(launch).collect();
            let changed: Vec<_> = (0..length as u32).collect();
            let edges: Vec<_> = changed.iter().map(|index| Vec::from_iter(index.checked_sub(1))).collect();
            let (lane, graph) = (&mut *rig.lane, GraphView { commands: &commands, edges: &edges, changed: &changed });
            let mark = [Mark::Done, Mark::Timed][random.usize(..2)];
            // SAFETY: the region outlives the wait below.
            let mut marker = unsafe {
                match form {
                    "batch" => lane.enqueue_batch(&commands, mark).unwrap(),
                    "graph" => Some(lane.enqueue_graph(graph, &mut native, mark).unwrap()),
                    _ => None,
                }
            };
            let mut reports = Vec::from_iter(lane.take_fault_report().map(|report| (0, report)));
            for (index, command) in commands.iter().enumerate().take(if marker.is_none() { length } else { 0 }) {
                marker = send(lane, command, (index + 1 == length).then_some(mark));
                reports.push((index, lane.take_fault_report().unwrap()));
            }
            launched += length as u32;
            calls.push((form, sites, marker.unwrap(), reports));
        }
        for (form, sites, marker, reports) in calls {
            rig.finish(marker);
            let mut found = Vec::new();
            for (first, report) in reports {
                // SAFETY: the call's marker has been reached.
                found
                    .extend(unsafe { report.faults() }.iter().map(|(index, error)| (first + index, error.to_string())));
            }
            let faulty = sites.into_iter().enumerate().filter(|(_, site)| *site != 0);
            assert_eq!(
                found,
                Vec::from_iter(faulty.map(|(index, site)| (index, format!("{site} {}", site * 2)))),
                "{form}"
            );
        }
    }
    assert_eq!(rig.download::<u32>(part(x, 0, 12)), [launched, launched, 12]);
}
