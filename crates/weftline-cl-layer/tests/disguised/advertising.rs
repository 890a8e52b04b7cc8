//! Replacing a driver's command buffers, and standing aside for them.

use std::{env, process};

use crate::disguise::*;
use crate::support::*;

const BASE: &str = "cl_khr_command_buffer";
const MUTABLE: &str = "cl_khr_command_buffer_mutable_dispatch";
const DRIVERS_ONLY: [&str; 2] = ["clRemapCommandBufferKHR", "clCommandReadBufferPOCL"];

type List = Vec<(String, u32)>;

/// Gives the driver this revision, with extensions that build on it.
fn driver_with(revision: u32) -> List {
    let list = [BASE, "cl_khr_fp64", "cl_khr_command_buffer_multi_device", "cl_pocl_command_buffer_svm", MUTABLE];
    let entry = |name: &&str| [&revision.to_ne_bytes(), format!("{name:\0<64}").as_bytes()].concat();
    for (names, with_versions) in [
        (CL_DEVICE_EXTENSIONS, CL_DEVICE_EXTENSIONS_WITH_VERSION),
        (CL_PLATFORM_EXTENSIONS, CL_PLATFORM_EXTENSIONS_WITH_VERSION),
    ] {
        pretend_text(names, &list.join("  "));
        pretend(with_versions, &list.iter().flat_map(entry).collect::<Vec<_>>());
    }
    pretend(CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR, &[0xF0u64]);
    pretend(CL_DEVICE_COMMAND_BUFFER_NUM_SYNC_DEVICES_KHR, &[1u32]);
    pretend(CL_PLATFORM_COMMAND_BUFFER_CAPABILITIES_KHR, &[1u64]);
    list.map(|name| (name.to_owned(), revision)).to_vec()
}

/// The extensions, on which all four lists must agree.
fn listed() -> List {
    let (platform, device) = (platform(), devices()[0]);
    let bytes = query!(cl, clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS_WITH_VERSION) as u8);
    let names = query!(cl, clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS) as u8);
    assert_eq!(query!(cl, clGetPlatformInfo(platform, CL_PLATFORM_EXTENSIONS_WITH_VERSION) as u8), bytes);
    assert_eq!(query!(cl, clGetPlatformInfo(platform, CL_PLATFORM_EXTENSIONS) as u8), names);
    let entry = |bytes: &[u8]| (text(Ok(bytes[4..].to_vec())), u32::from_ne_bytes(bytes[..4].try_into().unwrap()));
    let list: List = bytes.unwrap().chunks(68).map(entry).collect();
    assert!(text(names).split_whitespace().eq(list.iter().map(|(name, _)| name)));
    list
}

fn assert_replaced(revision: u32) {
    driver_with(revision);
    assert_eq!(
        listed(),
        [("cl_khr_fp64", revision), (BASE, 0x9008), (MUTABLE, 0x9005)].map(|(n, v)| (n.to_owned(), v))
    );
    assert!(KHR_NAMES.iter().all(|name| ![null_mut(), DRIVERS_FUNCTION].contains(&address(name))));
    assert_eq!(DRIVERS_ONLY.map(address), [null_mut(); 2]);
    assert_eq!(address("clCreateCommandQueueWithPropertiesKHR"), DRIVERS_FUNCTION);
    assert_eq!(
        cl!(clGetExtensionFunctionAddress(c"clCommandFillBufferKHR".as_ptr())),
        address("clCommandFillBufferKHR")
    );
    let of_device = |name| query!(cl, clGetDeviceInfo(devices()[0], name) as u64);
    assert_eq!(of_device(CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR), Ok(vec![0b101]));
    assert_eq!(of_device(CL_DEVICE_COMMAND_BUFFER_NUM_SYNC_DEVICES_KHR), Err(CL_INVALID_VALUE));
    let of_platform = query!(cl, clGetPlatformInfo(platform(), CL_PLATFORM_COMMAND_BUFFER_CAPABILITIES_KHR) as u64);
    assert_eq!(of_platform, Err(CL_INVALID_VALUE));
}

fn assert_untouched(revision: u32) {
    assert_eq!(driver_with(revision), listed());
    assert!(KHR_NAMES.iter().chain(&DRIVERS_ONLY).all(|name| address(name) == DRIVERS_FUNCTION));
    assert_eq!(cl!(clGetExtensionFunctionAddress(c"clCommandFillBufferKHR".as_ptr())), DRIVERS_FUNCTION);
    let capabilities = query!(cl, clGetDeviceInfo(devices()[0], CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR) as u64);
    assert_eq!(capabilities, Ok(vec![0xF0]));
}

#[test]
fn the_mode_and_the_drivers_revision_decide_who_serves() {
    let mode = env::var("WEFTLINE_CL_LAYER_MODE").unwrap_or_default();
    for (revision, is_older) in [(0x9000, true), (0x9007, true), (0x9008, false), (1 << 22, false)] {
        if mode == "always" || mode != "never" && is_older {
            assert_replaced(revision)
        } else {
            assert_untouched(revision)
        }
    }
}

#[test]
fn the_mode_can_be_set() {
    for mode in ["auto", "always", "never"] {
        let mut child = process::Command::new(env::current_exe().unwrap());
        let output = child.arg("decide_who_serves").env("WEFTLINE_CL_LAYER_MODE", mode).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("ok. 1 passed"), "{mode}: {report}");
    }
}

#[test]
fn devices_before_opencl_1_2_are_left_alone() {
    let queue = Rig::new().queue;
    std::sync::LazyLock::force(&KHR);
    pretend_text(CL_DEVICE_VERSION, "OpenCL 1.1 old");
    assert_untouched(0x9000);
    assert_eq!(Buffer::create(&[queue], &[]).err(), Some(CL_INCOMPATIBLE_COMMAND_QUEUE_KHR));
}

#[test]
fn capabilities_follow_the_device() {
    let rig = Rig::new();
    pretend(CL_DEVICE_MAX_ON_DEVICE_QUEUES, &[1u32]);
    pretend(CL_DEVICE_QUEUE_PROPERTIES, &[CL_QUEUE_PROFILING_ENABLE]);
    assert_eq!(rig.info::<u64>(CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR), 0b111);
    assert_eq!(rig.info::<u64>(CL_DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR), 0b11111);
    assert_eq!(rig.info::<u64>(CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR), 0);
    assert_eq!(rig.info::<u64>(CL_DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR), CL_QUEUE_PROFILING_ENABLE);
}
