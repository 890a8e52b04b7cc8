//! The checker, on the host and on the device that `WEFTLINE_DEVICE` names (else the first of OpenCL), with and without
//! zero-copy memory, for launches that are direct, grouped and recorded.

use weftline::{AnyArg, Buffer, Element, ErrorKind, Kernel, Param, Queue, Reads, Result, Runtime, Writes};

const LEN: usize = 64;

#[derive(Debug, Clone, Copy)]
enum Way {
    Direct,
    Grouped,
    Recorded,
}

impl Way {
    fn run(self, queue: &Queue, calls: impl FnOnce(&Queue) -> Result<()>) -> Result<()> {
        match self {
            Self::Direct => calls(queue),
            Self::Grouped => queue.group(calls).map(drop),
            Self::Recorded => queue.record(calls)?.replay().map(drop),
        }?;
        queue.wait()
    }
}

fn device() -> String {
    std::env::var("WEFTLINE_DEVICE").unwrap_or_else(|_| "opencl".into())
}

fn on_the_device(test: impl Fn(&Runtime, &Queue, Way)) {
    on(&device(), true, &test);
    on(&device(), false, &test);
}

fn everywhere(test: impl Fn(&Runtime, &Queue, Way)) {
    on("host", true, &test);
    on_the_device(test);
}

fn on(selector: &str, zero_copy: bool, test: &impl Fn(&Runtime, &Queue, Way)) {
    for way in [Way::Direct, Way::Grouped, Way::Recorded] {
        println!("{selector}, zero-copy {zero_copy}, {way:?}");
        let runtime = Runtime::builder().default_device(selector).zero_copy(zero_copy).check(true).build().unwrap();
        test(&runtime, &runtime.default_device().new_queue(), way);
    }
}

/// `body` sees `from` and `to` of the C type `element`, the work-item's `i`, and `at`.
fn kernel<T: Element>(name: &str, element: &str, body: &str) -> Kernel<(Reads<T>, Writes<T>, i32)> {
    Kernel::new(name)
        .opencl(&format!(
            "kernel void {name}(global {element}* from, global {element}* to, int at) {{
                int i = get_global_id(0); {body} }}"
        ))
        .cuda(&format!(
            r#"extern "C" __global__ void {name}({element}* from, {element}* to, int at) {{
                int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"#
        ))
}

/// Copies all but index `at`.
fn skipper<T: Element>(element: &str) -> Kernel<(Reads<T>, Writes<T>, i32)> {
    kernel::<T>("skipper", element, "if (i != at) to[i] = from[i];").host(|_, (from, to, at)| {
        (0..to.len()).filter(|i| *i as i32 != at).for_each(|i| to[i] = from[i]);
    })
}

/// Twice as long as the launches' ranges, which lie in their middles.
fn buffers(runtime: &Runtime) -> (Buffer<i32>, Buffer<i32>) {
    let x = runtime.buffer_from(&Vec::from_iter(0..2 * LEN as i32)).unwrap();
    (x.named("x"), runtime.buffer_from(&[-1; 2 * LEN]).unwrap().named("y"))
}

const MIDDLE: std::ops::Range<usize> = 31..31 + LEN;

fn launch<T: Element>(
    queue: &Queue,
    kernel: &Kernel<(Reads<T>, Writes<T>, i32)>,
    args: (Reads<T>, Writes<T>, i32),
) -> Result<()> {
    // SAFETY: the checker gives each range a margin, and no kernel here strays beyond that.
    unsafe { queue.launch(kernel, LEN, args) }.map(drop)
}

#[track_caller]
fn assert_caught(result: Result<()>, kernel: &str, fault: &str) {
    let error = result.expect_err(fault);
    assert_eq!(error.kind(), ErrorKind::TaskFailed);
    let message = error.to_string();
    assert!(message.starts_with(&format!("`{kernel}` failed: ")) && message.contains(fault), "{message}");
    assert!(message.contains("tests/checker.rs:"), "{message}");
}

#[test]
fn a_write_to_a_read_argument_is_caught_and_never_lands() {
    let vandal = kernel::<i32>("vandal", "int", "to[i] = from[i]; if (i >= at) from[i] = -7;");
    on_the_device(|runtime, queue, way| {
        let (x, y) = buffers(runtime);
        let result = way.run(queue, |queue| launch(queue, &vandal, (x.read(MIDDLE), y.discard_write(MIDDLE), 9)));
        assert_caught(result, "vandal", "wrote index 9 of argument 0 (buffer `x`), which was declared `read`");
        assert_eq!(x.to_vec().unwrap(), Vec::from_iter(0..2 * LEN as i32));
    });
}

