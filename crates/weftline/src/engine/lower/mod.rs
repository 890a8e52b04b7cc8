//! Lowering: a checked command in, the tasks that do it out. What no driver can do in one command is built from several.

pub(crate) mod checker;
mod host_task;
mod transfers;

pub(crate) use self::transfers::{Lowering, Tile, copy_task};
use super::Task;

/// What a command comes to.
#[expect(clippy::large_enum_variant, reason = "the usual case is to allocate nothing")]
pub(crate) enum Lowered {
    One(Task),
    /// To be submitted whole or not at all.
    Group(Vec<Task>),
}
