//! The right to delete, to evict, and to close a node. The compiler lets no other module than `removal` have it.

pub(crate) struct Permit(());

pub(super) const PERMIT: &Permit = &Permit(());

#[cfg(test)]
impl Permit {
    pub(crate) fn for_tests() -> Self {
        Self(())
    }
}
