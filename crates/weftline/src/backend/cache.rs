//! Compiled kernels on disk.
//!
//! An entry is one file, named by the hash of its key, that holds a checksum and then the value. It is written under
//! another name and renamed, so a reader sees one writer's whole entry or none. Nothing is synced: what a crash tears
//! fails its checksum, and is compiled and stored again.
//!
//! Each store removes the entries beyond the limits, by their times of access. That needs no lock: processes that prune
//! at once remove the same files, and one removed too early is only a miss.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

/// Part of every key. Change it when any back end changes what it stores.
const FORMAT: &[u8] = b"weftline kernel 4";
/// Tells entries from the user's own files, which the folder may hold too.
const SUFFIX: &str = ".weftline-kernel";

const MAX_BYTES: u64 = 256 << 20;
/// Keeps the look at every entry, which each store takes, short beside a compilation.
const MAX_ENTRIES: usize = 4096;

/// A folder of compiled kernels, or none. It is disposable: a failure to read or write it is never an error.
#[derive(Debug, Clone, Default)]
pub(crate) struct DiskCache {
    pub folder: Option<PathBuf>,
}

impl DiskCache {
    /// What was stored under these key parts, if it is whole.
    pub fn load(&self, key: &[&[u8]]) -> Option<Vec<u8>> {
        let (name, mut sum, mut value) = (file_name(key), [0; 16], Vec::new());
        let path = self.folder.as_ref()?.join(&name);
        let mut file = File::open(&path).ok()?;
        file.read_exact(&mut sum).and_then(|()| file.read_to_end(&mut value)).ok()?;
        // File systems note a read once a day, or never. An entry that cannot be stamped serves all the same.
        let _ = crate::sys::stamp_access(&path);
        (sum == checksum(&name, &value)).then_some(value)
    }

    pub fn store(&self, key: &[&[u8]], value: &[u8]) {
        let (Some(folder), name) = (&self.folder, file_name(key)) else { return };
        if let Err(error) = write_entry(folder, &name, value) {
            tracing::debug!(folder = %folder.display(), %error, "a compiled kernel was not cached");
        }
        prune(folder, &name);
    }
}

