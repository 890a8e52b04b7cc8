//! Names the shared library, so that a program which links it and also opens it by name gets one copy, and keeps it
//! mapped after a `dlclose`, since its threads and exit handlers outlive that.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libweftline_shine.so,-z,nodelete");
    }
}
