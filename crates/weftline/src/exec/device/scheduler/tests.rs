//! What the scheduler promises. The tests stand in for the driver, and say when each batch ends.

use std::sync::Arc;

use super::*;
use crate::backend::{Arguments, Command, FaultReport, Function, Geometry, Launch, Region, host};
use crate::error::ErrorKind;
use crate::exec::graph::Behaviour;
use crate::exec::site::Site;
use crate::ids::Edge;

const COMPUTE_LANES: usize = 3;
const UPLOADS: usize = COMPUTE_LANES;
const DOWNLOADS: usize = COMPUTE_LANES + 1;
const SMALL: usize = SMALL_TRANSFER_BYTES;
const LARGE: usize = SMALL + 1;

struct Rig {
    graph: Graph,
    scheduler: LaneScheduler,
    /// A kernel that has been seen to be short, and one that has not.
    kernels: [Arc<Function>; 2],
    /// The markers that each batch waited for. A batch's own marker is its index here.
    waits: Vec<Vec<usize>>,
    /// Given to the next batch that is sent.
    report: Option<Report>,
}

impl Rig {
    fn new() -> Self {
        Self::with(1000, Optimisations::ALL)
    }

    fn with(depth: usize, optimisations: Optimisations) -> Self {
        let kernels = [(); 2].map(|()| Arc::new(host::function(Arc::new(|_, _| Ok(())))));
        let scheduler = LaneScheduler::new(COMPUTE_LANES, depth, true, optimisations);
        let mut rig =
            Self { graph: Graph::new(0, Optimisations::ALL), scheduler, kernels, waits: Vec::new(), report: None };
        let command = rig.launch(0);
        let key = LaunchKey::of(&command).unwrap();
        assert!(!rig.scheduler.durations.is_short(key, &command));
        rig.scheduler.durations.record(key, Some(true));
        rig
    }

    fn launch(&self, kernel: usize) -> Command {
        let (function, geometry) = (self.kernels[kernel].clone(), Geometry::new([1; 3], None, 1));
        Command {
            work: Work::Launch(Launch { function, geometry, arguments: Arguments::default() }),
            ..Command::default()
        }
    }

    fn add(&mut self, command: Command, after: &[OpId]) -> OpId {
        let id = self.graph.add(Site::numbered(1), Behaviour::PLAIN);
        (self.graph[id].launch_key, *self.graph[id].job.command) = (LaunchKey::of(&command), command);
        after.iter().for_each(|op| _ = self.graph.follow(id, Edge::data(*op)));
        self.graph.release(id);
        id
    }

    fn short(&mut self, after: &[OpId]) -> OpId {
        self.add(self.launch(0), after)
    }

    fn long(&mut self, after: &[OpId]) -> OpId {
        self.add(self.launch(1), after)
    }

    fn transfer(&mut self, route: Route, len: usize, after: &[OpId]) -> OpId {
        let regions = [Region { len, ..Region::default() }; 2].into_iter().collect();
        self.add(Command { work: Work::Copy(route), regions }, after)
    }

    /// Sends all that can be sent, and gives each batch's lane and operations.
    fn send(&mut self) -> Vec<(usize, Vec<OpId>)> {
        while let Some(op) = self.graph.pop_ready() {
            self.scheduler.push_ready(op);
        }
        let (mut out, mut sent) = (Outgoing::default(), Vec::new());
        while self.scheduler.next_batch(&mut self.graph, &mut out) {
            out.unbox(true);
            out.commands.clear();
            out.reports.extend(self.report.take());
            self.scheduler.note_sent(out.lane, out.in_flight(Marker(self.waits.len()), out.ops.len(), None));
            self.waits.push(out.waits.iter().map(|marker| marker.0).collect());
            sent.push((out.lane, out.ops.clone()));
            out.clear();
        }
        sent
    }

    /// The marker behind `op` is reached. Gives the operations that finish, in order, each with whether it faulted.
    fn reach(&mut self, op: OpId) -> Vec<(OpId, bool)> {
        let mut finished = Vec::new();
        // SAFETY: these batches' reports read no memory.
        unsafe { self.scheduler.retire(&self.graph, self.graph.position(op).unwrap(), &mut finished, &mut Vec::new()) };
        finished.iter().for_each(|finished| self.graph.finish(finished.op));
        finished.into_iter().map(|Finished { op, fault }| (op, fault.is_some())).collect()
    }
}

#[test]
fn independent_long_launches_take_the_emptiest_lanes_and_a_chain_keeps_to_its_own() {
    let mut rig = Rig::new();
    let [a, b, c] = [(); 3].map(|()| rig.long(&[]));
    let after_b = rig.long(&[b]);
    assert_eq!(rig.send(), [(0, vec![a]), (1, vec![b]), (2, vec![c]), (1, vec![after_b])]);
    assert!(rig.waits.iter().all(Vec::is_empty));
}

#[test]
fn a_lane_waits_for_another_once_and_only_for_its_last_needed_batch() {
    let mut rig = Rig::new();
    let [a, b] = [(); 2].map(|()| rig.long(&[]));
    let after_b = rig.long(&[b]);
    let join = rig.long(&[a, b, after_b]);
    let again = rig.long(&[join, b]);
    assert_eq!(rig.send()[3..], [(0, vec![join]), (0, vec![again])]);
    assert_eq!(rig.waits[3..], [vec![2], vec![]]);
}

#[test]
fn a_backlog_of_short_launches_goes_in_full_batches_even_if_it_is_a_chain() {
    let mut rig = Rig::new();
    let mut chain = vec![rig.short(&[])];
    (0..MAX_BATCH + 9).for_each(|last| chain.push(rig.short(&[chain[last]])));
    assert_eq!(rig.send(), [(0, chain[..MAX_BATCH].to_vec()), (0, chain[MAX_BATCH..].to_vec())]);
}

