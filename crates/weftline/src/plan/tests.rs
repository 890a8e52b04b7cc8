//! The edges and copies that must exist, and those that must not.
