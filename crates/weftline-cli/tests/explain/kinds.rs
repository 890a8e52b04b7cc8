//! The library and `explain` share only the file's format, so each has its own list of the kinds of operation.

use std::collections::BTreeSet;

use weftline::sim::{Model, Simulator};
use weftline::{Buffer, NativeTask, Queue, Result, Runtime};

use super::{Folder, buffer, bump};

fn bump_all(queue: &Queue, buffers: &[&Buffer<u32>]) -> Result<()> {
    buffers.iter().for_each(|buffer| drop(bump(queue, "bump", buffer)));
    Ok(())
}

#[test]
fn every_kind_that_the_library_writes_can_be_read() {
    let simulator = Simulator::with_devices(1, vec![Model::default().peer(true); 2]);
    let folder = Folder::on(&simulator, Runtime::builder().device_memory_limit(40 << 10), |runtime, queue| {
        let [mut x, y, z] = ["x", "y", "z"].map(|name| buffer(runtime, name));
        x.host_discard_write(..).unwrap().fill(2);
        queue.fill(y.discard_write(..), 0).unwrap();
        queue.copy(x.read(..), y.discard_write(..)).unwrap();
        let graph = queue.record(|queue| bump_all(queue, &[&x, &y]));
        graph.unwrap().replay().unwrap();
        bump(&queue.on(&runtime.device("sim:1").unwrap()), "elsewhere", &y);
        // There is room for two buffers, so this one's storage has to wait for an eviction.
        let gate = simulator.hold("bump");
        queue.group(|queue| bump_all(queue, &[&x, &y, &z])).unwrap();
        drop(gate);
        // SAFETY: it sends nothing.
        unsafe { queue.native(z.read(..), |_: &mut NativeTask<'_>| ()) }.unwrap();
        queue.barrier(&[]).unwrap();
        queue.host_task(x.read(..), |_| ()).unwrap();
        queue.external_task("outside", y.read(..), |task| task.finish(Ok(()))).unwrap();
        z.to_vec().unwrap();
        runtime.wait().unwrap();
    });
    let events = folder.events();
    let written: BTreeSet<_> = events.iter().filter_map(|event| event["cat"].as_str()).collect();
    let kinds = "kernel host_task external native replay fill copy upload download peer allocate join barrier host_read host_write";
    assert_eq!(Vec::from_iter(kinds.split(' ').filter(|kind| !written.contains(kind))), [""; 0]);
    folder.explain("");
}
