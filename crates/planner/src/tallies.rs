//! Limits on which pods may share a node.
//!
//! Host ports, hostname anti-affinity and hostname spread are one rule here: a pod adds itself to some tallies, and
//! caps some tallies on its node. A node that keeps every cap at the end has kept it in any order of arrival.

pub(crate) type Tally = usize;

/// One pod's part in the tallies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Marks {
    pub counted: Vec<Tally>,
    /// The most that a tally may reach on the pod's node, the pod included.
    pub caps: Vec<(Tally, u32)>,
}

impl Marks {
    pub(crate) fn is_empty(&self) -> bool {
        self.counted.is_empty() && self.caps.is_empty()
    }
}

/// The tallies of one node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tallies(Vec<Entry>);

#[derive(Clone, Copy, Debug)]
struct Entry {
    tally: Tally,
    count: u32,
    cap: u32,
}

impl Tallies {
    pub(crate) fn count(&self, tally: Tally) -> u32 {
        self.get(tally).count
    }

    /// How many more such pods the node can take.
    pub(crate) fn room_for(&self, marks: &Marks) -> u32 {
        let mut room = u32::MAX;
        for &tally in &marks.counted {
            let entry = self.get(tally);
            room = room.min(entry.cap.saturating_sub(entry.count));
        }
        for &(tally, cap) in &marks.caps {
            let count = self.count(tally);
            if count > cap || marks.counted.contains(&tally) {
                room = room.min(cap.saturating_sub(count));
            }
        }
        room
    }

    pub(crate) fn add(&mut self, marks: &Marks, pods: u32) {
        for &tally in &marks.counted {
            let entry = self.entry(tally);
            entry.count = entry.count.saturating_add(pods);
        }
        for &(tally, cap) in &marks.caps {
            let entry = self.entry(tally);
            entry.cap = entry.cap.min(cap);
        }
    }

    fn find(&self, tally: Tally) -> Result<usize, usize> {
        self.0.binary_search_by_key(&tally, |entry| entry.tally)
    }

    fn get(&self, tally: Tally) -> Entry {
        self.find(tally).map_or(Entry { tally, count: 0, cap: u32::MAX }, |at| self.0[at])
    }

    fn entry(&mut self, tally: Tally) -> &mut Entry {
        let at = self.find(tally).unwrap_or_else(|at| {
            self.0.insert(at, Entry { tally, count: 0, cap: u32::MAX });
            at
        });
        &mut self.0[at]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_binds_whichever_pod_comes_first() {
        let shy = Marks { counted: vec![], caps: vec![(7, 0)] };
        let loud = Marks { counted: vec![7], caps: vec![] };
        for (first, second) in [(&shy, &loud), (&loud, &shy)] {
            let mut tallies = Tallies::default();
            tallies.add(first, 1);
            assert_eq!(tallies.room_for(second), 0);
            assert!(tallies.room_for(first) > 1000);
        }
    }

    #[test]
    fn a_pod_counts_against_its_own_cap() {
        let spread = Marks { counted: vec![1], caps: vec![(1, 3)] };
        let mut tallies = Tallies::default();
        tallies.add(&spread, 1);
        assert_eq!(tallies.room_for(&spread), 2);
    }
}
