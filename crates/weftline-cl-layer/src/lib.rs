//! An OpenCL loader layer that gives every driver `cl_khr_command_buffer` 0.9.8 and
//! `cl_khr_command_buffer_mutable_dispatch` 0.9.5. Name the shared library in `OPENCL_LAYERS`; there is no Rust API.
//!
//! A command is checked in full when it is recorded, so a replay is a plain loop of enqueues. Calls go down this list:
//!
//! | Module | Its job |
//! |---|---|
//! | `entry` | the C functions: read the caller's pointers, catch panics, write results |
//! | `buffer` | command buffers: their graph, states, updates and replay |
//! | `rules` | what each enqueue would refuse |
//! | `track` | what no query reveals: kernel arguments, builds, SVM ranges, which events are replays |
//! | `driver` | queries and references through the dispatch table below the layer |
//!
//! Drivers may run the application's callbacks inside their own calls, and those may call the layer again. So no
//! table's lock is held across a call that enqueues or releases anything.
//!
//! The library is empty on any system but Linux.
#![cfg(target_os = "linux")]

mod buffer;
mod driver;
mod entry;
mod refusal;
mod rules;
mod settings;
mod sys;
mod track;
