//! A switch for each mechanism that exists only for speed. No result depends on any of them.
//!
//! `WEFTLINE_DISABLE` turns them off by name, so that tests can show that, and `benches/optimisations.rs` what each buys.

use crate::error::{Error, ErrorKind, Result};

const VARIABLE: &str = "WEFTLINE_DISABLE";

macro_rules! optimisations {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Which mechanisms are on.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) struct Optimisations {
            $($(#[$doc])* pub $name: bool,)*
        }

        impl Optimisations {
            pub const ALL: Self = Self { $($name: true,)* };
            pub const NONE: Self = Self { $($name: false,)* };
            const NAMES: &[&str] = &[$(stringify!($name),)*];

            fn switch(&mut self, name: &str) -> Option<&mut bool> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)*
                    _ => None,
                }
            }
        }
    };
}

optimisations! {
    /// Independent kernels are spread over several lanes.
    lanes,
    /// Short launches that are ready together go to the driver in one call.
    batching,
    /// During a burst of launches, the device's poller does the sending.
    offload,
    /// On a CPU device, the submitting thread collects and sends the batches of a burst, and the poller only stands by.
    standby,
    /// On PoCL, the launches of a batch start only once all have been sent.
    gates,
    /// On CUDA, the shorter graphs that later bursts will want are made behind a full batch.
    spare_graphs,
    /// The poller pauses during a burst, so that batches grow.
    batch_delay,
    /// Small transfers go on the lane of the kernels around them.
    inline_transfers,
    /// A small upload shares the marker of the short launch behind it.
    shared_markers,
    /// A queue keeps the host buffer that its last small upload came from, for the next.
    upload_reuse,
    /// A waiting thread asks the driver itself.
    direct_wait,
    /// A thread that waits after a short burst sends its launches itself, in one batch.
    waiter_sends,
    /// A waiting thread spins before it sleeps.
    waiter_spin,
    /// The poller spins for an end that something waits for.
    poller_spin,
    /// The poller goes on ticking for a while after its device falls idle.
    poller_linger,
    /// A host worker takes many short launches in one visit to the lock.
    host_batches,
    /// A host worker pauses during a burst, so that its batches grow.
    host_batch_delay,
    /// A host worker spins for more work before it sleeps.
    worker_spin,
    /// A thread that finds the executor's lock taken spins, for longer each time, before it sleeps.
    lock_backoff,
    /// Threads that submit without pause take long turns at the planner.
    turns,
    /// The executor asks for operations' cache lines ahead of their use.
    prefetch,
    /// Freed storage is kept for the next allocation.
    pools,
    /// A recording's consecutive commands on one device are replayed as one operation.
    graphs,
    /// A recording's calls of Rust kernels become fewer launches.
    fusion,
    /// One work-group does a small grid's reductions, and a recording's runs of small calls.
    one_group,
    /// On a large grid, each thread of a light Rust kernel takes several items.
    coarsening,
    /// In a Rust kernel, a loop over a slice reports a bad index when it ends, and so can be unrolled.
    deferred_checks,
    /// In a split stencil, the rows that other devices need are computed first, on their own.
    edges_first,
    /// Several threads share a large copy to or from the program's own memory.
    copy_threads,
    /// On CUDA, a sequence of kernels that keeps coming gets a graph of its own for its batches.
    cuda_sequences,
    /// On an OpenCL GPU, only the commands that are timed go to a profiling queue.
    opencl_plain_queue,
    /// On NVIDIA's OpenCL, launches are given buffers in place of pointers.
    opencl_views,
    /// Small allocations of coarse-grained shared virtual memory are cut from larger ones.
    opencl_slabs,
    /// A small transfer to or from fine-grained shared virtual memory is done by the sending thread.
    opencl_direct_copies,
}

impl Optimisations {
    /// All but those that the environment disables.
    pub fn from_environment() -> Result<Self> {
        let list = std::env::var_os(VARIABLE).unwrap_or_default();
        Self::without(&list.to_string_lossy()).map_err(|error| error.about(VARIABLE))
    }

    /// The same for a back end, which belongs to no runtime. A runtime has refused a bad list before any is used.
    #[cfg(any(feature = "cuda", feature = "opencl"))]
    pub fn for_backend() -> Self {
        Self::from_environment().unwrap_or(Self::ALL)
    }

    /// `list` holds names, or `all`, between commas.
    fn without(list: &str) -> Result<Self> {
        let mut left = Self::ALL;
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match left.switch(name) {
                Some(is_on) => *is_on = false,
                None if name == "all" => left = Self::NONE,
                None => {
                    let message = format!("{name:?} is not `all`, or one of {}", Self::NAMES.join(", "));
                    return Err(Error::new(ErrorKind::InvalidArgument, message));
                }
            }
        }
        Ok(left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_disables_exactly_what_it_names() {
        assert_eq!(Optimisations::without("").unwrap(), Optimisations::ALL);
        assert_eq!(Optimisations::without("all").unwrap(), Optimisations::NONE);
        let expected = Optimisations { lanes: false, pools: false, ..Optimisations::ALL };
        assert_eq!(Optimisations::without("lanes, pools,").unwrap(), expected);
        let error = Optimisations::without("lanes,spools").unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("\"spools\""), "{error}");
    }
}
