//! What every real device must do, whatever its back end.

mod building;
mod launches;
mod rig;
mod transfers;

pub(super) use self::building::*;
pub(super) use self::launches::*;
pub(super) use self::rig::*;
pub(super) use self::transfers::*;

/// Declares the suite as tests, each run on every device that `$devices` gives.
macro_rules! suite {
    ($(#[$attribute:meta])* on $devices:expr) => {
        suite!(@each [$(#[$attribute])*] $devices;
            copies_and_fills_touch_exactly_their_bytes
            a_kernel_sees_each_range_from_index_zero
            values_local_memory_and_empty_ranges_arrive
            lanes_share_an_allocation_and_wait_for_each_other
            threads_launch_one_function_at_once
            batches_of_every_length_run_in_order
            a_graph_follows_its_edges_and_its_changes
            each_fault_is_reported_for_its_own_launch
            pitched_copies_match_the_hosts
            pitched_transfers_and_fills_match_the_hosts
            a_function_may_be_dropped_while_it_runs
            timed_markers_lie_between_sending_and_waiting
            the_devices_own_host_memory_holds_data
            a_native_call_keeps_values_and_reports_its_error
            bad_code_is_a_build_error
            a_cached_kernel_is_the_same_and_a_damaged_one_is_rebuilt
            a_changed_header_is_compiled_again
            too_much_memory_is_refused_and_the_device_goes_on
        );
    };
    (@each $attributes:tt $devices:expr; $($name:ident)*) => { $(suite!(@one $attributes $devices; $name);)* };
    (@one [$(#[$attribute:meta])*] $devices:expr; $name:ident) => {
        #[test]
        $(#[$attribute])*
        fn $name() {
            for driver in $devices {
                println!("on {}, {:?}", driver.description().name, driver.description().host_memory);
                suite::$name(&mut suite::Rig::new(driver));
            }
        }
    };
}
pub(super) use suite;
