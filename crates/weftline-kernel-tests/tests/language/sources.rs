//! The CUDA and OpenCL C that kernels become.

use weftline::prelude::*;

use crate::support::{map, start};

#[test]
#[allow(non_snake_case, non_camel_case_types, reason = "these are C's names")]
fn any_name_of_rusts_is_a_valid_name_in_c() {
    #[derive(Clone, Copy, Data)]
    struct float4 {
        int: i32,
        int_: i32,
        r#struct: i32,
        größe: i32,
        grüße: i32,
    }
    #[kernel]
    fn main(global: &i32, restrict: &mut i32) {
        let (half, kernel, __global__, threadIdx, NULL, ITEM) = (*global, 2, 3, 4, 5, 6);
        let (fault, add_i32, get_global_id, _1, value0, main) = (7, 8, 9, 10, 11, 12);
        let this = float4 { int: half, int_: kernel, r#struct: __global__, größe: threadIdx, grüße: NULL };
        let (double, 変数, 定数) = ([this; 2][half as usize], ITEM * fault, add_i32 * get_global_id);
        let digits =
            double.int + 10 * double.int_ + 100 * double.r#struct + 1000 * double.größe + 10_000 * double.grüße;
        *restrict = digits + 100_000 * (定数 - 変数 + _1 + value0 + main);
    }
    assert_eq!(map(&[1], |from, to| main(from, to)), [6_354_321]);
}

/// The function that does an item's work.
fn item_function(source: &str, name: &str) -> String {
    let lines = source.lines().skip_while(|line| !line.starts_with(&format!("FUNCTION bool {name}_(")));
    lines.take_while(|line| *line != "}").collect::<Vec<_>>().join("\n")
}

#[test]
fn the_source_reads_like_the_kernel() -> Result<()> {
    #[kernel]
    fn attract(softening: f32, masses: &[f32], position: &f32, force: &mut f32) {
        let mut pull = 0.0;
        for body in 0..4u32 {
            let distance = (*position - body as f32).abs() + softening;
            pull += masses[body as usize] / distance;
        }
        *force = pull;
    }
    const LINE: u32 = line!() - 4;
    let (runtime, queue) = start();
    let (x, y) = (runtime.zeros(4)?, runtime.zeros(4)?);
    let expected = format!(
        "\
FUNCTION bool attract_(f32 softening_, const GLOBAL f32* masses_, u64 len_, const f32* position_, f32* force_, GLOBAL struct fault* fault) {{
  f32 pull_ = 0.0f;
  #pragma unroll
  for (u32 body_ = 0u; body_ < 4u; body_++) {{
    f32 distance_ = fabs(*position_ - (f32)body_) + softening_;
    u64 index_ = (u64)body_;
    if (index_ >= len_) {{
      report(fault, 1, index_, len_); // line {LINE}
      return false;
    }}
    pull_ = pull_ + (masses_[index_] / distance_);
  }}
  *force_ = pull_;
  return true;"
    );
    let call = attract(0.1, &x, &x, &y);
    assert_eq!(item_function(&queue.opencl_source(call.clone())?, "attract"), expected);
    assert_eq!(item_function(&queue.cuda_source(call)?, "attract"), expected.replace("fabs", "fabsf"));
    Ok(())
}

#[test]
fn a_kernel_that_cannot_fault_has_no_checks() -> Result<()> {
    #[kernel]
    fn safe(values: &[f32], key: &u32, out: &mut f32) {
        let mut bins = [0.0; 8];
        for (index, value) in values.iter().enumerate() {
            bins[index % 8] += value;
        }
        *out = bins[(*key >> 29) as usize] + bins[(*key & 7) as usize] + (*key / 3) as f32;
    }
    let (runtime, queue) = start();
    let source = queue.opencl_source(safe(&runtime.zeros(1)?, &runtime.zeros(1)?, &runtime.zeros(1)?))?;
    assert!(source.contains("bins_") && !source.contains("fault"), "{source}");
    Ok(())
}