fn write_entry(folder: &Path, name: &str, value: &[u8]) -> io::Result<()> {
    let sum = checksum(name, value);
    if (sum.len() + value.len()) as u64 > MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    fs::create_dir_all(folder)?;
    // Random, because processes in different containers can share both a folder and a process id. It is named like an
    // entry, so that one left by a killed process is pruned in its turn.
    let draft = folder.join(file_name(&[&RandomState::new().hash_one(name).to_le_bytes()]));
    let mut file = File::create_new(&draft)?;
    file.write_all(&sum)
        .and_then(|()| file.write_all(value))
        .and_then(|()| fs::rename(&draft, folder.join(name)))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Removes the entries beyond the limits. The one called `newest` stays, whatever other machines' clocks have said.
fn prune(folder: &Path, newest: &str) {
    let describe = |file: fs::DirEntry| {
        let name = file.file_name().into_string().ok().filter(|name| is_entry_name(name))?;
        let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((name, metadata.accessed().ok()?, metadata.len()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect();
    entries.sort_by_key(|(name, used, _)| (name != newest, Reverse(*used)));
    let mut bytes = 0u64;
    for (rank, (name, _, len)) in entries.into_iter().enumerate() {
        bytes = bytes.saturating_add(len);
        if rank >= MAX_ENTRIES || bytes > MAX_BYTES {
            // Another process may have been quicker.
            let _ = fs::remove_file(folder.join(name));
        }
    }
}

fn file_name(key: &[&[u8]]) -> String {
    format!("{:032x}{SUFFIX}", hash(key))
}

fn is_entry_name(name: &str) -> bool {
    name.strip_suffix(SUFFIX).is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Covers the name too, so that an entry copied over another is refused.
fn checksum(name: &str, value: &[u8]) -> [u8; 16] {
    hash(&[name.as_bytes(), value]).to_le_bytes()
}

pub(super) fn hash(parts: &[&[u8]]) -> u128 {
    let mut hasher = Xxh3::new();
    for part in [FORMAT].iter().chain(parts) {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.digest128()
}

/// The contents of a file of this name that passes for a whole entry.
#[cfg(all(test, any(feature = "cuda", feature = "opencl")))]
pub(crate) fn entry_for_test(name: &str, value: &[u8]) -> Vec<u8> {
    [&checksum(name, value), value].concat()
}

#[cfg(test)]
mod tests {
    use std::fs::FileTimes;
    use std::time::SystemTime;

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
        assert_eq!(count(cache), 1, "no draft is left");
    }

    /// Makes an entry seem to have this size, and to have been used so many seconds into 1970. It takes no room.
    fn plant(path: &Path, len: u64, used: u64) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = File::options().create(true).write(true).truncate(false).open(path).unwrap();
        file.set_len(len).unwrap();
        let used = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(used);
        file.set_times(FileTimes::new().set_accessed(used)).unwrap();
    }

    fn count(cache: &DiskCache) -> usize {
        fs::read_dir(cache.folder.as_ref().unwrap()).unwrap().count()
    }

    #[test]
    fn the_entries_unused_for_longest_make_room() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache_in(&folder);
        let [used, old, recent, new] = [b"a", b"b", b"c", b"d"].map(|key| path(&cache, &[key]));
        cache.store(&[b"a"], b"four");
        plant(&used, 20, 1);
        plant(&old, MAX_BYTES / 2, 2);
        plant(&recent, MAX_BYTES / 2 - 40, 3);
        assert_eq!(cache.load(&[b"a"]).unwrap(), b"four");
        cache.store(&[b"d"], b"four");
        assert_eq!(count(&cache), 4, "they fill the limit exactly");
        cache.store(&[b"d"], b"five!");
        assert_eq!([used, old, recent, new].map(|path| path.exists()), [true, false, true, true]);
    }

    #[test]
    fn a_hit_is_stamped_where_the_file_system_would_not() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache_in(&folder);
        cache.store(&[b"key"], b"four");
        plant(&path(&cache, &[b"key"]), 20, 1 << 33);
        cache.load(&[b"key"]).unwrap();
        assert!(path(&cache, &[b"key"]).metadata().unwrap().accessed().unwrap() <= SystemTime::now());
    }

    #[test]
    fn a_new_entry_outlasts_those_from_the_future_unless_it_can_never_fit() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache_in(&folder);
        plant(&path(&cache, &[b"future"]), MAX_BYTES, 1 << 33);
        cache.store(&[b"new"], b"value");
        cache.store(&[b"huge"], &vec![0; MAX_BYTES as usize]);
        assert_eq!((cache.load(&[b"new"]).unwrap(), count(&cache)), (b"value".into(), 1));
    }

    #[test]
    fn concurrent_stores_into_a_full_folder_each_replace_one_of_the_oldest() {
        let folder = tempfile::tempdir().unwrap();
        let cache = &cache_in(&folder);
        let old: Vec<_> = (0..MAX_ENTRIES).map(|index| path(cache, &[&index.to_le_bytes()])).collect();
        (0..).zip(&old).for_each(|(used, path)| plant(path, 0, used));
        std::thread::scope(|scope| {
            for writer in 0..4 {
                scope.spawn(move || (0..3).for_each(|round| cache.store(&[&[writer, round]], b"value")));
            }
        });
        assert!((0..12).all(|index| cache.load(&[&[index / 3, index % 3]]).is_some()));
        // A listing made during a rename may count both a draft and its entry.
        assert!(count(cache) <= MAX_ENTRIES && old[24..].iter().all(|path| path.exists()));
    }

    #[test]
    fn other_files_are_neither_counted_nor_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, hash) = (DiskCache { folder: Some(folder.path().into()) }, "0".repeat(32));
        let names = ["notes.txt".into(), format!("{hash}.bin"), format!("my{SUFFIX}"), format!("{hash}{SUFFIX}.bak")];
        let mut others = names.map(|name| folder.path().join(name)).to_vec();
        others.push(path(&cache, &[b"a folder"]).join(file_name(&[b"inside"])));
        others.iter().for_each(|path| plant(path, MAX_BYTES, 1 << 33));
        let link = path(&cache, &[b"a link"]);
        // On Windows, making a link takes a privilege.
        #[cfg(unix)]
        std::os::unix::fs::symlink(&others[0], &link).unwrap();

        cache.store(&[b"first"], b"value");
        cache.store(&[b"second"], b"value");
        assert!(cache.load(&[b"first"]).is_some());
        plant(&path(&cache, &[b"full"]), MAX_BYTES, 1 << 33);
        cache.store(&[b"third"], b"value");
        assert!(cache.load(&[b"first"]).is_none());
        assert!(others.iter().all(|path| path.exists()) && link.exists() == cfg!(unix));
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
}
