//! What the parameters of a program's kernels are: from the driver and the compiler, and to and from the cache.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::str::FromStr;

use opencl_sys::*;

use super::api::{ClResult, Object, info};
use super::compiler::{self, Compiler};
use super::device::Device;
use super::types;
use crate::backend::{Parameter, ParameterKind, Scalar, Type};

/// By kernel. One whose driver kept no such information is left out.
pub(super) type Signatures = BTreeMap<String, Vec<Parameter>>;

/// With the program's `source`, types that are not built in are resolved too.
pub(super) fn describe(compiler: &Compiler<'_>, program: &Object, source: Option<&str>) -> Signatures {
    let device = compiler.device;
    let signature = |name: String| {
        let (kernel, count) = compiler::new_kernel(device, program, &name).ok()?;
        Some((name, (0..count).map(|index| query(device, &kernel, index).ok()).collect::<Option<_>>()?))
    };
    let mut signatures = Signatures::new();
    signatures.extend(compiler::kernel_names(device, program).into_iter().filter_map(signature));
    let Some(source) = source else { return signatures };

    let unknown = signatures.values().flatten().filter(|parameter| parameter.data_type.is_none());
    let mut names = Vec::from_iter(unknown.filter_map(data_type_name).map(String::from));
    names.sort_unstable();
    names.dedup();
    let learnt = types::learn(compiler, source, &names);
    for parameter in signatures.values_mut().flatten() {
        if let Some(index) = names.iter().position(|name| Some(&**name) == data_type_name(parameter)) {
            set_data_type(parameter, learnt[index]);
        }
    }
    signatures
}

/// The name of the type of its value, or of what it points to, if that has a size.
fn data_type_name(parameter: &Parameter) -> Option<&str> {
    let name = parameter.type_name.as_deref().filter(|_| parameter.kind != ParameterKind::Unsupported)?;
    Some(name.strip_suffix('*').unwrap_or(name)).filter(|name| *name != "void")
}

fn set_data_type(parameter: &mut Parameter, data_type: Option<Type>) {
    parameter.data_type = data_type;
    parameter.is_built_in = data_type_name(parameter).and_then(types::built_in).is_some();
    parameter.size = data_type.filter(|_| parameter.kind == ParameterKind::Value).map(|of| of.size);
}

fn query(device: &Device, kernel: &Object, index: u32) -> ClResult<Parameter> {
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
    let known = |text: ClResult<String>| text.ok().filter(|text| !text.is_empty());
    let name = known(ask!(text, CL_KERNEL_ARG_NAME));
    let type_name = known(ask!(text, CL_KERNEL_ARG_TYPE_NAME))
        .map(|name| name.replace("unsigned ", "u").replace("signed ", "").replace(" *", "*"));

    // Only images and pipes should have an access qualifier, but a pointer is a pointer whatever its driver says.
    let is_pointer = type_name.as_ref().is_some_and(|name| name.ends_with('*'));
    let is_object = access != CL_KERNEL_ARG_ACCESS_NONE && !is_pointer && space != CL_KERNEL_ARG_ADDRESS_PRIVATE
        || qualifiers & u64::from(CL_KERNEL_ARG_TYPE_PIPE) != 0
        || type_name.as_deref().is_some_and(is_opaque);
    let kind = match space {
        _ if is_object => ParameterKind::Unsupported,
        CL_KERNEL_ARG_ADDRESS_GLOBAL if qualifiers & u64::from(CL_KERNEL_ARG_TYPE_CONST) == 0 => ParameterKind::Range,
        CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT => ParameterKind::ConstRange,
        CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
        _ => ParameterKind::Value,
    };
    let max_bytes = (space == CL_KERNEL_ARG_ADDRESS_CONSTANT).then_some(device.facts.max_constant_bytes);
    let mut parameter = Parameter { name, type_name, max_bytes, ..Parameter::new(kind, None) };
    let built_in = data_type_name(&parameter).and_then(types::built_in);
    set_data_type(&mut parameter, built_in);
    Ok(parameter)
}

