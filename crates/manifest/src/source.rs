//! From paths to text: folders, size and encodings.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{Error, Fault};
use crate::limits;

/// The manifests under `folder`, in order of their paths. Hidden entries are left out.
pub(crate) fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    let mut folders = vec![folder.to_owned()];
    // Links can lead back to a folder that was already read.
    let mut visited = BTreeSet::new();
    while let Some(folder) = folders.pop() {
        let unreadable = |error| unreadable(&folder, &error);
        if !visited.insert(folder.canonicalize().map_err(unreadable)?) {
            continue;
        }
        for entry in fs::read_dir(&folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = entry.path();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if path.is_dir() {
                folders.push(path);
            } else if is_manifest(&path) {
                files.push(path);
            }
        }
    }
    if files.is_empty() {
        return Err(Error::in_file(folder.display(), "the folder holds no .yaml, .yml or .json file"));
    }
    files.sort();
    Ok(files)
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}

pub(crate) fn read_file(path: &Path) -> Result<String, Error> {
    let file = File::open(path).map_err(|error| unreadable(path, &error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > limits::FILE_BYTES) {
        return Err(too_large(&path.display().to_string()));
    }
    read(&path.display().to_string(), file)
}

pub(crate) fn read(name: &str, mut input: impl Read) -> Result<String, Error> {
    const HEAD_BYTES: u64 = 4096;
    let unreadable = |error| unreadable(Path::new(name), &error);
    let mut bytes = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    let encoding = Encoding::of(&bytes).map_err(|cause| Error::in_file(name, cause))?;
    input.take(limits::FILE_BYTES + 1 - HEAD_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > limits::FILE_BYTES {
        return Err(too_large(name));
    }
    encoding.decode(bytes).map_err(|fault| fault.into_error(name, None))
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::in_file(path.display(), format_args!("cannot be read: {error}"))
}

fn too_large(name: &str) -> Error {
    Error::in_file(name, format_args!("is over the limit of {} GiB for one file", limits::FILE_BYTES >> 30))
}

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    /// Holds the function that makes a code unit of two bytes.
    Utf16(fn([u8; 2]) -> u16),
}

impl Encoding {
    /// Tells by the byte order mark, or else by the zero byte in a first character that is ASCII.
    fn of(head: &[u8]) -> Result<Self, &'static str> {
        const NOT_TEXT: &str = "is not text in UTF-8 or UTF-16";
        match head {
            [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => Err("is compressed; unpack it first"),
            [0, 0, ..] | [_, _, 0, 0, ..] => Err(NOT_TEXT),
            [0xff, 0xfe, ..] | [_, 0, ..] => Ok(Self::Utf16(u16::from_le_bytes)),
            [0xfe, 0xff, ..] | [0, _, ..] => Ok(Self::Utf16(u16::from_be_bytes)),
            _ if head.contains(&0) => Err(NOT_TEXT),
            _ => Ok(Self::Utf8),
        }
    }

    fn decode(self, bytes: Vec<u8>) -> Result<String, Fault> {
        match self {
            Self::Utf8 => String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                Fault::at(line_after(valid), "this line is not valid UTF-8; save the file as UTF-8")
            }),
            Self::Utf16(unit) => {
                let (pairs, rest) = bytes.as_chunks::<2>();
                let mut text = String::with_capacity(pairs.len());
                let broken = |text: &str| Fault::at(line_after(text.as_bytes()), "this line is not valid UTF-16");
                for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
                    text.push(character.map_err(|_| broken(&text))?);
                }
                if rest.is_empty() { Ok(text) } else { Err(broken(&text)) }
            }
        }
    }
}

/// The number of the line on which the text that follows `before` starts.
pub(crate) fn line_after(before: &[u8]) -> u32 {
    u32::try_from(before.iter().filter(|byte| **byte == b'\n').count() + 1).unwrap_or(u32::MAX)
}
