//! What the parameters of a program's kernels are: from the driver and the compiler, and to and from the cache.

use std::collections::{BTreeMap, BTreeSet};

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
    let mut signatures: Signatures =
        compiler::kernel_names(device, program).into_iter().filter_map(signature).collect();
    let Some(source) = source else { return signatures };

    let unknown = signatures.values().flatten().filter(|parameter| parameter.data_type.is_none());
    let names = Vec::from_iter(unknown.filter_map(data_type_name).map(String::from).collect::<BTreeSet<_>>());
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

/// A [`Parameter`] in the cache: its name, its type's name, its kind, its `max_bytes` and its data type.
type Stored = (Option<String>, Option<String>, usize, Option<u64>, Option<[usize; 4]>);

pub(super) fn encode(signatures: &Signatures) -> Option<Vec<u8>> {
    let store = |parameter: &Parameter| {
        let Parameter { name, type_name, kind, data_type, max_bytes, .. } = parameter.clone();
        let data_type = data_type.map(|of| [of.size, of.alignment, of.scalar.map_or(0, Scalar::code), of.lanes]);
        Some((name, type_name, KINDS.iter().position(|known| *known == kind)?, max_bytes, data_type))
    };
    let stored =
        signatures.iter().map(|(name, parameters)| Some((name, parameters.iter().map(store).collect::<Option<_>>()?)));
    serde_json::to_vec(&stored.collect::<Option<BTreeMap<_, Vec<Stored>>>>()?).ok()
}

pub(super) fn decode(bytes: &[u8]) -> Option<Signatures> {
    let restore = |(name, type_name, kind, max_bytes, data_type): Stored| {
        let mut parameter = Parameter { name, type_name, max_bytes, ..Parameter::new(*KINDS.get(kind)?, None) };
        let restore = |[size, alignment, code, lanes]: [usize; 4]| Type {
            size,
            alignment,
            scalar: Scalar::from_code(code),
            lanes,
        };
        set_data_type(&mut parameter, data_type.map(restore));
        Some(parameter)
    };
    let stored: BTreeMap<String, Vec<Stored>> = serde_json::from_slice(bytes).ok()?;
    stored
        .into_iter()
        .map(|(name, parameters)| Some((name, parameters.into_iter().map(restore).collect::<Option<_>>()?)))
        .collect()
}
