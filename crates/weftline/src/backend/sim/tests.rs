//! The simulator must notice each misuse, or the tests that rely on it prove nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::ErrorKind;
use crate::backend::*;
use crate::sim::{Call, Model, Simulator};

struct Rig {
    sim: Simulator,
    driver: Arc<dyn Driver>,
    lanes: [Box<dyn Lane>; 2],
    memory: Allocation,
}

fn rig(seed: u64) -> Rig {
    let sim = Simulator::with_devices(seed, [Model::default().memory(1024).lanes(2, 4)]);
    let driver = sim.drivers().remove(0);
    let lanes = [driver.new_lane(false).unwrap(), driver.new_lane(false).unwrap()];
    Rig { memory: driver.allocate(64).unwrap(), sim, driver, lanes }
}

impl Rig {
    fn fill(&self, offset: usize, value: u8) -> Command {
        let region = Region { allocation: self.memory, offset, len: 4, written: true, has_gaps: false };
        Command { work: Work::Fill(Pattern { bytes: [value; 4], width: 1 }), regions: [region].into_iter().collect() }
    }

    fn send(&mut self, lane: usize, offset: usize, value: u8) -> crate::Result<Marker> {
        let command = self.fill(offset, value);
        // SAFETY: the simulator refuses memory that is not its own, and only this thread runs commands.
        let marker = unsafe { self.lanes[lane].enqueue(&command, Some(Mark::Done)) }?;
        self.lanes[lane].flush()?;
        Ok(marker.unwrap())
    }

    fn send_graph(&mut self, graph: GraphView<'_>, native: &mut NativeGraph) -> crate::Result<()> {
        // SAFETY: as in `send`.
        unsafe { self.driver.wait(self.lanes[0].enqueue_graph(graph, native, Mark::Done)?) }
    }

    fn first_byte(&self) -> u8 {
        // SAFETY: the allocation is live, initialised host memory, and no command is running.
        unsafe { *(self.memory.0 as *const u8) }
    }

    #[track_caller]
    fn assert_noted(&self, what: &str) {
        let violations = self.sim.violations();
        assert!(violations.len() == 1 && violations[0].contains(what), "{violations:?}");
    }
}

#[test]
fn unordered_writes_are_noted_and_end_in_either_order() {
    let last_writers = (0..32).map(|seed| {
        let mut rig = rig(seed);
        let markers = [rig.send(0, 0, 1).unwrap(), rig.send(1, 0, 2).unwrap()];
        // SAFETY: the marker is of this device, and has not been released.
        markers.iter().for_each(|&marker| while !unsafe { rig.driver.is_reached(marker) }.unwrap() {});
        rig.assert_noted("races with");
        rig.first_byte()
    });
    assert_eq!(last_writers.collect::<BTreeSet<_>>(), [1, 2].into());
}

#[test]
fn a_wait_on_the_lane_or_on_the_host_orders_writes() {
    for seed in 0..32 {
        let mut rig = rig(seed);
        assert_ne!(rig.first_byte(), 0);
        let first = rig.send(0, 0, 1).unwrap();
        // SAFETY: the marker is of this device, and has not been released.
        unsafe { rig.lanes[1].wait_for(first) }.unwrap();
        let second = rig.send(1, 0, 2).unwrap();
        // SAFETY: the marker is of this device, and has not been released.
        unsafe { rig.driver.wait(second) }.unwrap();
        assert_eq!(rig.first_byte(), 2);
        rig.send(0, 0, 3).unwrap();
        assert_eq!(rig.sim.violations(), [""; 0]);
    }
}

#[test]
fn memory_that_is_freed_early_or_overrun_is_noted() {
    let mut early = rig(0);
    early.send(0, 0, 1).unwrap();
    // SAFETY: the simulator keeps memory that a command still uses.
    unsafe { early.driver.free(early.memory) };
    early.assert_noted("an unfinished command uses");

    let mut late = rig(0);
    assert!(late.send(0, 61, 1).is_err());
    late.assert_noted("beyond its allocation");

    let mut freed = rig(0);
    // SAFETY: nothing uses it.
    unsafe { freed.driver.free(freed.memory) };
    assert!(freed.send(0, 0, 1).is_err());
    freed.assert_noted("is freed");
}

#[test]
fn released_markers_full_lanes_and_leaks_are_noted() {
    let mut released = rig(0);
    let marker = released.send(0, 0, 1).unwrap();
    assert_eq!(released.sim.leaks().len(), 4);
    // SAFETY: the simulator checks each later use.
    unsafe { released.driver.release(marker) };
    // SAFETY: a simulated marker is only a number, whose misuse is noted.
    assert!(unsafe { released.driver.is_reached(marker) }.is_err());
    released.assert_noted("released");

    let mut full = rig(0);
    (0..5).for_each(|_| assert!(full.send(0, 0, 1).is_ok()));
    full.assert_noted("more than 4");
}

#[test]
fn a_graph_needs_its_edges_and_notice_of_each_change() {
    let mut no_edge = rig(0);
    let commands = [no_edge.fill(0, 1), no_edge.fill(0, 2)];
    let graph = GraphView { commands: &commands, edges: &[vec![], vec![]], changed: &[] };
    assert!(no_edge.send_graph(graph, &mut None).is_err());
    no_edge.assert_noted("no edge");

    let (mut rig, mut native, edges) = (rig(0), None, [vec![], vec![0]]);
    for (value, changed) in [(2, &[][..]), (3, &[1]), (4, &[])] {
        let commands = [rig.fill(0, 1), rig.fill(0, value)];
        let sent = rig.send_graph(GraphView { commands: &commands, edges: &edges, changed }, &mut native);
        assert_eq!((sent.is_ok(), rig.first_byte()), (value < 4, value.min(3)));
    }
    rig.assert_noted("without notice");
}

#[test]
fn capacity_and_injected_faults_refuse_calls() {
    let mut rig = rig(0);
    assert_eq!(rig.driver.allocate(961).unwrap_err().kind(), ErrorKind::OutOfMemory);
    rig.sim.fail(Call::Enqueue, 1, ErrorKind::Driver);
    let sent = [(); 3].map(|()| rig.send(0, 0, 1));
    assert_eq!(sent.each_ref().map(Result::is_ok), [true, false, true]);
    rig.sim.fail(Call::Run, 0, ErrorKind::DeviceLost);
    // SAFETY: the marker is of this device, and has not been released.
    assert_eq!(unsafe { rig.driver.wait(*sent[0].as_ref().unwrap()) }.unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_eq!(rig.driver.allocate(8).unwrap_err().kind(), ErrorKind::DeviceLost);
}

#[test]
fn a_stalled_driver_holds_every_thread_but_the_one_that_stalled_it() {
    let mut rig = rig(0);
    let (sim, gate) = (rig.sim.clone(), rig.sim.hold_enqueues());
    rig.send(0, 0, 1).unwrap();
    assert!(!gate.wait_for_arrival(std::time::Duration::ZERO));
    std::thread::scope(|scope| {
        scope.spawn(|| rig.send(0, 0, 2).unwrap());
        assert!(gate.wait_for_arrival(std::time::Duration::from_secs(60)));
        assert_eq!(sim.calls(Call::Enqueue), 1);
        drop(gate);
    });
    assert_eq!(sim.calls(Call::Enqueue), 2);
}
