//! The one reading of an environment variable that turns something on or off.

/// `None` if the variable is unset or empty. `0`, `false`, `off` and `no`, in any case, mean off; anything else means on.
#[must_use]
pub fn read(name: &str) -> Option<bool> {
    let value = std::env::var_os(name)?;
    let value = value.to_string_lossy();
    let is_off = ["0", "false", "off", "no"].iter().any(|off| value.trim().eq_ignore_ascii_case(off));
    (!value.is_empty()).then_some(!is_off)
}