#[test]
fn a_launch_of_unknown_duration_or_a_poisoned_one_shares_no_batch() {
    let mut rig = Rig::new();
    let first = rig.short(&[]);
    let [unknown, poisoned, last] = [rig.long(&[]), rig.short(&[]), rig.short(&[])];
    rig.graph.fail(poisoned, Error::new(ErrorKind::TaskFailed, "poison"), false);
    assert_eq!(rig.send(), [(0, vec![first]), (1, vec![unknown]), (0, vec![poisoned]), (0, vec![last])]);
}

#[test]
fn short_work_avoids_long_work_unless_it_has_to_wait_for_it() {
    let mut rig = Rig::new();
    let long = rig.long(&[]);
    let [free, behind] = [rig.short(&[]), rig.short(&[long])];
    assert_eq!(rig.send(), [(0, vec![long]), (1, vec![free]), (0, vec![behind])]);
}

#[test]
fn a_large_transfer_is_held_until_its_kernel_ends_so_that_others_pass_it() {
    let mut rig = Rig::new();
    let kernel = rig.long(&[]);
    let result = rig.transfer(Route::Down, LARGE, &[kernel]);
    assert_eq!(rig.send(), [(0, vec![kernel])]);
    assert!(rig.scheduler.wants_poll());
    let [down, up] = [Route::Down, Route::Up].map(|route| rig.transfer(route, LARGE, &[]));
    assert_eq!(rig.send(), [(DOWNLOADS, vec![down]), (UPLOADS, vec![up])]);
    rig.reach(kernel);
    assert_eq!(rig.send(), [(DOWNLOADS, vec![result])]);
}

#[test]
fn a_small_round_trip_uses_one_lane_and_two_markers() {
    let mut rig = Rig::new();
    let up = rig.transfer(Route::Up, SMALL, &[]);
    let launch = rig.short(&[up]);
    let down = rig.transfer(Route::Down, SMALL, &[launch]);
    assert_eq!(rig.send(), [(0, vec![up, launch]), (0, vec![down])]);
}

#[test]
fn without_optimisations_kernels_go_singly_on_one_lane_and_transfers_on_their_own() {
    let mut rig = Rig::with(1000, Optimisations::NONE);
    let ops = [rig.long(&[]), rig.short(&[]), rig.short(&[]), rig.transfer(Route::Up, 1, &[])];
    assert_eq!(rig.send(), [(0, vec![ops[0]]), (0, vec![ops[1]]), (0, vec![ops[2]]), (1, vec![ops[3]])]);
}

#[test]
fn a_full_lane_holds_back_only_its_own_work_and_keeps_that_in_order() {
    let mut rig = Rig::with(2, Optimisations::ALL);
    let uploads = [(); 4].map(|()| rig.transfer(Route::Up, LARGE, &[]));
    let kernel = rig.long(&[]);
    assert_eq!(rig.send(), [(UPLOADS, vec![uploads[0]]), (UPLOADS, vec![uploads[1]]), (0, vec![kernel])]);
    assert!(rig.scheduler.has_overflow() && !rig.scheduler.can_send());
    rig.reach(uploads[0]);
    assert_eq!(rig.send(), [(UPLOADS, vec![uploads[2]])]);

    let mut abandoned = rig.scheduler.abandon(&mut Vec::new());
    abandoned.sort_by_key(|op| rig.graph.sequence(*op));
    assert_eq!(abandoned, [uploads[1], uploads[2], uploads[3], kernel]);
    assert!(!rig.scheduler.has_work());
}

#[test]
fn a_marker_also_finishes_what_it_waited_for_on_other_lanes_and_that_comes_first() {
    let mut rig = Rig::new();
    let [a, b, unrelated] = [(); 3].map(|()| rig.long(&[]));
    let join = rig.long(&[a, b]);
    rig.send();
    assert_eq!(rig.reach(join), [(a, false), (b, false), (join, false)]);
    assert!(rig.scheduler.is_busy());
    rig.reach(unrelated);
    assert!(!rig.scheduler.is_busy());
}

#[test]
fn a_fault_is_put_down_to_its_own_launch_of_the_batch() {
    struct SecondFaults;
    impl FaultReport for SecondFaults {
        unsafe fn faults(&self) -> Vec<(usize, Error)> {
            vec![(1, Error::new(ErrorKind::TaskFailed, "fault"))]
        }
    }
    let mut rig = Rig::new();
    let ops = [(); 4].map(|()| rig.short(&[]));
    rig.report = Some(Report { faults: Box::new(SecondFaults), ops: 1..4 });
    rig.send();
    assert_eq!(rig.reach(ops[0]), [(ops[0], false), (ops[1], false), (ops[2], true), (ops[3], false)]);
}

#[test]
fn only_short_launches_and_small_transfers_are_quick_to_send() {
    let is_quick = |add: fn(&mut Rig) -> OpId| {
        let mut rig = Rig::new();
        add(&mut rig);
        rig.scheduler.push_ready(rig.graph.pop_ready().unwrap());
        rig.scheduler.is_next_quick(&rig.graph)
    };
    assert!(is_quick(|rig| rig.short(&[])) && is_quick(|rig| rig.transfer(Route::Down, SMALL, &[])));
    assert!(!is_quick(|rig| rig.long(&[])) && !is_quick(|rig| rig.transfer(Route::Down, LARGE, &[])));
    let held_download = |rig: &mut Rig| {
        let writer = rig.long(&[]);
        rig.long(&[writer]);
        rig.send();
        rig.transfer(Route::Down, SMALL, &[writer])
    };
    assert!(!is_quick(held_download));
}
