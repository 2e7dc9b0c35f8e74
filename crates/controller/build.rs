//! Notes the compiler's version, for `karpenter_build_info`.

use std::{env, process::Command};

fn main() {
    let output = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into())).arg("--version").output();
    let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    println!("cargo::rustc-env=TENON_COMPILER=rust{}", text.split(' ').nth(1).unwrap_or_default());
    println!("cargo::rerun-if-changed=build.rs");
}