fn is_opaque(type_name: &str) -> bool {
    let is_image = ["image1d_", "image2d_", "image3d_"].iter().any(|start| type_name.starts_with(start));
    is_image && type_name.ends_with("_t") || matches!(type_name, "sampler_t" | "queue_t")
}

const KINDS: [ParameterKind; 5] = [
    ParameterKind::Range,
    ParameterKind::ConstRange,
    ParameterKind::Local,
    ParameterKind::Value,
    ParameterKind::Unsupported,
];

/// As fields of text, each of which ends with a NUL, since no name from C has one. What is absent is an empty field.
pub(super) fn encode(signatures: &Signatures) -> Option<Vec<u8>> {
    let mut text = format!("{}\0", signatures.len());
    for (name, parameters) in signatures {
        text += &format!("{name}\0{}\0", parameters.len());
        for Parameter { name, type_name, kind, data_type, max_bytes, .. } in parameters {
            let [name, type_name] = [name, type_name].map(|name| name.as_deref().unwrap_or_default());
            let kind = KINDS.iter().position(|known| known == kind)?;
            let max_bytes = max_bytes.map_or_else(String::new, |bytes| bytes.to_string());
            text += &format!("{name}\0{type_name}\0{kind}\0{max_bytes}\0");
            if let Some(Type { size, alignment, scalar, lanes }) = data_type {
                text += &format!("{size}\0{alignment}\0{}\0{lanes}", scalar.map_or(0, Scalar::code));
            }
            text.push('\0');
        }
    }
    Some(text.into_bytes())
}

/// Takes what [`encode`] wrote from the front of `bytes`.
pub(super) fn decode(bytes: &mut &[u8]) -> Option<Signatures> {
    let mut signatures = Signatures::new();
    for _ in 0..field::<usize>(bytes)? {
        let (name, count) = (field(bytes)?, field::<usize>(bytes)?);
        signatures.insert(name, (0..count).map(|_| decode_parameter(bytes)).collect::<Option<_>>()?);
    }
    Some(signatures)
}

fn decode_parameter(bytes: &mut &[u8]) -> Option<Parameter> {
    let (name, type_name, kind) = (field(bytes), field(bytes), *KINDS.get(field::<usize>(bytes)?)?);
    let mut parameter = Parameter { name, type_name, max_bytes: field(bytes), ..Parameter::new(kind, None) };
    let data_type = field(bytes).and_then(|size| {
        Some(Type { size, alignment: field(bytes)?, scalar: Scalar::from_code(field(bytes)?), lanes: field(bytes)? })
    });
    set_data_type(&mut parameter, data_type);
    Some(parameter)
}

fn field<T: FromStr>(bytes: &mut &[u8]) -> Option<T> {
    let text = CStr::from_bytes_until_nul(bytes).ok()?;
    *bytes = &bytes[text.count_bytes() + 1..];
    text.to_str().ok().filter(|text| !text.is_empty())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_come_back_from_the_cache_and_leave_what_follows_them() {
        let name = Some("a \"b\"\n".to_owned());
        let mut typed = Parameter { name, type_name: Some("float4*".into()), ..Parameter::new(KINDS[1], None) };
        set_data_type(&mut typed, types::built_in("float4"));
        let bare = Parameter { max_bytes: Some(1 << 40), ..Parameter::new(KINDS[2], None) };
        let signatures = Signatures::from([("none".into(), Vec::new()), ("some".into(), vec![bare, typed])]);
        let entry = [&encode(&signatures).unwrap()[..], b"\0binary"].concat();
        let mut rest = &entry[..];
        assert_eq!(format!("{:?}", decode(&mut rest).unwrap()), format!("{signatures:?}"));
        assert_eq!(rest, b"\0binary");
    }
}
