//! How a program was built, where queries fall short: a linked program's inputs may be long gone.

use std::sync::Arc;

use super::Table;
use crate::driver::Query;
use crate::sys::*;

/// An entry counts references from its build on, so it may go before its program does, but never after.
pub static BUILDS: Table<Program, Build> = Table::new();

/// The last build or link of a program.
pub struct Build {
    /// Empty if it was for all devices.
    devices: Vec<Device>,
    /// For a link, the devices on which some input demands uniform groups.
    uniform_on: Option<Vec<Device>>,
}

impl Build {
    pub fn was_for(&self, device: Device) -> bool {
        self.devices.is_empty() || self.devices.contains(&device)
    }
}

pub fn built(program: Program, devices: &[Device]) {
    BUILDS.insert(program, Arc::new(Build { devices: devices.to_vec(), uniform_on: None }));
}

pub fn linked(program: Program, context: Context, devices: &[Device], inputs: &[Program]) {
    let mut uniform_on = context.list::<Device>(CL_CONTEXT_DEVICES).unwrap_or_default();
    uniform_on
        .retain(|&device| inputs.iter().any(|&input| demands_uniform(input, BUILDS.get(input).as_deref(), device)));
    BUILDS.insert(program, Arc::new(Build { devices: devices.to_vec(), uniform_on: Some(uniform_on) }));
}

/// Whether the program is known to demand uniform groups. A binary may hide such a demand.
pub fn demands_uniform(program: Program, build: Option<&Build>, device: Device) -> bool {
    if let Some(Build { uniform_on: Some(devices), .. }) = build {
        return devices.contains(&device);
    }
    let from_source = program.info_size(CL_PROGRAM_SOURCE).is_ok_and(|size| size > 1);
    (program, device).text(CL_PROGRAM_BUILD_OPTIONS).is_ok_and(|options| options_demand_uniform(&options, from_source))
}

/// Arm's option gives partial groups to OpenCL C 1.2, on devices that have its extension.
fn options_demand_uniform(options: &[u8], from_source: bool) -> bool {
    let words = || options.split(u8::is_ascii_whitespace);
    let has = |option: &[u8]| words().any(|word| word == option);
    let language = words().rev().find_map(|word| word.strip_prefix(b"-cl-std="));
    let old_language = language.is_none_or(|name| name.to_ascii_uppercase().starts_with(b"CL1."));
    has(b"-cl-uniform-work-group-size") || from_source && old_language && !has(b"-cl-arm-non-uniform-work-group-size")
}

#[cfg(test)]
mod tests {
    use super::options_demand_uniform;

    #[test]
    fn options_are_read_as_whole_words() {
        for (options, as_source, as_binary) in [
            ("", true, false),
            ("-cl-std=CL1.2", true, false),
            ("-cl-std=CL2.0", false, false),
            ("-w\t-cl-std=CL3.0\n", false, false),
            ("-cl-std=CLC++2021", false, false),
            ("-cl-std=CL3.0 -cl-std=CL1.1", true, false),
            ("-cl-std=CL3.0 -cl-uniform-work-group-size", true, true),
            ("-DX=-cl-std=CL3.0", true, false),
            ("-cl-std=CL3.0 -DX=-cl-uniform-work-group-size", false, false),
            ("-cl-arm-non-uniform-work-group-size", false, false),
        ] {
            assert_eq!(options_demand_uniform(options.as_bytes(), true), as_source, "{options}");
            assert_eq!(options_demand_uniform(options.as_bytes(), false), as_binary, "{options}");
        }
    }
}
