//! Paths, folders and what is not text.

use std::fs;
use std::path::Path;

use tenon_manifest::{Error, Loaded, Loader};

use crate::{POD, pods};

fn read(path: &Path) -> Result<Loaded, Error> {
    let mut loader = Loader::default();
    loader.read_path(path)?;
    loader.finish()
}

#[test]
fn a_folder_gives_the_manifests_under_it_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("a.yaml", POD.replace("job", "a")),
        ("deep/b.YML", POD.replace("job", "b")),
        (".git/c.yaml", POD.replace("job", "c")),
        ("README.md", "* not: [yaml".into()),
        ("values.yaml", "replicas: 3".into()),
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    std::os::unix::fs::symlink(folder.path(), folder.path().join("deep/loop")).unwrap();

    let loaded = read(folder.path()).unwrap();
    assert_eq!(pods(&loaded).iter().map(|pod| &pod.key.name).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(loaded.warnings.iter().map(|warning| warning.reason).collect::<Vec<_>>(), ["NotAManifest"]);
    assert!(read(&folder.path().join("values.yaml")).is_err(), "a file that is named must be a manifest");
}

#[test]
fn what_cannot_be_read_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let cause = |path: &Path| read(path).err().map(|error| (error.line, error.cause)).unwrap();
    assert_eq!(cause(folder.path()), (None, "the folder holds no .yaml, .yml or .json file".into()));

    let file = folder.path().join("input");
    assert!(cause(&file).1.starts_with("cannot be read: No such file"));
    for (bytes, line, expected) in [
        (&b"a: b\n# gr\xf6\xdfe"[..], Some(2), "this line is not valid UTF-8; save the file as UTF-8"),
        (b"\xff\xfea\0\n\0b", Some(2), "this line is not valid UTF-16"),
        (b"\x1f\x8b\x08\0", None, "is compressed; unpack it first"),
        (b"\x7fELF\x02\x01\0", None, "is not text in UTF-8 or UTF-16"),
    ] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(cause(&file), (line, expected.into()));
    }

    fs::File::create(&file).unwrap().set_len(tenon_manifest::limits::FILE_BYTES + 1).unwrap();
    assert_eq!(cause(&file), (None, "is over the limit of 4 GiB for one file".into()));
}
