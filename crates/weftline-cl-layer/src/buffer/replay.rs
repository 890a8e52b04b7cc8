//! Enqueues a buffer's commands.
//!
//! On an in-order queue they go one after another, with no markers and no events but those that the caller's event
//! needs. On an out-of-order queue each edge of the graph becomes an event. A queue barrier is never used, since it
//! would hold up commands that have nothing to do with the buffer.

use std::mem;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, ReentrantMutex};

use super::graph::Graph;
use super::join::{Join, marker};
use super::{Buffer, place_of};
use crate::driver::{Owned, Query};
use crate::refusal::{Result, require};
use crate::sys::*;
use crate::track::event::{REPLAYS, Replay};

/// Keeps the replays of two threads from mingling on one in-order queue. It is reentrant because a driver may run a
/// callback, which may start a replay, inside an enqueue.
type Turn = ReentrantMutex<()>;

static TURNS: Mutex<Vec<(Queue, Weak<Turn>)>> = Mutex::new(Vec::new());

/// The event of each command enqueued so far, for as long as it is needed.
pub type Events = Vec<Option<Owned<Event>>>;

/// A queue as a replay sees it.
pub struct Lane {
    queue: Queue,
    properties: u64,
    turn: Arc<Turn>,
}

impl Lane {
    pub fn of(queue: Queue) -> Result<Self> {
        let properties = queue.info(CL_QUEUE_PROPERTIES)?;
        let mut turns = TURNS.lock();
        turns.retain(|(_, turn)| turn.strong_count() > 0);
        let shared = turns.iter().filter(|(other, _)| *other == queue).find_map(|(_, turn)| turn.upgrade());
        let turn = shared.unwrap_or_else(|| {
            let turn = Arc::default();
            turns.push((queue, Arc::downgrade(&turn)));
            turn
        });
        Ok(Self { queue, properties, turn })
    }

    pub fn in_order(&self) -> bool {
        self.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }
}

/// One replay that has passed its checks.
struct Run<'a> {
    graph: &'a Graph,
    lane: &'a Lane,
    waits: &'a [Event],
    with_event: bool,
    /// Whether the caller's event will have time stamps, which need the events of the first commands.
    profiled: bool,
    first: Vec<Owned<Event>>,
}

impl Buffer {
    fn executable_graph(&self) -> Result<Arc<Graph>> {
        let state = self.state.lock();
        state.check_finalized()?;
        require!(state.incomplete == 0, CL_INVALID_OPERATION, "{} of the commands lack an argument", state.incomplete);
        Ok(state.graph.clone())
    }

    fn substitute(&self, queue: Queue) -> Result<Lane> {
        let (context, device) = place_of(queue)?;
        require!(context == self.target.context, CL_INVALID_CONTEXT, "the queue belongs to another context");
        require!(device == self.target.facts.device, CL_INVALID_DEVICE, "the queue belongs to another device");
        Lane::of(queue)
    }

    /// Returns the caller's event if it asked for one. Nothing is enqueued until every check has passed.
    pub fn replay(&self, queue: Option<Queue>, waits: &[Event], with_event: bool) -> Result<Option<Event>> {
        let graph = self.executable_graph()?;
        let substitute =
            queue.filter(|&queue| queue != self.lane.queue).map(|queue| self.substitute(queue)).transpose()?;
        let lane = substitute.as_ref().unwrap_or(&self.lane);
        let unsupported = lane.properties & !self.target.facts.queue_properties;
        require!(
            unsupported == 0,
            CL_INCOMPATIBLE_COMMAND_QUEUE_KHR,
            "queue properties {unsupported:#x} are unsupported"
        );
        for (index, &event) in waits.iter().enumerate() {
            let context = (event != Event(0)).then(|| event.info::<Context>(CL_EVENT_CONTEXT).ok()).flatten();
            require!(context.is_some(), CL_INVALID_EVENT_WAIT_LIST, "element {index} of the wait list is not an event");
            require!(
                context == Some(self.target.context),
                CL_INVALID_CONTEXT,
                "event {index} belongs to another context"
            );
        }

        let profiled = with_event && lane.properties & CL_QUEUE_PROFILING_ENABLE != 0;
        let mut run = Run { graph: &graph, lane, waits, with_event, profiled, first: Vec::new() };
        let last = if lane.in_order() {
            let needs_stamps = profiled && self.target.facts.quirks.markers_lack_stamps;
            run.in_order(needs_stamps.then(|| self.join()).transpose()?)?
        } else {
            let mut events = mem::take(&mut *self.spare_events.lock());
            let last = run.out_of_order(self.join()?, &mut events)?;
            events.clear();
            *self.spare_events.lock() = events;
            last
        };
        Ok(last.map(|last| {
            REPLAYS.insert(last.get(), Arc::new(Replay { first: run.first }));
            last.into_raw()
        }))
    }

    fn join(&self) -> Result<&Join> {
        if let Some(join) = self.join.get() {
            return Ok(join);
        }
        let join = Join::new(&self.target)?;
        Ok(self.join.get_or_init(|| join))
    }
}

impl Run<'_> {
    /// A replay with no work is a marker, unless `join` is to stand for it.
    fn in_order(&mut self, join: Option<&Join>) -> Result<Option<Owned<Event>>> {
        let queue = self.lane.queue;
        let mut work = self.graph.nodes().iter().map(|node| &node.operation).filter(|operation| operation.does_work());
        let _turn = self.lane.turn.lock();
        let (Some(first), last) = (work.next(), work.next_back()) else {
            return match join {
                Some(join) => join.enqueue(queue, self.waits, self.with_event),
                None => marker(queue, self.waits, self.with_event),
            };
        };
        let Some(last) = last else { return first.enqueue(queue, self.waits, self.with_event) };
        self.first.extend(first.enqueue(queue, self.waits, self.profiled)?);
        for operation in work {
            operation.enqueue(queue, &[], false)?;
        }
        last.enqueue(queue, &[], self.with_event)
    }

    fn out_of_order(&mut self, join: &Join, events: &mut Events) -> Result<Option<Owned<Event>>> {
        let (queue, nodes) = (self.lane.queue, self.graph.nodes());
        if nodes.is_empty() {
            return join.enqueue(queue, self.waits, self.with_event);
        }

        let mut edges = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            edges.clear();
            edges.extend(node.after.iter().filter_map(|&earlier| events[earlier].as_ref()).map(Owned::get));
            let waits = if edges.is_empty() { self.waits } else { &edges };
            let with_event = node.last_waiter.is_some() || self.with_event;
            events.push(match node.operation.does_work() {
                true => node.operation.enqueue(queue, waits, with_event)?,
                false => join.enqueue(queue, waits, with_event)?,
            });
            // Drivers recycle events, so releasing each early keeps their memory warm.
            for &earlier in node.after.iter().filter(|&&earlier| nodes[earlier].last_waiter == Some(index)) {
                let event = events[earlier].take();
                if self.profiled && nodes[earlier].after.is_empty() {
                    self.first.extend(event);
                }
            }
        }
        if !self.with_event {
            return Ok(None);
        }

        let ends = self.graph.ends();
        let last = if ends.len() == 1 {
            events.pop().flatten()
        } else {
            let ends: Vec<_> = ends.iter().filter_map(|&end| events[end].as_ref()).map(Owned::get).collect();
            join.enqueue(queue, &ends, true)?
        };
        if self.profiled {
            let unawaited_first = ends.iter().filter(|&&end| nodes[end].after.is_empty());
            self.first.extend(unawaited_first.filter_map(|&end| events.get_mut(end)?.take()));
        }
        Ok(last)
    }
}
