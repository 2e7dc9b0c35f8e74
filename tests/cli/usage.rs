//! What all commands share.

use crate::{command, tenon};

#[test]
fn bad_usage_exits_2_and_prints_no_result() {
    for args in [&[][..], &["launch"], &["plan"], &["plan", "-f", "x", "-o", "xml"], &["completions", "cmd"]] {
        let run = tenon(args);
        assert_eq!((run.code, run.stdout.as_str()), (2, ""), "{args:?}");
        assert!(!run.stderr.is_empty(), "{args:?}");
    }
}

#[test]
fn the_version_is_the_packages() {
    assert_eq!(tenon(&["--version"]).stdout, format!("tenon {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(tenon(&["completions", shell]).stdout.contains("filename"), "{shell}");
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    for args in
        [&["catalog"][..], &["catalog", "g6", "-o", "json"], &["catalog", "g6", "-o", "yaml"], &["completions", "zsh"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(args).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{args:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_a_failure() {
    let output = command(&["catalog", "g6"]).stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the output"));
}
