//! Turns a recording's calls into fewer launches, which give the same bits.
//!
//! 1. Calls on one grid join a *stage*, one pass over their items, if whatever one writes, the others use only as their
//!    own element. A call may join past later commands that it has nothing to do with, such as the folds of a reduction.
//! 2. Neighbouring stages that are small join a run for one work-group, with a barrier between them.
//! 3. Within both, steps that repeat become a loop.

mod launch;
mod repeats;
mod stage;

use std::sync::Arc;

use self::stage::{Needs, Stage};
use super::Call;
use crate::engine::{Engine, Fused, Task};

/// How many stages a call may pass to join an earlier one.
const LOOK_BACK: usize = 16;

enum Step {
    /// The recording's command with this number, which is no call of a Rust kernel.
    Other(usize),
    Stage(Stage),
}

/// The launches that stand for several of `tasks`, and the order in which everything then runs.
pub(crate) fn fuse(engine: &Engine, tasks: &[Task]) -> Vec<Fused> {
    let mut steps = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        match task.call.clone().and_then(|call| call.downcast::<Call>().ok()) {
            Some(call) => place(engine, &mut steps, index, call),
            None => steps.push(Step::Other(index)),
        }
    }

    let (mut fused, mut run, mut needs) = (Vec::new(), Vec::<Stage>::new(), Needs::default());
    for step in steps {
        let joins = match (&step, run.last()) {
            (Step::Stage(stage), Some(last)) => extend_run(engine, last, stage, &mut needs)
                .inspect_err(|reason| {
                    tracing::debug!(
                        first = last.name(),
                        second = stage.name(),
                        "two passes do not share a work-group: {reason}"
                    )
                })
                .is_ok(),
            _ => false,
        };
        if !joins {
            launch::add(engine, &std::mem::take(&mut run), &mut fused);
        }
        match step {
            Step::Other(index) => fused.push(Fused { task: None, of: vec![index] }),
            Step::Stage(stage) => {
                if !joins {
                    needs = stage.needs.clone();
                }
                run.push(stage);
            }
        }
    }
    launch::add(engine, &run, &mut fused);
    fused
}

/// Adds a stage's needs to those of the run that ends with `last`, or says why it cannot join that run.
fn extend_run(engine: &Engine, last: &Stage, stage: &Stage, needs: &mut Needs) -> Result<(), &'static str> {
    if !engine.optimisations.one_group {
        return Err("`one_group` is disabled");
    }
    if stage.device() != last.device() {
        return Err("they run on different devices");
    }
    if !stage.load.is_small() || !last.load.is_small() {
        return Err("one is too large for a single work-group, or is written for work-groups");
    }
    needs.take_in(engine, stage.device(), &stage.needs)
}

fn place(engine: &Engine, steps: &mut Vec<Step>, index: usize, call: Arc<Call>) {
    let new = Stage::new(index, call);
    for (distance, step) in steps.iter_mut().rev().take(LOOK_BACK).enumerate() {
        let Step::Stage(stage) = step else { break };
        let Err(reason) = stage.take_in(engine, &new) else { return };
        if distance == 0 {
            tracing::debug!(first = stage.name(), second = new.name(), "two calls do not share a pass: {reason}");
        }
        if stage.needs.conflicts_with(&new.needs) {
            break;
        }
    }
    steps.push(Step::Stage(new));
}
