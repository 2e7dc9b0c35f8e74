//! Numbers and lists as people write them.

use std::collections::BTreeMap;

use tenon_model::{ObjectKey, Price};

/// `1 node`, `1,200 nodes`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1 { "" } else { "s" })
}

pub(crate) fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// To a tenth of a cent, or finer for the few types that cost less than a cent.
pub(crate) fn hourly(price: Price) -> String {
    if (1..10_000).contains(&price.micros()) {
        return format!("${:.4}", price.dollars());
    }
    let tenths_of_cents = price.micros().saturating_add(500) / 1000;
    format!("${}.{:03}", grouped(tenths_of_cents / 1000), tenths_of_cents % 1000)
}

pub(crate) fn monthly(price: Price) -> String {
    format!("${}", grouped((price.dollars() * Price::HOURS_PER_MONTH).round() as u64))
}

/// `$0.526 an hour, $384 a month`.
pub(crate) fn cost(price: Price) -> String {
    format!("{} an hour, {} a month", hourly(price), monthly(price))
}

/// `16 GiB`, `22.5 GiB`.
pub(crate) fn gibibytes(bytes: i64) -> String {
    let text = format!("{:.1}", bytes as f64 / f64::from(1 << 30));
    format!("{} GiB", text.trim_end_matches(".0"))
}

/// `45s`, `12m`, `3h20m`.
pub(crate) fn duration(duration: std::time::Duration) -> String {
    match duration.as_secs() {
        seconds @ 0..120 => format!("{seconds}s"),
        seconds @ 120..3600 => format!("{}m", seconds / 60),
        seconds => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// A clause with a capital and a full stop. One that starts with a name keeps the name's spelling.
pub(crate) fn sentence(clause: impl std::fmt::Display) -> String {
    let mut text = clause.to_string();
    let starts_with_a_word = text.split(' ').next().is_some_and(|word| word.bytes().all(|it| it.is_ascii_lowercase()));
    if let Some(first) = text.get_mut(..1).filter(|_| starts_with_a_word) {
        first.make_ascii_uppercase();
    }
    format!("{}.", text.trim_end().trim_end_matches('.'))
}

/// Names pods in few words, counting those of one workload together: `web ×3, batch/report, 2 more`.
pub(crate) fn pods<'a>(pods: impl IntoIterator<Item = &'a ObjectKey>) -> String {
    const NAMED: usize = 3;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        groups.entry((pod.namespace.as_str(), stem(&pod.name))).or_default().push(pod.name.as_str());
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    let mut parts = Vec::new();
    for ((namespace, stem), names) in groups.iter().take(NAMED) {
        let prefix = if *namespace == "default" { String::new() } else { format!("{namespace}/") };
        parts.push(match names.as_slice() {
            [name] => format!("{prefix}{name}"),
            _ => format!("{prefix}{stem} ×{}", grouped(names.len() as u64)),
        });
    }
    match groups.iter().skip(NAMED).map(|(_, names)| names.len() as u64).sum() {
        0 => {}
        rest => parts.push(format!("{} more", grouped(rest))),
    }
    parts.join(", ")
}

/// A pod's name without the index or the random letters that its workload added.
pub(crate) fn stem(name: &str) -> &str {
    let is_index = |suffix: &str| suffix.bytes().all(|byte| byte.is_ascii_digit());
    let is_random = |suffix: &str| suffix.len() == 5 && !suffix.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    name.rsplit_once('-').filter(|(_, suffix)| is_index(suffix) || is_random(suffix)).map_or(name, |(stem, _)| stem)
}

pub(super) fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_keep_the_digits_that_matter() {
        for (dollars, expected) in [
            (0.0, "$0.000 an hour, $0 a month"),
            (0.0042, "$0.0042 an hour, $3 a month"),
            (0.526, "$0.526 an hour, $384 a month"),
            (1999.9996, "$2,000.000 an hour, $1,460,000 a month"),
        ] {
            assert_eq!(cost(Price::from_dollars(dollars)), expected);
        }
    }

    #[test]
    fn pods_of_one_workload_are_counted_together() {
        let keys = ["web-0", "web-1", "api-7d9c-x2k4q", "api-7d9c-bb5zt", "api-7d9c-9wq7c", "model-a", "model-b", "x"];
        assert_eq!(pods(&keys.map(|name| ObjectKey::new("default", name))), "api-7d9c ×3, web ×2, model-a, 2 more");
        assert_eq!(pods(&[ObjectKey::new("batch", "report-0")]), "batch/report-0");
    }

    #[test]
    fn wrapping_breaks_between_words() {
        assert_eq!(wrap("one two three unbreakable", 7), ["one two", "three", "unbreakable"]);
    }
}