#[test]
fn a_write_of_a_constant_to_a_read_argument_of_zeros_is_caught() {
    let vandal = kernel::<u8>("vandal", "unsigned char", "to[i] = 0; if (i == at) from[i] = 1;");
    on_the_device(|runtime, queue, way| {
        let (x, y) = (runtime.zeros(LEN).unwrap().named("x"), runtime.zeros(LEN).unwrap());
        let result = way.run(queue, |queue| launch(queue, &vandal, (x.read(..), y.read_write(..), 63)));
        assert_caught(result, "vandal", "wrote index 63 of argument 0 (buffer `x`)");
    });
}

#[test]
fn a_write_just_outside_a_range_is_caught_and_spares_the_neighbours() {
    let stray = kernel::<i32>("stray", "int", "to[i] = from[i]; if (i == 0) to[at] = 5;").host(|_, (from, to, at)| {
        to.copy_from_slice(from);
        // SAFETY: the checker's margin is in the same allocation, and nothing else uses it.
        unsafe { std::hint::black_box(to.as_mut_ptr()).offset(at as isize).write_volatile(5) };
    });
    everywhere(|runtime, queue, way| {
        for at in [-1024, -1, LEN as i32, LEN as i32 + 1023] {
            let (x, y) = buffers(runtime);
            let result = way.run(queue, |queue| launch(queue, &stray, (x.read(MIDDLE), y.read_write(MIDDLE), at)));
            assert_caught(result, "stray", &format!("wrote index {at} of argument 1 (buffer `y`), outside the 64"));
            assert_eq!(y.host_read(..MIDDLE.start).unwrap()[..], [-1; MIDDLE.start]);
            assert_eq!(y.host_read(MIDDLE.end..).unwrap()[..], [-1; 2 * LEN - MIDDLE.end]);
            assert_eq!(y.host_read(MIDDLE).unwrap_err().kind(), ErrorKind::TaskFailed);
        }
    });
}

#[test]
fn a_stray_byte_is_caught_whatever_its_value() {
    let stray = kernel::<u8>("stray", "unsigned char", "to[i] = from[i]; if (i == 0) to[64] = at;");
    let runtime = Runtime::builder().default_device(&device()).check(true).build().unwrap();
    let (queue, x) = (runtime.default_device().new_queue(), runtime.zeros(LEN).unwrap());
    for value in 0..256 {
        let y = runtime.zeros(LEN).unwrap();
        let result = Way::Direct.run(&queue, |queue| launch(queue, &stray, (x.read(..), y.read_write(..), value)));
        assert_caught(result, "stray", "wrote index 64 of argument 1");
    }
}

#[test]
fn an_overrun_that_copies_from_beyond_another_range_is_caught() {
    let overrun = kernel::<i64>("overrun", "long", "to[i] = from[i]; if (i == 0) to[at] = from[at];");
    on_the_device(|runtime, queue, way| {
        let (x, y) = (runtime.zeros(LEN).unwrap(), runtime.zeros(LEN).unwrap().named("y"));
        let result = way.run(queue, |queue| launch(queue, &overrun, (x.read(..), y.discard_write(..), 64)));
        assert_caught(result, "overrun", "wrote index 64 of argument 1 (buffer `y`)");
    });
}

#[test]
fn a_write_beyond_a_read_argument_is_caught() {
    let stray = kernel::<i32>("stray_source", "int", "to[i] = from[i]; if (i == 0) from[at] = 5;");
    on_the_device(|runtime, queue, way| {
        let (x, y) = buffers(runtime);
        let result = way.run(queue, |queue| launch(queue, &stray, (x.read(MIDDLE), y.read_write(MIDDLE), 64)));
        assert_caught(result, "stray_source", "wrote index 64 of argument 0 (buffer `x`), outside the 64 elements");
    });
}

#[test]
fn a_write_to_an_empty_range_is_caught() {
    let stray = kernel::<i32>("stray_empty", "int", "if (i == 0) to[at] = from[1];");
    on_the_device(|runtime, queue, way| {
        let (x, y) = buffers(runtime);
        let result = way.run(queue, |queue| launch(queue, &stray, (x.read(MIDDLE), y.read_write(5..5), 0)));
        assert_caught(result, "stray_empty", "wrote index 0 of argument 1 (buffer `y`), outside the 0 elements");
    });
}

