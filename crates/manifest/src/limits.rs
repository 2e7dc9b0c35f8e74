//! Bounds on input. Each lies well above what a dump of a 150,000-pod cluster needs.

/// Bytes in one file, or on standard input.
pub const FILE_BYTES: u64 = 4 << 30;

/// Bytes of keys and values in one object, with aliases expanded. The API server takes 3 MiB.
pub const OBJECT_BYTES: u64 = 16 << 20;

/// Bytes that all the aliases of one file may stand for.
pub const ALIAS_BYTES: u64 = 1 << 30;

/// Levels of nesting, with aliases expanded. Everything that walks a tree by recursion relies on this.
pub const DEPTH: u32 = 128;

/// Pods in the whole input, those that workloads stand for included.
pub const PODS: usize = 1_000_000;
