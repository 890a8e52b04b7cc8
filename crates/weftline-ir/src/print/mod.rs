//! Writes a pass in CUDA or OpenCL C. The two differ in a prelude of macros and in a few helper functions.
//!
//! The text has one function for what an item of each kernel does, in the user's own names, and one entry point that
//! shares the items out. It means the same as the Rust only if it is compiled with [`Printed::options`].

mod calls;
mod deferred;
mod entry;
mod expressions;
mod folds;
mod helpers;
mod names;
mod near;
mod statements;
mod text;

use std::collections::HashSet;

use self::names::Names;
use self::text::Text;
use crate::Rejection;
use crate::ir::Site;
use crate::pass::Pass;
use crate::types::Type;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Cuda,
    OpenCl,
}

#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub dialect: Dialect,
    pub has_f64: bool,
    pub has_int64_atomics: bool,
    /// Whether the compiler can round `f32` division and square root correctly. If not, they are done in `f64`.
    pub rounds_f32: bool,
    /// Whether the compiler can go wrong where it knows the operand of a function such as `floor` or `exp`. It must
    /// then take GNU C's `__asm__`.
    pub misfolds_math: bool,
    /// Whether a loop over a slice may report a bad index when it ends.
    pub defers_checks: bool,
}

pub struct Printed {
    pub entry: String,
    pub code: String,
    pub options: Vec<String>,
    /// The items of a work-group.
    pub threads: usize,
    /// The kernel and the place of each fault, whose number is its index here plus one.
    pub sites: Vec<(&'static str, Site)>,
}

const CUDA: &str = "\
typedef unsigned char boolean, u8; typedef unsigned short u16; typedef unsigned int u32; typedef unsigned long long u64;
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64; typedef float f32;
#define KERNEL(threads) extern \"C\" __global__ __launch_bounds__(threads)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define CONSTANT const
#define SHARED __shared__
#define TABLE static __device__ const
#define RESTRICT __restrict__
#define ITEM threadIdx.x
#define GROUP blockIdx.x
#define BARRIER() __syncthreads()
";

const OPENCL: &str = "\
#pragma OPENCL FP_CONTRACT OFF
typedef uchar boolean, u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef char i8; typedef short i16; typedef int i32; typedef long i64; typedef float f32;
#define KERNEL(threads) kernel __attribute__((reqd_work_group_size(threads, 1, 1)))
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL global
#define LOCAL local
#define CONSTANT constant
#define SHARED local
#define TABLE constant
#define RESTRICT restrict
#define ITEM ((u32)get_local_id(0))
#define GROUP ((u32)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
";

/// The source so far, apart from its entry point. Each definition is added when it is first used, and so before its user.
struct Unit {
    target: Target,
    definitions: Text,
    defined: HashSet<String>,
    names: Names,
    types: Vec<(Type, String)>,
    functions: Vec<calls::ItemFunction>,
    neighbourhoods: Vec<near::Layout>,
    sites: Vec<(&'static str, Site)>,
    needs_f64: bool,
    needs_int64_atomics: bool,
}

pub fn print(pass: &Pass, name: &str, target: Target) -> Result<Printed, Rejection> {
    let mut unit = Unit {
        target,
        definitions: Text::default(),
        defined: HashSet::new(),
        names: Names::default(),
        types: Vec::new(),
        functions: Vec::new(),
        neighbourhoods: Vec::new(),
        sites: Vec::new(),
        needs_f64: false,
        needs_int64_atomics: false,
    };
    let entry = format!("run_{}", names::plain(name));
    let (body, threads) = unit.entry(pass, &entry);
    if unit.needs_f64 && !target.has_f64 {
        let why = if target.rounds_f32 { "" } else { ", in which it would also have to divide `f32` and take roots" };
        return Err(Rejection(format!("the device has no `f64`{why}")));
    }
    if unit.needs_int64_atomics && !target.has_int64_atomics {
        return Err(Rejection("the device has no atomic operations on 64 bits".into()));
    }

    let is_cuda = target.dialect == Dialect::Cuda;
    let extensions = [
        (unit.needs_f64, "fp64"),
        (unit.needs_int64_atomics, "int64_base_atomics"),
        (unit.needs_int64_atomics, "int64_extended_atomics"),
    ];
    let mut code = String::from(if is_cuda { CUDA } else { OPENCL });
    for (_, name) in extensions.iter().filter(|(is_needed, _)| *is_needed && !is_cuda) {
        code += &format!("#pragma OPENCL EXTENSION cl_khr_{name} : enable\n");
    }
    code += if unit.needs_f64 { "typedef double f64;\n\n" } else { "\n" };
    let options: &[&str] = match target.dialect {
        Dialect::Cuda => &["--fmad=false", "-w"],
        Dialect::OpenCl if target.rounds_f32 => &["-cl-fp32-correctly-rounded-divide-sqrt", "-w"],
        Dialect::OpenCl => &["-w"],
    };
    let options = options.iter().map(|option| option.to_string()).collect();
    Ok(Printed { entry, code: format!("{code}{}\n{body}", unit.definitions), options, threads, sites: unit.sites })
}

impl Unit {
    fn is_cuda(&self) -> bool {
        self.target.dialect == Dialect::Cuda
    }

    /// Adds the definition of `name`, unless it is there.
    fn define(&mut self, name: String, definition: impl FnOnce(&mut Self, &str) -> String) -> String {
        if self.defined.insert(name.clone()) {
            let text = definition(self, &name);
            self.definitions.line(text.trim_end());
        }
        name
    }

    fn type_name(&mut self, ty: &Type) -> String {
        if let Some((_, name)) = self.types.iter().find(|(known, _)| known == ty) {
            return name.clone();
        }
        let (name, members) = match ty {
            Type::Scalar(scalar) => {
                self.needs_f64 |= *scalar == crate::Scalar::F64;
                return scalar.name().into();
            }
            // In a struct, so that it can be assigned and passed.
            Type::Array(element, len) => {
                let element = self.type_name(element);
                (
                    format!("{}_x{len}", element.trim_start_matches("struct ").trim_end_matches('_')),
                    format!("{element} at[{len}];"),
                )
            }
            Type::Struct(of) => {
                let fields = of.fields.iter().zip(names::of_fields(of));
                let fields: Vec<_> =
                    fields.map(|(field, name)| format!("{} {name};", self.type_name(&field.ty))).collect();
                (of.name.into(), fields.join(" "))
            }
        };
        let name = format!("struct {}", self.names.fresh(&name));
        self.definitions.line(format!("{name} {{ {members} }};"));
        self.types.push((ty.clone(), name.clone()));
        name
    }
}