#[test]
fn an_unwritten_element_of_a_discard_is_caught_at_every_size() {
    fn test<T: Element>(element: &str) {
        let skipper = skipper::<T>(element);
        everywhere(|runtime, queue, way| {
            for at in [0, 17, LEN as i32 - 1] {
                let (x, y) = (runtime.zeros(LEN).unwrap(), runtime.zeros(LEN).unwrap().named("y"));
                let result = way.run(queue, |queue| launch(queue, &skipper, (x.read(..), y.discard_write(..), at)));
                assert_caught(result, "skipper", &format!("left index {at} of argument 1 (buffer `y`) unwritten"));
            }
        });
    }
    test::<u8>("unsigned char");
    test::<i32>("int");
    test::<i64>("long");
}

#[test]
fn correct_launches_pass_with_their_results_and_count_once() {
    let skipper = skipper::<i32>("int");
    everywhere(|runtime, queue, way| {
        let (x, y) = buffers(runtime);
        let z = runtime.zeros(LEN).unwrap();
        // Leaving an element alone is no fault in a `read_write`.
        way.run(queue, |queue| {
            launch(queue, &skipper, (x.read(MIDDLE), y.read_write(MIDDLE), 3))?;
            launch(queue, &skipper, (y.read(MIDDLE), z.discard_write(..), -1))
        })
        .unwrap();
        let value = |i: usize| if MIDDLE.contains(&i) && i != MIDDLE.start + 3 { i as i32 } else { -1 };
        assert_eq!(y.to_vec().unwrap(), Vec::from_iter((0..2 * LEN).map(value)));
        assert_eq!(z.to_vec().unwrap(), Vec::from_iter(MIDDLE.map(value)));
        runtime.wait().unwrap();
        assert_eq!(runtime.stats().launches, 2);
    });
}

#[test]
fn a_byte_that_happens_to_equal_the_noise_counts_as_written() {
    let constant = kernel::<u8>("flood", "unsigned char", "to[i] = at;").host(|_, (_, to, at)| to.fill(at as u8));
    everywhere(|runtime, queue, way| {
        let (x, y) = (runtime.zeros(0).unwrap(), runtime.zeros(4096).unwrap());
        way.run(queue, |queue| {
            // SAFETY: each work-item writes its own element.
            unsafe { queue.launch(&constant, 4096, (x.read(..), y.discard_write(..), 200)) }.map(drop)
        })
        .unwrap();
        assert_eq!(y.to_vec().unwrap(), [200; 4096]);
    });
}

#[test]
fn a_repeated_argument_stays_one_array() {
    let twice = Kernel::<Vec<AnyArg>>::new("twice")
        .opencl("kernel void twice(global int* a, global int* b) { b[get_global_id(0)] = a == b ? 2 * a[get_global_id(0)] : 0; }")
        .cuda(r#"extern "C" __global__ void twice(int* a, int* b) { b[threadIdx.x + blockIdx.x * blockDim.x] *= a == b ? 2 : 0; }"#);
    on_the_device(|runtime, queue, way| {
        let x = runtime.buffer_from(&[21; LEN]).unwrap();
        let args = vec![x.read_write(..).into(), AnyArg::repeat(0)];
        // SAFETY: each work-item touches its own element.
        way.run(queue, |queue| unsafe { queue.launch(&twice, LEN, args) }.map(drop)).unwrap();
        assert_eq!(x.to_vec().unwrap(), [42; LEN]);
    });
}

#[test]
fn every_replay_is_checked_with_its_own_params_and_bindings() {
    let skipper = skipper::<i32>("int");
    everywhere(|runtime, queue, _| {
        let ((x, y), (_, other), at) = (buffers(runtime), buffers(runtime), Param::new(-1));
        // SAFETY: each work-item touches its own elements.
        let record =
            |queue: &Queue| unsafe { queue.launch(&skipper, LEN, (x.read(MIDDLE), y.discard_write(MIDDLE), &at)) };
        let mut graph = queue.record(|queue| record(queue).map(drop)).unwrap();
        graph.replay().unwrap().wait().unwrap();
        at.set(5);
        assert_caught(graph.replay().unwrap().wait(), "skipper", "left index 5 of argument 1");
        at.set(-1);
        graph.rebind(&y, &other).unwrap();
        graph.replay().unwrap().wait().unwrap();
        assert_eq!(other.host_read(MIDDLE).unwrap()[..], x.host_read(MIDDLE).unwrap()[..]);
    });
}

#[test]
fn the_variable_turns_it_on() {
    if let Ok(expected) = std::env::var("CHECKER_TEST_EXPECTS") {
        let runtime = Runtime::builder().default_device("host").build().unwrap();
        let (queue, (x, y)) = (runtime.default_device().new_queue(), buffers(&runtime));
        let args = (x.read(MIDDLE), y.discard_write(MIDDLE), 1);
        let result = Way::Direct.run(&queue, |queue| launch(queue, &skipper("int"), args));
        return assert_eq!(result.is_err(), expected == "caught");
    }
    for (value, expected) in [("1", "caught"), ("0", "missed"), ("", "missed")] {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "the_variable_turns_it_on"]).env("WEFTLINE_CHECK", value);
        let printed = String::from_utf8(child.env("CHECKER_TEST_EXPECTS", expected).output().unwrap().stdout).unwrap();
        assert!(printed.contains("1 passed"), "{printed}");
    }
}

