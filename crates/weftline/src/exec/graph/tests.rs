//! What the graph promises, with no work in its operations.

use std::task::Waker;

use super::*;
use crate::error::ErrorKind;
use crate::exec::tuning::MIN_UNREPORTED_FAILURES;

impl Payload for () {
    fn reset(&mut self) {}
}

const COPY: Behaviour = Behaviour::PLAIN;
const NATIVE: Behaviour = Behaviour { tolerates_poison: false, ..COPY };
const CHECKED: Behaviour = Behaviour { can_fault: true, ..COPY };
const HOST_TASK: Behaviour = Behaviour { may_stall: true, ..NATIVE };
const NONE: [OpId; 0] = [];

fn gpu() -> Site {
    Site::numbered(1)
}

/// Each step gives the operations with work that it made ready. Joins are finished at once.
struct Rig {
    graph: OpGraph<()>,
    scope: Scope,
}

impl Rig {
    fn new() -> Self {
        Self { graph: OpGraph::new(0, Optimisations::ALL), scope: Scope::new() }
    }

    fn add(&mut self, site: Site, behaviour: Behaviour, after: &[Edge]) -> OpId {
        let id = self.graph.add(site, behaviour);
        after.iter().for_each(|edge| _ = self.graph.follow(id, *edge));
        self.graph.enrol(id, Some(&self.scope));
        self.graph.release(id);
        self.ready();
        id
    }

    fn ready(&mut self) -> Vec<OpId> {
        let mut ready = Vec::new();
        while let Some(id) = self.graph.pop_ready() {
            if self.graph.site(id) == Site::Nowhere { self.graph.finish(id) } else { ready.push(id) }
        }
        ready
    }

    fn send(&mut self, id: OpId) -> Vec<OpId> {
        let mut ready = VecDeque::new();
        self.graph.mark_sent(id, Position { lane: 0, batch: 1 }, &mut ready);
        ready.into()
    }

    fn finish(&mut self, id: OpId) -> Vec<OpId> {
        self.graph.finish(id);
        self.ready()
    }

    fn fail(&mut self, id: OpId, why: &str) {
        self.graph.fail(id, Error::new(ErrorKind::TaskFailed, why), false);
    }

    fn cause(&self, id: OpId) -> String {
        self.graph.failure(id).map(|failure| failure.error.to_string()).unwrap_or_default()
    }

    /// What a wait for the queue, or else the runtime, returns.
    fn report(&mut self, queue: Option<QueueId>) -> Option<String> {
        let horizon = self.graph.last_sequence();
        self.graph.failures_mut().begin_wait(horizon);
        self.graph.failures_mut().end_wait(queue, horizon).map(|failure| failure.error.to_string())
    }
}

#[test]
fn a_follower_on_the_same_device_waits_for_the_send_and_any_other_for_the_end() {
    let mut rig = Rig::new();
    let first = rig.add(gpu(), NATIVE, &[]);
    let [same, other, host] =
        [gpu(), Site::numbered(2), Site::Host].map(|site| rig.add(site, NATIVE, &[Edge::data(first)]));
    assert_eq!(rig.send(first), [same]);
    let late = rig.add(gpu(), NATIVE, &[Edge::order(first)]);
    assert!(rig.graph.is_ready(late));
    assert_eq!(rig.finish(first), [other, host]);
}

#[test]
fn an_operation_waits_for_all_its_predecessors_and_for_none_that_has_finished() {
    let mut rig = Rig::new();
    let [gone, left, right] = [(); 3].map(|()| rig.add(Site::Host, COPY, &[]));
    rig.finish(gone);
    let last = rig.add(Site::Host, COPY, &[gone, left, right, left, OpId::NONE].map(Edge::data));
    assert_eq!((rig.finish(right), rig.finish(left)), (vec![], vec![last]));
    assert_eq!((rig.graph.status(gone), rig.graph.status(last)), (Status::Done, Status::Pending));
}

