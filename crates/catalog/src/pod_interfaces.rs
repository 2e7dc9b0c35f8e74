//! How many pods of a node can have security groups of their own, each of which takes a branch interface.

use std::{collections::HashMap, sync::LazyLock};

const TABLE: &str = include_str!("../data/pod-interfaces.txt");

static COUNTS: LazyLock<HashMap<(&str, &str), u8>> = LazyLock::new(|| entries().flatten().collect());

pub(crate) fn count(family: &str, size: &str) -> Option<i64> {
    COUNTS.get(&(family, size)).copied().map(i64::from)
}

/// `None` for one that cannot be read. A test holds that there is none.
fn entries() -> impl Iterator<Item = Option<((&'static str, &'static str), u8)>> {
    TABLE.lines().filter(|line| !line.starts_with('#')).flat_map(|line| {
        let (families, sizes) = line.split_once(": ").unwrap_or((line, ""));
        families.split(' ').flat_map(move |family| {
            sizes.split(' ').map(move |entry| {
                let (size, count) = entry.split_once('=')?;
                Some(((family, size), count.parse().ok()?))
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_parses_and_no_type_has_two() {
        assert_eq!(COUNTS.len(), entries().count());
    }
}