#[test]
fn a_stencil_that_forgets_its_halo_is_caught() {
    let stencil = kernel::<f32>("stencil", "float", "to[i] = from[i] + from[i + at];");
    on_the_device(|runtime, queue, way| {
        let (x, y) = (runtime.zeros(2 * LEN).unwrap().named("x"), runtime.zeros(LEN).unwrap().named("y"));
        let reach = Param::new(0);
        let call = |queue: &Queue| {
            // SAFETY: the checker gives each range a margin, and the kernel keeps within that.
            unsafe { queue.launch(&stencil, LEN, (x.read(MIDDLE), y.discard_write(..), &reach)) }.map(drop)
        };
        let graph = queue.record(call).unwrap();
        way.run(queue, call).unwrap();
        for (at, index) in [(-1, 0), (1, LEN - 1)] {
            reach.set(at);
            let fault = format!(
                "index {index} of argument 1 (buffer `y`) depends on bytes outside the 64 elements of argument 0"
            );
            assert_caught(way.run(queue, call), "stencil", &fault);
            assert_caught(graph.replay().and_then(|_| queue.wait()), "stencil", &fault);
        }
    });
}

const ATOMIC_ADD: &str = "\n#ifndef __CUDACC__\n#define atomicAdd atomic_add\n#endif\n";

#[test]
fn atomics_into_a_discard_are_caught() {
    let tally = kernel::<i32>("tally", "int", &format!("{ATOMIC_ADD} atomicAdd(to + i % 4, 1);"));
    let tally = tally.host(|_, (_, to, _)| to.iter_mut().for_each(|count| *count = count.wrapping_add(LEN as i32 / 4)));
    everywhere(|runtime, queue, way| {
        let (x, y) = buffers(runtime);
        way.run(queue, |queue| launch(queue, &tally, (x.read(..), y.read_write(..4), 0))).unwrap();
        assert_eq!(y.host_read(..4).unwrap()[..], [15; 4]);
        let result = way.run(queue, |queue| launch(queue, &tally, (x.read(..), y.discard_write(..4), 0)));
        assert_caught(
            result,
            "tally",
            "index 0 of argument 1 (buffer `y`) depends on what argument 1 (buffer `y`) held before",
        );
    });
}

#[test]
fn results_that_differ_for_other_reasons_are_no_fault() {
    // The order of tickets is the device's to choose. An address differs between stand-ins, and so does a count of calls.
    let tickets = kernel::<i32>("tickets", "int", &format!("{ATOMIC_ADD} to[1 + atomicAdd(to, 1)] = i;"));
    let calls = std::sync::atomic::AtomicI64::new(0);
    let address = kernel::<i64>("address", "long", "to[i] = (long)to;")
        .host(move |_, (_, to, _)| to.fill(calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 2));
    everywhere(|runtime, queue, way| {
        let (x, y) = (runtime.zeros(0).unwrap(), runtime.zeros(LEN).unwrap());
        way.run(queue, |queue| launch(queue, &address, (x.read(..), y.discard_write(..), 0))).unwrap();
    });
    on_the_device(|runtime, queue, way| {
        const ITEMS: usize = 1 << 14;
        let (x, y) = (runtime.zeros(0).unwrap(), runtime.zeros(1 + ITEMS).unwrap());
        let grid = weftline::Grid::new([ITEMS]).group([32]);
        // SAFETY: each work-item writes the element of its own ticket.
        way.run(queue, |queue| unsafe { queue.launch(&tickets, grid, (x.read(..), y.read_write(..), 0)) }.map(drop))
            .unwrap();
        let mut order = y.to_vec().unwrap();
        order.sort();
        assert!(order == Vec::from_iter(0..=ITEMS as i32));
    });
}

#[test]
fn padding_that_a_discard_leaves_alone_is_no_fault() {
    let padded = kernel::<[i32; 2]>("padded", "int2", "to[i].x = i;")
        .host(|_, (_, to, _)| to.iter_mut().for_each(|to| to[0] = 1));
    everywhere(|runtime, queue, way| {
        let (x, y) = (runtime.zeros(0).unwrap(), runtime.zeros(LEN).unwrap());
        way.run(queue, |queue| launch(queue, &padded, (x.read(..), y.discard_write(..), 0))).unwrap();
    });
}
