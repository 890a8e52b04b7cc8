//! Compiled kernels on disk.
//!
//! An entry is one file, named by the hash of its key, that holds a checksum and then the value. It is written under
//! another name and renamed, so a reader sees one writer's whole entry or none. Nothing is synced: what a crash tears
//! fails its checksum, and is compiled and stored again.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

/// Part of every key. Change it when any back end changes what it stores.
const FORMAT: &[u8] = b"weftline kernel 1";

/// A folder of compiled kernels, or none. It is disposable: a failure to read or write it is never an error.
#[derive(Debug, Clone, Default)]
pub(crate) struct DiskCache {
    pub folder: Option<PathBuf>,
}

impl DiskCache {
    /// What was stored under these key parts, if it is whole.
    pub fn load(&self, key: &[&[u8]]) -> Option<Vec<u8>> {
        let name = file_name(key);
        let entry = fs::read(self.folder.as_ref()?.join(&name)).ok()?;
        let (sum, value) = entry.split_first_chunk()?;
        (*sum == checksum(&name, value)).then(|| value.to_vec())
    }

    pub fn store(&self, key: &[&[u8]], value: &[u8]) {
        if let Some(folder) = &self.folder
            && let Err(error) = write_entry(folder, &file_name(key), value)
        {
            tracing::debug!(folder = %folder.display(), %error, "a compiled kernel was not cached");
        }
    }
}

fn write_entry(folder: &Path, name: &str, value: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // Random, because processes in different containers can share both a folder and a process id.
    let draft = folder.join(format!("{name}.{:016x}.tmp", RandomState::new().hash_one(name)));
    let mut file = File::create_new(&draft)?;
    file.write_all(&checksum(name, value))
        .and_then(|()| file.write_all(value))
        .and_then(|()| fs::rename(&draft, folder.join(name)))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn file_name(key: &[&[u8]]) -> String {
    format!("{:032x}.bin", hash(key))
}

/// Covers the name too, so that an entry copied over another is refused.
fn checksum(name: &str, value: &[u8]) -> [u8; 16] {
    hash(&[name.as_bytes(), value]).to_le_bytes()
}

fn hash(parts: &[&[u8]]) -> u128 {
    let mut hasher = Xxh3::new();
    for part in [FORMAT].iter().chain(parts) {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.digest128()
}

/// Whether the compiler reads nothing but this text, these options and headers that start as one of `own_headers`
/// does. Any other file could change without changing the key, so such a kernel is not cached.
#[cfg(any(feature = "cuda", feature = "opencl"))]
pub(crate) fn is_self_contained(text: &str, options: &[String], own_headers: &[&str]) -> bool {
    let text = text.replace("\\\r\n", "").replace("\\\n", "");
    let mut headers = text.match_indices("include").filter_map(|(at, word)| {
        // What can stand before the directive's name: `#`, its digraph and trigraph, a comment, and `__has_`.
        let before = text[..at].trim_end_matches([' ', '\t']);
        let is_directive = ["#", "%:", "??=", "*/", "__has_"].iter().any(|start| before.ends_with(start));
        is_directive.then(|| text[at + word.len()..].trim_start())
    });
    let mut words = options.iter().flat_map(|option| option.split_whitespace());
    headers.all(|header| own_headers.iter().any(|own| header.starts_with(own)))
        && !words.any(|word| ["-I", "-i", "--include", "--pre-include", "@"].iter().any(|flag| word.starts_with(flag)))
}

/// The contents of a file of this name that passes for a whole entry.
#[cfg(all(test, any(feature = "cuda", feature = "opencl")))]
pub(crate) fn entry_for_test(name: &str, value: &[u8]) -> Vec<u8> {
    [&checksum(name, value), value].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_in(folder: &tempfile::TempDir) -> DiskCache {
        DiskCache { folder: Some(folder.path().join("not/made/yet")) }
    }

    fn path(cache: &DiskCache, key: &[&[u8]]) -> PathBuf {
        cache.folder.as_ref().unwrap().join(file_name(key))
    }

    #[test]
    fn a_value_is_found_under_its_own_key_only() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache_in(&folder);
        cache.store(&[b"ab", b"c"], b"value");
        assert_eq!(cache.load(&[b"ab", b"c"]).unwrap(), b"value");
        assert_eq!(cache.load(&[b"a", b"bc"]), None);
        fs::copy(path(&cache, &[b"ab", b"c"]), path(&cache, &[b"other"])).unwrap();
        assert_eq!(cache.load(&[b"other"]), None);
    }

    #[test]
    fn every_cut_and_every_flipped_byte_is_a_miss_that_a_store_heals() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key): (_, &[&[u8]]) = (cache_in(&folder), &[b"key"]);
        cache.store(key, b"some machine code");
        let whole = fs::read(path(&cache, key)).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                fs::write(path(&cache, key), damaged).unwrap();
                assert_eq!(cache.load(key), None, "damage at byte {at}");
            }
        }
        cache.store(key, b"new");
        assert_eq!(cache.load(key).unwrap(), b"new");
    }

    #[test]
    fn readers_see_one_whole_value_among_concurrent_writers() {
        let folder = tempfile::tempdir().unwrap();
        let cache = &cache_in(&folder);
        std::thread::scope(|scope| {
            for writer in 1..=4u8 {
                scope.spawn(move || {
                    for _ in 0..25 {
                        cache.store(&[b"key"], &vec![writer; 1000 * usize::from(writer)]);
                        let value = cache.load(&[b"key"]).unwrap();
                        assert_eq!(value, vec![value[0]; 1000 * usize::from(value[0])]);
                    }
                });
            }
        });
        assert_eq!(fs::read_dir(cache.folder.as_ref().unwrap()).unwrap().count(), 1, "no draft is left");
    }

    #[test]
    fn a_folder_that_cannot_be_used_holds_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for folder in [None, Some(file.path().to_owned())] {
            let cache = DiskCache { folder };
            cache.store(&[b"key"], b"value");
            assert_eq!(cache.load(&[b"key"]), None);
        }
    }

    #[test]
    #[cfg(any(feature = "cuda", feature = "opencl"))]
    fn code_that_reads_other_files_is_not_self_contained() {
        for text in ["#include \"a.h\"", " #  include<a.h>", "#/**/include A", "#inc\\\nlude A", "#if __has_include(A)"]
        {
            assert!(!is_self_contained(text, &[], &["<cuda"]), "{text}");
        }
        for option in ["-I.", "-DA -include a.h", "--pre-include=a.h"] {
            assert!(!is_self_contained("", &[option.into()], &[]), "{option}");
        }
        assert!(is_self_contained("// sums include the halo\n#include <cuda_fp16.h>", &["-DI=1".into()], &["<cuda"]));
    }
}
