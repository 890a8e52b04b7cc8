//! What a kernel's parameters are, from the driver and from the cache.

use opencl_sys::*;

use super::api::{Object, Outcome, info};
use super::device::Device;
use crate::backend::{Parameter, ParameterKind};

#[derive(Clone)]
pub(super) struct Signature {
    pub parameters: Vec<Parameter>,
    /// Whether any of them points to `constant` memory.
    pub has_constant: bool,
}

/// `None` if the driver kept no such information. It may leave arguments set.
pub(super) fn query(device: &Device, kernel: &Object, count: u32) -> Option<Signature> {
    let found: Option<(_, Vec<u32>)> = (0..count).map(|index| query_one(device, kernel, index).ok()).collect();
    found.map(|(parameters, spaces)| Signature {
        parameters,
        has_constant: spaces.contains(&CL_KERNEL_ARG_ADDRESS_CONSTANT),
    })
}

/// With its address space.
fn query_one(device: &Device, kernel: &Object, index: u32) -> Outcome<(Parameter, u32)> {
    let api = device.api;
    macro_rules! ask {
        ($read:ident, $name:expr) => {
            // SAFETY: the kernel is live, and the reader gives as much room as it says.
            unsafe { info!($read, api.clGetKernelArgInfo(kernel.raw(), index, $name)) }
        };
    }
    let space: u32 = ask!(value, CL_KERNEL_ARG_ADDRESS_QUALIFIER)?;
    let access: u32 = ask!(value, CL_KERNEL_ARG_ACCESS_QUALIFIER)?;
    let qualifiers: u64 = ask!(value, CL_KERNEL_ARG_TYPE_QUALIFIER)?;
    // SPIR-V need not hold names.
    let known = |text: Outcome<String>| text.ok().filter(|text| !text.is_empty());
    let name = known(ask!(text, CL_KERNEL_ARG_NAME));
    let type_name =
        known(ask!(text, CL_KERNEL_ARG_TYPE_NAME)).map(|name| name.replace("unsigned ", "u").replace(" *", "*"));

    let is_object = access != CL_KERNEL_ARG_ACCESS_NONE
        || qualifiers & u64::from(CL_KERNEL_ARG_TYPE_PIPE) != 0
        || matches!(type_name.as_deref(), Some("sampler_t" | "queue_t"));
    let kind = match space {
        _ if is_object => ParameterKind::Unsupported,
        CL_KERNEL_ARG_ADDRESS_GLOBAL if qualifiers & u64::from(CL_KERNEL_ARG_TYPE_CONST) == 0 => ParameterKind::Range,
        CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT => ParameterKind::ConstRange,
        CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
        _ => ParameterKind::Value,
    };
    let size = (kind == ParameterKind::Value)
        .then(|| type_name.as_deref().and_then(built_in_size).or_else(|| probe_size(device, kernel, index)))
        .flatten();
    Ok((Parameter { name, type_name, kind, size }, space))
}

fn built_in_size(type_name: &str) -> Option<usize> {
    let scalar = type_name.trim_end_matches(|c: char| c.is_ascii_digit());
    let bytes = match scalar {
        "char" | "uchar" => 1,
        "short" | "ushort" | "half" => 2,
        "int" | "uint" | "float" => 4,
        "long" | "ulong" | "double" => 8,
        _ => return None,
    };
    let lanes = match &type_name[scalar.len()..] {
        "" => 1,
        "2" => 2,
        "3" | "4" => 4,
        "8" => 8,
        "16" => 16,
        _ => return None,
    };
    Some(bytes * lanes)
}

/// OpenCL cannot be asked for the size of a struct, but a driver that checks sizes accepts exactly one.
fn probe_size(device: &Device, kernel: &Object, index: u32) -> Option<usize> {
    if device.facts.reports_refusals {
        return None;
    }
    let largest = device.facts.max_parameter_bytes.min(1 << 15);
    let zeros = vec![0u128; largest / 16 + 1];
    // SAFETY: no other thread has the kernel yet, and the zeros are longer than `largest`.
    let accepts =
        |size| unsafe { device.api.clSetKernelArg(kernel.raw(), index, size, zeros.as_ptr().cast()) } == CL_SUCCESS;
    (1..=largest).find(|size| accepts(*size)).filter(|size| !accepts(size + 1))
}

const KINDS: [ParameterKind; 5] = [
    ParameterKind::Range,
    ParameterKind::ConstRange,
    ParameterKind::Local,
    ParameterKind::Value,
    ParameterKind::Unsupported,
];

/// A line for `has_constant`, and then one for each parameter, with tabs between its fields.
pub(super) fn encode(Signature { parameters, has_constant }: &Signature) -> String {
    let line = |Parameter { name, type_name, kind, size }: &Parameter| {
        let size = size.map(|size| size.to_string());
        let [size, name, type_name] = [&size, name, type_name].map(|field| field.as_deref().unwrap_or_default());
        format!("{kind:?}\t{size}\t{name}\t{type_name}\n")
    };
    std::iter::once(format!("{has_constant}\n")).chain(parameters.iter().map(line)).collect()
}

pub(super) fn decode(text: &str) -> Option<Signature> {
    let parameter = |line: &str| {
        let mut fields = line.split('\t').map(|field| (!field.is_empty()).then(|| field.to_owned()));
        let kind = fields.next()??;
        Some(Parameter {
            kind: KINDS.into_iter().find(|known| format!("{known:?}") == kind)?,
            size: fields.next()?.and_then(|size| size.parse().ok()),
            name: fields.next()?,
            type_name: fields.next()?,
        })
    };
    let (has_constant, lines) = text.split_once('\n')?;
    Some(Signature {
        parameters: lines.lines().map(parameter).collect::<Option<_>>()?,
        has_constant: has_constant.parse().ok()?,
    })
}
