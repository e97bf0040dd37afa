//! Links the command at a fixed address on Linux. Otherwise the loader patches some 29,000 pointers
//! in the tables of ops at each start, which is a sixth of a small model's conversion. The stack, the
//! heap, mapped files and libraries keep their random addresses.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") == "linux"
        && target("ENV") == "gnu"
        && !target("FEATURE").contains("crt-static")
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