#[test]
fn only_work_behind_an_end_that_nobody_reports_counts_as_held() {
    let mut rig = Rig::new();
    let [on_host, on_gpu] = [Site::Host, gpu()].map(|site| rig.add(site, COPY, &[]));
    rig.add(gpu(), COPY, &[Edge::data(on_host), Edge::data(on_gpu)]);
    rig.add(Site::Nowhere, COPY, &[Edge::data(on_gpu)]);
    assert!(!rig.graph.has_held());

    let reader = rig.graph.add(Site::Host, COPY);
    assert_eq!(rig.graph.follow(reader, Edge::data(on_gpu)), gpu().device());
    rig.graph.release(reader);
    assert!(rig.graph.has_held());
    rig.send(on_gpu);
    rig.finish(on_gpu);
    assert!(!rig.graph.has_held());
}

#[test]
fn a_held_operation_is_ready_again_when_its_predecessors_have_finished() {
    let mut rig = Rig::new();
    let kernel = rig.add(gpu(), NATIVE, &[]);
    let download = rig.add(gpu(), COPY, &[Edge::data(kernel)]);
    assert_eq!(rig.send(kernel), [download]);
    rig.graph.hold(download);
    assert!(rig.graph.has_held() && !rig.graph.is_ready(download));
    assert_eq!(rig.finish(kernel), [download]);
}

#[test]
fn poison_follows_data_and_not_order_even_after_the_failed_operation_has_finished() {
    let mut rig = Rig::new();
    let bad = rig.add(Site::Host, HOST_TASK, &[]);
    let reader = rig.add(gpu(), NATIVE, &[Edge::data(bad)]);
    let second_reader = rig.add(gpu(), NATIVE, &[Edge::data(reader)]);
    let overwriter = rig.add(gpu(), NATIVE, &[Edge::order(bad)]);
    rig.fail(bad, "bad");
    assert_eq!(rig.finish(bad), [reader, overwriter]);
    let [late_reader, late_overwriter] =
        [Edge::data(bad), Edge::order(bad)].map(|edge| rig.add(gpu(), NATIVE, &[edge]));
    let causes = [reader, second_reader, late_reader, overwriter, late_overwriter].map(|op| rig.cause(op));
    assert_eq!(causes, ["bad", "bad", "bad", "", ""]);
    assert_eq!(rig.graph.status(bad), Status::Failed);
}

#[test]
fn of_two_causes_the_one_submitted_first_wins_whichever_fails_first() {
    for order in [[0, 1], [1, 0]] {
        let mut rig = Rig::new();
        let inputs = [(); 2].map(|()| rig.add(Site::Host, HOST_TASK, &[]));
        let reader = rig.add(Site::Host, HOST_TASK, &inputs.map(Edge::data));
        order.into_iter().for_each(|input| rig.fail(inputs[input], ["first", "second"][input]));
        rig.fail(reader, "its own");
        assert_eq!(rig.cause(reader), "first");
        assert_eq!((rig.report(None), rig.report(None)), (Some("first".into()), None));
    }
}

#[test]
fn suspicion_passes_through_tolerant_operations_and_holds_back_the_first_that_is_not() {
    let mut rig = Rig::new();
    let checked = rig.add(gpu(), CHECKED, &[]);
    let copy = rig.add(gpu(), COPY, &[Edge::data(checked)]);
    let native = rig.add(gpu(), NATIVE, &[Edge::data(copy)]);
    let overwriter = rig.add(gpu(), NATIVE, &[Edge::order(copy)]);
    assert_eq!((rig.send(checked), rig.send(copy)), (vec![copy], vec![overwriter]));
    // The copy cannot fault, so its own end is not needed.
    assert_eq!(rig.finish(checked), [native]);
}

#[test]
fn an_operation_with_two_suspect_inputs_is_suspect_until_its_own_end() {
    let mut rig = Rig::new();
    let inputs = [(); 2].map(|()| rig.add(gpu(), CHECKED, &[]));
    let both = rig.add(gpu(), COPY, &inputs.map(Edge::data));
    let native = rig.add(gpu(), NATIVE, &[Edge::data(both)]);
    assert_eq!((rig.send(inputs[0]), rig.send(inputs[1]), rig.send(both)), (vec![], vec![both], vec![]));
    assert_eq!(rig.finish(inputs[0]), NONE);
    rig.graph.fail(inputs[1], Error::new(ErrorKind::TaskFailed, "fault"), true);
    assert_eq!((rig.finish(inputs[1]), rig.finish(both)), (vec![], vec![native]));
    assert_eq!(rig.cause(native), "fault");
}

