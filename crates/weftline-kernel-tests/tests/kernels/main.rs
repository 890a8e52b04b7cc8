//! Rust kernels as their users see them, on the device that `WEFTLINE_DEVICE` names; `sim` there means a simulated one.

mod groups;

mod contract {
    mod arrays;
    mod fusion;
    mod kernels;
}
