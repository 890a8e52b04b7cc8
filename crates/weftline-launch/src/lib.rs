//! The rules that a kernel launch must keep, as pure functions of its sizes and limits.
//!
//! Sizes have three dimensions, and unused ones are 1. No rule allocates, panics or overflows.
//!
//! ```
//! use weftline_launch::{Limits, Violation, check_sizes, choose_group};
//!
//! let limits = Limits::default();
//! let refused = check_sizes(&limits, [8, 8, 1], Some([16, 16, 1]));
//! assert_eq!(refused, Err(Violation::GroupDoesNotDivide { dimension: 0, items: 8, group: 16 }));
//! assert_eq!(choose_group(&limits, [8, 8, 1], true), [8, 8, 1]);
//! ```

#![forbid(unsafe_code)]

mod check;
mod choose;
#[doc(hidden)]
pub mod switch;
mod violation;

pub use check::{check_local_memory, check_offsets, check_sizes, is_uniform};
pub use choose::choose_group;
pub use violation::Violation;

/// What one kernel may be given on one device. The default allows everything but partial groups.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Work-items in one group, all dimensions multiplied.
    pub max_group_items: usize,
    /// Work-items in one group, in each dimension.
    pub max_group: [usize; 3],
    /// Groups in the grid, in each dimension.
    pub max_groups: [usize; 3],
    /// The largest value of the device's `size_t`, which bounds each dimension of the grid.
    pub max_items: usize,
    /// The one group size that the kernel was compiled for, if any.
    pub required_group: Option<[usize; 3]>,
    /// Whether the last group of a dimension may be partial.
    pub non_uniform: bool,
    /// Bytes of work-group memory that a group may have in all.
    pub local_bytes: u64,
    /// The part of `local_bytes` that the kernel declares itself.
    pub static_local_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_group_items: usize::MAX,
            max_group: [usize::MAX; 3],
            max_groups: [usize::MAX; 3],
            max_items: usize::MAX,
            required_group: None,
            non_uniform: false,
            local_bytes: u64::MAX,
            static_local_bytes: 0,
        }
    }
}