#[test]
fn a_closed_epoch_ends_with_all_earlier_work_and_waits_for_nothing_later() {
    let mut rig = Rig::new();
    let first = rig.add(Site::Host, COPY, &[]);
    let early = rig.graph.close_epoch(Some(&rig.scope));
    let second = rig.add(Site::Host, COPY, &[]);
    let late = rig.graph.close_epoch(Some(&rig.scope));
    let third = rig.add(Site::Host, COPY, &[]);
    assert_eq!(rig.graph.close_epoch(Some(&Scope::new())), OpId::NONE);

    rig.finish(second);
    assert!(rig.graph.is_pending(early) && rig.graph.is_pending(late));
    rig.finish(first);
    assert!(!rig.graph.is_pending(early) && !rig.graph.is_pending(late));
    rig.finish(third);
    assert!(rig.graph.is_empty());
}

#[test]
fn whatever_follows_a_host_task_may_stall_until_that_has_finished() {
    let mut rig = Rig::new();
    let task = rig.add(Site::Host, HOST_TASK, &[]);
    let upload = rig.add(gpu(), COPY, &[Edge::data(task)]);
    let [kernel, unrelated] = [upload, OpId::NONE].map(|input| rig.add(gpu(), NATIVE, &[Edge::data(input)]));
    assert!(rig.graph.may_stall(kernel) && !rig.graph.may_stall(unrelated));
    rig.finish(task);
    assert!(!rig.graph.may_stall(kernel) && !rig.graph.has_stalling());
}

#[test]
fn a_slot_is_used_again_under_a_new_id_and_with_nothing_of_its_last_user() {
    let mut graph = OpGraph::<()>::new(0, Optimisations::NONE);
    let old = graph.add(gpu(), CHECKED);
    graph.release(old);
    graph.mark_sent(old, Position { lane: 1, batch: 7 }, &mut VecDeque::new());
    graph.fail(old, Error::new(ErrorKind::TaskFailed, "old"), true);
    graph.finish(old);
    let new = graph.add(gpu(), COPY);
    assert!(new != old && new.0 as u32 == old.0 as u32 && !graph.is_pending(old));
    assert!(graph.position(new).is_none() && graph.failure(new).is_none());
}

#[test]
fn a_wait_reports_only_its_own_queue_and_the_earliest_survives_any_number_of_later_failures() {
    let (mut rig, mut other) = (Rig::new(), Scope::new());
    let fail = |rig: &mut Rig, why: &str| {
        let op = rig.add(Site::Host, HOST_TASK, &[]);
        rig.fail(op, why);
        rig.finish(op);
    };
    fail(&mut rig, "of the first queue");
    std::mem::swap(&mut rig.scope, &mut other);
    (0..20 * MIN_UNREPORTED_FAILURES).for_each(|index| fail(&mut rig, &index.to_string()));
    assert_eq!(rig.report(Some(other.id())).unwrap(), "of the first queue");
    let kept: Vec<_> = rig.graph.failures_mut().take_unreported().map(|failure| failure.error.to_string()).collect();
    assert!(kept[0] == "0" && kept.len() <= 2 * MIN_UNREPORTED_FAILURES, "{kept:?}");
}

#[test]
fn throttling_starts_above_a_limit_and_ends_somewhat_below_it() {
    let (tasks, bytes) =
        (|tasks| Pressure { tasks, superseded_bytes: 0 }, |superseded_bytes| Pressure { tasks: 0, superseded_bytes });
    let (mut pressure, mut woken) = (BackPressure::new(Pressure { tasks: 640, superseded_bytes: 100 }), Vec::new());
    pressure.add(tasks(640));
    assert!(!pressure.is_overloaded());
    pressure.add(tasks(1));
    assert!(pressure.is_overloaded());
    pressure.throttle(Waker::noop().clone());
    pressure.remove(tasks(10), &mut woken);
    assert!(!pressure.is_overloaded() && woken.is_empty());

    pressure.add(bytes(101));
    pressure.remove(tasks(1), &mut woken);
    assert!(pressure.is_overloaded() && woken.is_empty());
    pressure.remove(bytes(1), &mut woken);
    assert!(woken.len() == 1 && !pressure.has_throttled());
}
