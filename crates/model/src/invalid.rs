//! Why an API object cannot become a model value.

use std::fmt::Display;

/// A field whose value cannot be used. Whoever holds the object adds its name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    /// Path from the object's root, such as `spec.containers[0].resources.requests.memory`.
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, cause: impl Display) -> Self {
        Self { field: field.into(), cause: cause.to_string() }
    }

    /// The same fault, as seen from the field that contains it.
    #[must_use]
    pub fn within(self, parent: impl Display) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), cause: self.cause }
    }

    /// Converts each entry of the list `field`, naming the position of the first bad one.
    pub fn each<'a, S: 'a, T>(
        field: &str,
        entries: impl IntoIterator<Item = &'a S>,
        mut convert: impl FnMut(&'a S) -> Result<T, Self>,
    ) -> Result<Vec<T>, Self> {
        entries
            .into_iter()
            .enumerate()
            .map(|(index, entry)| convert(entry).map_err(|fault| fault.within(format_args!("{field}[{index}]"))))
            .collect()
    }
}
