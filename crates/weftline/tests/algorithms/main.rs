//! `weftline::algorithms` against the standard library, on the device that `WEFTLINE_DEVICE` names; `sim` there means a
//! simulated one. The ignored tests need 32 GiB on both the host and the device.

mod calls;
mod compact;
mod histogram;
mod large;
mod philox;
mod reduce;
mod regions;
mod scan;
mod sort;
mod support;
