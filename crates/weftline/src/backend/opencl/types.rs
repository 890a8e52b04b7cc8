//! What a type's name means. A driver tells only the name that the source used, such as `real` or `struct Body`.
//!
//! Built-in names are looked up. For the others the source is compiled again with one more kernel, which writes down
//! what the compiler knows of each, and that kernel is run once.

use std::ptr::{null, null_mut};

use opencl_sys::{CL_MEM_READ_WRITE, CL_TRUE};

use super::api::{Handle, call};
use super::compiler::{self, Compiler};
use crate::backend::probe::ask_together;
use crate::backend::{Scalar, Type};

const SCALARS: [(&str, Scalar); 11] = {
    use Scalar::*;
    [
        ("float", F32),
        ("double", F64),
        ("half", F16),
        ("char", I8),
        ("uchar", U8),
        ("short", I16),
        ("ushort", U16),
        ("int", I32),
        ("uint", U32),
        ("long", I64),
        ("ulong", U64),
    ]
};

/// What the kernel writes for each type: its size, its alignment, and its place among [`built_in_types`] from 1.
type Answer = [u32; 3];

fn built_in_types() -> impl Iterator<Item = (String, Type)> {
    SCALARS.into_iter().flat_map(|(name, scalar)| {
        [1, 2, 3, 4, 8, 16].map(|lanes: usize| {
            let size = scalar.size() * lanes.next_power_of_two();
            let name = if lanes == 1 { name.into() } else { format!("{name}{lanes}") };
            (name, Type { size, alignment: size, scalar: Some(scalar), lanes })
        })
    })
}

pub(super) fn built_in(name: &str) -> Option<Type> {
    built_in_types().find(|(known, _)| known == name).map(|(_, found)| found)
}

/// The types that `names` stand for at the end of `source`.
pub(super) fn learn(compiler: &Compiler<'_>, source: &str, names: &[String]) -> Vec<Option<Type>> {
    let resolve = |[size, alignment, place]: Answer| {
        let (size, alignment) = (size as usize, alignment as usize);
        let number = built_in_types().nth((place as usize).wrapping_sub(1)).map(|(_, number)| number);
        // The sizes differ if the source has made a macro of the built-in name.
        let number = number.filter(|number| number.size == size);
        // A typedef may have an alignment of its own.
        Type { size, alignment, scalar: number.and_then(|of| of.scalar), lanes: number.map_or(1, |of| of.lanes) }
    };
    let ask = |names: &[String]| run(compiler, &format!("{source}\n\n{}", questions(names)), names.len());
    let is_sane = |of: &Type| of.size > 0 && of.alignment.is_power_of_two();
    ask_together(names, &ask).into_iter().map(|answer| answer.map(resolve).filter(is_sane)).collect()
}

/// Its own names are reserved ones, which no macro of the user's may have.
fn questions(names: &[String]) -> String {
    let mut text = String::new();
    for (scalar, extension) in [("double", "cl_khr_fp64"), ("half", "cl_khr_fp16")] {
        text += &format!(
            "#ifdef {extension}\n#pragma OPENCL EXTENSION {extension} : enable\n\
             #define __weftline_is_{scalar}(_A, _B) __builtin_types_compatible_p(_A, _B)\n\
             #else\n#define __weftline_is_{scalar}(_A, _B) 0\n#endif\n"
        );
    }
    text += "#define __weftline_place(_T) (";
    for (place, (name, number)) in (1..).zip(built_in_types()) {
        let test = match number.scalar {
            Some(Scalar::F64) => "__weftline_is_double",
            Some(Scalar::F16) => "__weftline_is_half",
            _ => "__builtin_types_compatible_p",
        };
        text += &format!("{test}(_T, {name}) ? {place} : ");
    }
    text += "0)\n__kernel void __weftline_types(__global unsigned* __answers) {\n";
    for name in names {
        text += &format!(
            "*__answers++ = sizeof({name}); *__answers++ = __alignof__({name}); *__answers++ = __weftline_place({name});\n"
        );
    }
    text + "}\n"
}

fn run(compiler: &Compiler<'_>, text: &str, count: usize) -> Option<Vec<Answer>> {
    let (device, api, session) = (compiler.device, compiler.device.api, compiler.device.session().ok()?);
    let program = compiler.build_source(text).ok()?;
    let (kernel, _) = compiler::new_kernel(device, &program, "__weftline_types").ok()?;
    let mut answers = vec![Answer::default(); count];
    let (bytes, to) = (size_of_val(&answers[..]), answers.as_mut_ptr() as usize);
    let buffer = session.context.new_buffer(api, CL_MEM_READ_WRITE, bytes).ok()?;
    let (queue, kernel, handle) = (session.queue.raw(), kernel.raw(), buffer.raw());
    // SAFETY: no other thread has the kernel, its one item writes exactly the buffer, and the read blocks.
    unsafe {
        call!(api.clSetKernelArg(kernel, 0, size_of::<Handle>(), (&raw const handle).cast())).ok()?;
        call!(api.clEnqueueNDRangeKernel(queue, kernel, 1, null(), &1, &1, 0, null(), null_mut())).ok()?;
        call!(api.clEnqueueReadBuffer(queue, handle, CL_TRUE, 0, bytes, to, 0, null(), null_mut())).ok()?;
    }
    Some(answers)
}
