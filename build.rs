//! Compiles the library that `watch --kernels` has CUDA load into a job, so that the binary can carry it.

use std::env::{var, var_os};
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/injected");
    let mut rustc = Command::new(var_os("RUSTC").expect("cargo sets RUSTC"));
    rustc.args(["src/injected/lib.rs", "--crate-name=dropoff_injected", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["-Copt-level=3", "-Clto", "-Ccodegen-units=1", "-Cstrip=symbols", "-Clink-arg=-Wl,-z,nodelete"]);
    rustc.arg(format!("--target={}", var("TARGET").expect("cargo sets TARGET")));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg("-o").arg(Path::new(&var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("injected.so"));
    assert!(rustc.status().is_ok_and(|status| status.success()), "cannot compile src/injected");
}
