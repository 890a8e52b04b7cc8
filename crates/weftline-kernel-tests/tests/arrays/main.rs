//! Regions, split and streamed calls, and fusion, on the device that `WEFTLINE_DEVICE` names.

mod cutting;
mod fusion;
mod random;
mod regions;
mod support;
