//! The ways in which a launch can break the rules.

use std::fmt;

/// A broken launch rule, with the offending value and its limit. Dimensions count from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Violation {
    /// The group has no work-items in `dimension`.
    ZeroGroup { dimension: usize },
    /// The dimensions of `group`, multiplied, exceed `limit`.
    GroupTooLarge { group: [usize; 3], limit: usize },
    /// The group's `size` in `dimension` exceeds `limit`.
    GroupDimensionTooLarge { dimension: usize, size: usize, limit: usize },
    /// The kernel was compiled for groups of `required`, and `group` differs.
    NotRequiredGroup { group: [usize; 3], required: [usize; 3] },
    /// Groups must be whole, and `items` is no multiple of `group` in `dimension`.
    GroupDoesNotDivide { dimension: usize, items: usize, group: usize },
    /// The grid's `items` in `dimension` exceed `limit`.
    TooManyItems { dimension: usize, items: usize, limit: usize },
    /// The grid's `groups` in `dimension` exceed `limit`.
    TooManyGroups { dimension: usize, groups: usize, limit: usize },
    /// `offset + items` in `dimension` exceeds `limit`.
    OffsetTooLarge { dimension: usize, offset: usize, items: usize, limit: usize },
    /// The kernel's own work-group memory and that of its arguments together exceed `limit` bytes.
    TooMuchLocalMemory { static_bytes: u64, dynamic_bytes: u64, limit: u64 },
    /// The product of the grid's `items` does not fit in 64 bits, in which drivers count them.
    GridTooLarge { items: [usize; 3] },
}

impl Violation {
    /// Whether the group size is at fault, as opposed to the grid or the work-group memory.
    pub fn concerns_group(&self) -> bool {
        match self {
            Self::ZeroGroup { .. }
            | Self::GroupTooLarge { .. }
            | Self::GroupDimensionTooLarge { .. }
            | Self::NotRequiredGroup { .. }
            | Self::GroupDoesNotDivide { .. } => true,
            Self::TooManyItems { .. }
            | Self::TooManyGroups { .. }
            | Self::GridTooLarge { .. }
            | Self::OffsetTooLarge { .. }
            | Self::TooMuchLocalMemory { .. } => false,
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ZeroGroup { dimension } => {
                write!(f, "the group size is 0 in dimension {dimension}, and must be at least 1")
            }
            Self::GroupTooLarge { group: [x, y, z], limit } => {
                write!(f, "a group of {x}x{y}x{z} work-items exceeds the kernel's limit of {limit}")
            }
            Self::GroupDimensionTooLarge { dimension, size, limit } => {
                write!(f, "the group size {size} in dimension {dimension} exceeds the limit of {limit}")
            }
            Self::NotRequiredGroup { group: [x, y, z], required: [rx, ry, rz] } => {
                write!(f, "the group is {x}x{y}x{z}, but the kernel requires {rx}x{ry}x{rz}")
            }
            Self::GroupDoesNotDivide { dimension, items, group } => {
                write!(f, "the group size {group} does not divide the {items} work-items of dimension {dimension}")
            }
            Self::TooManyItems { dimension, items, limit } => {
                write!(f, "{items} work-items in dimension {dimension} exceed the limit of {limit}")
            }
            Self::GridTooLarge { items: [x, y, z] } => {
                write!(f, "{x} x {y} x {z} work-items exceed the limit of {} in all", u64::MAX)
            }
            Self::TooManyGroups { dimension, groups, limit } => {
                write!(f, "{groups} groups in dimension {dimension} exceed the limit of {limit}")
            }
            Self::OffsetTooLarge { dimension, offset, items, limit } => {
                write!(
                    f,
                    "offset {offset} plus {items} work-items in dimension {dimension} exceeds the limit of {limit}"
                )
            }
            Self::TooMuchLocalMemory { static_bytes, dynamic_bytes, limit } => write!(
                f,
                "{static_bytes} static and {dynamic_bytes} dynamic bytes of work-group memory exceed the limit of {limit}"
            ),
        }
    }
}

impl std::error::Error for Violation {}
