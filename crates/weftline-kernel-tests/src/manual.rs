//! The manual's listings, as tests. They are here because a published crate holds only its own folder.

#[doc = include_str!("../../../docs/guide.md")]
struct Guide;

#[doc = include_str!("../../../docs/kernels.md")]
struct Kernels;

#[doc = include_str!("../../../docs/arrays.md")]
struct Arrays;

#[doc = include_str!("../../../docs/fusion.md")]
struct Fusion;

#[doc = include_str!("../../../docs/tutorial.md")]
struct Tutorial;

#[doc = include_str!("../../../docs/recipes.md")]
struct Recipes;

#[doc = include_str!("../../../docs/device-code.md")]
struct DeviceCode;

#[doc = include_str!("../../../docs/algorithms.md")]
struct Algorithms;

#[doc = include_str!("../../../docs/groups.md")]
struct Groups;
