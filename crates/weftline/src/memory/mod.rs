//! The memory behind the planner's blocks: where it comes from, and which block has which.

mod blocks;
mod host_chunk;
mod pool;

pub(crate) use self::blocks::Blocks;
pub(crate) use self::pool::{Backing, Pool, Storage, largest_host_block};
