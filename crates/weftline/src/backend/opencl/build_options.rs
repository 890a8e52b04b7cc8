//! What the OpenCL compiler is told beside the source: the user's options, and what its driver adds from the environment.

use crate::backend::options;

/// Variables whose values a driver adds to every build's options: PoCL's, ROCm's, Oclgrind's and Mesa's.
const EXTRA_OPTIONS: [&str; 5] = [
    "POCL_EXTRA_BUILD_FLAGS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "OCLGRIND_BUILD_OPTIONS",
    "CLOVER_EXTRA_BUILD_OPTIONS",
];

/// The starts of the names of other variables that change the code that a driver makes.
const CODE_SETTINGS: [&str; 6] = [
    "POCL_KERNELLIB_NAME",
    "POCL_LLVM_CPU_NAME",
    "POCL_WORK_GROUP_METHOD",
    "AMD_OCL_LINK_OPTIONS",
    "IGC_",
    "CL_CONFIG_CPU_",
];

/// The options that drivers may add.
pub(super) fn from_environment() -> impl Iterator<Item = String> {
    EXTRA_OPTIONS.into_iter().filter_map(std::env::var_os).map(|options| options.to_string_lossy().into_owned())
}

/// Every variable that a binary may depend on, as text for a key.
pub(super) fn environment() -> String {
    let matters = |name: &str| EXTRA_OPTIONS.iter().chain(&CODE_SETTINGS).any(|start| name.starts_with(start));
    let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(matters)).collect();
    variables.sort();
    format!("{variables:?}")
}

/// The user's options as one string for the driver, and the lines to put before the source.
///
/// A driver splits its string at spaces, and each has its own rules for quotes. So a macro whose value has a space
/// becomes a `#define`, which all read alike. One that the user has quoted is left as it is.
pub(super) fn for_driver(elements: &[String]) -> (String, String) {
    let (mut passed, mut defines) = (Vec::new(), String::new());
    for option in options::split(elements) {
        let spaced =
            |flag| Some(option.strip_prefix(flag)?.trim_start()).filter(|rest| rest.contains(char::is_whitespace));
        let is_quoted = |text: &str| text.starts_with(['"', '\'']);
        if let Some((name, value)) = spaced("-D").and_then(|rest| rest.split_once('='))
            && !is_quoted(name)
            && !is_quoted(value)
        {
            // The empty line is for a value that ends in a backslash.
            defines += &format!("#define {name} {}\n\n", value.replace(['\r', '\n'], " "));
        } else if let Some(folder) = spaced("-I").filter(|folder| !is_quoted(folder)) {
            passed.push(format!("-I \"{folder}\""));
        } else {
            passed.push(option);
        }
    }
    if !defines.is_empty() {
        defines += "#line 1\n";
    }
    (passed.join(" "), defines)
}
