//! What needs NVRTC and no device. `CUDA_HOME` may name its folder.

use super::compile::{Image, Request};
use super::nvrtc::Target;
use super::{binary, ptx, signature, standard};
use crate::backend::{Code, ParameterKind, Scalar, Source, Variables};

fn compile(text: &str, instance: Option<&str>) -> Image {
    let source = Source { learns_types: true, ..Source::new("", Code::Cuda(text.into()), []) };
    let target = Target { architecture: 80, driver_version: 13_000 };
    Request { target, source: &source, text, instance }.compile().unwrap()
}

#[test]
#[ignore = "needs NVRTC"]
fn types_are_learnt_through_typedefs_vectors_and_structs() {
    use ParameterKind::*;
    let image = compile(
        r#"typedef double real; struct Body { real mass; int id; }; struct Opaque; template <class A, class B> struct Pair { A a; B b; };
        #define float double
        extern "C" __global__ void typed(real a, const float3* __restrict__ b, Body c, void* d, Opaque* e, volatile unsigned* f,
                                         Pair<int, char> g, float4* h, float i) {}
        __global__ void twice(int*) {} __global__ void twice(char*) {}
        namespace inner { __global__ void none() {} }"#,
        None,
    );
    let answers: Vec<_> = image.signatures.lines().map(|line| line.split_once(' ').unwrap()).collect();
    let [("typed", typed), ("_ZN5inner4noneEv", none)] = answers[..] else { panic!("{answers:?}") };
    assert_eq!(signature::parameters(none), Some(vec![]));
    let parameters = signature::parameters(typed).unwrap();
    let found = parameters.iter().map(|p| {
        (p.type_name.as_deref().unwrap(), p.kind, p.data_type.map(|of| (of.size, of.alignment, of.scalar, of.lanes)))
    });
    let expected = [
        ("double", Value, Some((8, 8, Some(Scalar::F64), 1))),
        ("float3*", ConstRange, Some((12, 4, Some(Scalar::F32), 3))),
        ("Body", Value, Some((16, 8, None, 1))),
        ("void*", Range, None),
        ("Opaque*", Range, None),
        ("unsigned int*", Range, Some((4, 4, Some(Scalar::U32), 1))),
        ("Pair<int, char>", Value, Some((8, 4, None, 1))),
        ("float4*", Range, Some((16, 16, Some(Scalar::F32), 4))),
        ("double", Value, Some((8, 8, Some(Scalar::F64), 1))),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    // What a driver before CUDA 12.4 cannot tell.
    let sizes = parameters.iter().map(|parameter| parameter.size).collect();
    assert_eq!(ptx::read(&image.ptx).entries[0].sizes, sizes);
}

#[test]
#[ignore = "needs NVRTC"]
fn standard_headers_may_be_included_or_taken_for_granted_or_replaced() {
    const USES: &str = r#"
        static_assert(sizeof(int64_t) == 8 && sizeof(uint) == 4 && INT32_MIN == -2147483647 - 1 && UINT64_C(1) << 40, "");
        static_assert(offsetof(float4, z) == 8 && 1.0f + FLT_EPSILON > 1.0f && UINT8_MAX == 255 && ULONG_MAX == ~0UL, "");
        constexpr float far = INFINITY; __device__ double table[] = {HUGE_VAL, NAN, M_PI, DBL_MAX};
        void host_only(int count, char** words);
        __global__ void uses(float* x) { assert(x); *x = std::max(std::sqrt(*x), far) + table[threadIdx.x]; printf("%f", *x); }"#;
    let names = standard::HEADERS.iter().chain(standard::FORWARDED);
    let includes: String = names.map(|name| format!("#include <{}>\n", name.to_str().unwrap())).collect();
    let toolkit = "#include <cuda_fp16.h>\n#include <cooperative_groups.h>\nstatic_assert(std::numeric_limits<int>::digits == 31, \"\");";
    for text in [USES.into(), format!("{includes}{toolkit}{USES}")] {
        let image = compile(&text, None);
        assert!(image.signatures.starts_with("_Z4usesPf ") && ptx::read(&image.ptx).prints);
    }
    let own = "typedef unsigned long long uint64_t; const float INFINITY = 1e30f; __global__ void own(uint64_t* x) { *x = INFINITY; }";
    assert!(compile(own, None).signatures.starts_with("_Z3ownPy "));
}

#[test]
#[ignore = "needs NVRTC"]
fn only_kernels_that_wait_for_their_grid_are_cooperative() {
    let image = compile(
        r#"#include <cooperative_groups.h>
        using namespace cooperative_groups;
        __device__ __noinline__ void meet() { this_grid().sync(); }
        extern "C" __global__ void counts(float* x) { x[this_grid().thread_rank()] = sinf(*x); }
        extern "C" __global__ void waits() { this_grid().sync(); }
        extern "C" __global__ void calls() { meet(); }"#,
        None,
    );
    let contents = ptx::read(&image.ptx);
    let found = Vec::from_iter(contents.entries.iter().map(|entry| (&*entry.symbol, entry.syncs_grid)));
    assert_eq!(found, [("counts", false), ("waits", true), ("calls", true)]);
    assert_eq!((contents.variables, contents.prints), (Variables::default(), false));
}

#[test]
#[ignore = "needs NVRTC"]
fn an_instance_is_compiled_on_request_into_a_whole_cubin() {
    let image =
        compile("__constant__ int c; template <class T> __global__ void put(T* x) { *x = c; }", Some("put<short>"));
    assert!(image.instance == "_Z3putIsEvPT_" && image.signatures.starts_with("_Z3putIsEvPT_ "));
    let variables = Variables { host_reaches: true, kernels_change: false };
    assert_eq!([ptx::read(&image.ptx).variables, binary::inspect(&image.cubin).unwrap().variables], [variables; 2]);
    assert!(binary::inspect(&image.cubin[..image.cubin.len() - 1]).is_err());
}
