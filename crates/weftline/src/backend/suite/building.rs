//! Building kernels, and the cache.

use std::sync::Arc;

use super::rig::*;
use crate::backend::cache::DiskCache;
use crate::backend::*;
use crate::error::ErrorKind;

pub fn bad_code_is_a_build_error(rig: &mut Rig) {
    let refusal = |source: Source| {
        let error = rig.driver.build(&source, &DiskCache::default()).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Build, "{error}");
        error.to_string()
    };
    let message = refusal(rig.source("broken", "KERNEL void broken() { undeclared_thing = 1; }"));
    assert!(message.split_once('\n').unwrap().1.contains("undeclared_thing"), "{message}");
    assert!(refusal(rig.source("absent", STEP)).contains("absent"));
    assert!(refusal(rig.source("advance", "\0")).contains("NUL"));
    refusal(Source { options: ["--no-such-option".into()].into(), ..rig.source("advance", STEP) });
}

const STORE: &str = "KERNEL void store(GLOBAL uint* x) { x[0] = VALUE; }";

fn stored(rig: &mut Rig, source: &Source, cache: &DiskCache) -> (u32, Arc<Function>) {
    let (function, x) = (Arc::new(rig.driver.build(source, cache).unwrap()), rig.upload(&[0u32]));
    rig.send(&launch(&function, &[x], &[]));
    (rig.download(x)[0], function)
}

pub fn a_cached_kernel_is_the_same_and_a_damaged_one_is_rebuilt(rig: &mut Rig) {
    let folder = tempfile::tempdir().unwrap();
    let cache = DiskCache { folder: Some(folder.path().into()) };
    let [seven, eight] =
        [7, 8].map(|value| Source { options: [format!("-DVALUE={value}")].into(), ..rig.source("store", STORE) });

    let (value, fresh) = stored(rig, &seven, &cache);
    let entry = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let file = same_file::Handle::from_path(&entry).unwrap();
    let (again, cached) = stored(rig, &seven, &cache);
    assert_eq!(same_file::Handle::from_path(&entry).unwrap(), file, "a hit stores nothing");
    assert_eq!((value, again, &fresh.limits, &fresh.parameters), (7, 7, &cached.limits, &cached.parameters));
    assert_eq!(stored(rig, &eight, &cache).0, 8);

    // The first fails its checksum. The second passes it, so the driver must refuse the binary.
    let name = entry.file_name().unwrap().to_str().unwrap();
    for damaged in [b"torn".to_vec(), cache::entry_for_test(name, b"store\0this is no binary of any driver's\0")] {
        std::fs::write(&entry, &damaged).unwrap();
        assert_eq!(stored(rig, &seven, &cache).0, 7);
        assert_ne!(std::fs::read(&entry).unwrap(), damaged);
    }
}

pub fn a_changed_header_is_compiled_again(rig: &mut Rig) {
    let folder = tempfile::tempdir().unwrap();
    let (cache, header) = (DiskCache { folder: Some(folder.path().join("cache")) }, folder.path().join("value.h"));
    let source = rig.source("store", &format!("#include \"{}\"\n{STORE}", header.display()));
    for value in [1, 2] {
        std::fs::write(&header, format!("#define VALUE {value}\n")).unwrap();
        assert_eq!(stored(rig, &source, &cache).0, value);
    }
}
