# Sourced by the scripts that build for other systems. Puts conda-forge's Rust first on the path, and installs it into the
# target folder on first use. conda-forge has the standard libraries of other systems for some releases only, so this may
# be newer than the workspace's `rust-version`.
rust=1.96.0
cross=${CARGO_TARGET_DIR:-$PWD/target}/cross
toolchain=$cross/rust-$rust

if [[ ! -e $toolchain/installed ]]; then
  command -v micromamba >/dev/null || { echo "This needs micromamba, to install Rust from conda-forge." >&2; exit 1; }
  rm -rf "$toolchain"
  packages=(rust rust-src "rust-std-$(uname -m)-unknown-linux-gnu" rust-std-{x86_64-pc-windows-msvc,aarch64-apple-darwin})
  # Their other dependencies are a C compiler and its libraries, for which the system's own do.
  micromamba create --yes --quiet --no-deps --prefix "$toolchain" --channel conda-forge "${packages[@]/%/=$rust}"
  touch "$toolchain/installed"
fi
export PATH=$toolchain/bin:$PATH CARGO_TARGET_DIR=$cross/build CARGO_INCREMENTAL=0

step() { printf '\n== %s\n' "$*"; }
