//! Tunes the allocator for a process that runs for months.

use mimalloc::{option_set, sys};

/// By default each thread keeps what it has freed for seconds, so the peaks of separate loops add up.
pub(super) fn give_back_soon() {
    for (option, value) in [
        // Free pages go back to the system after ten milliseconds.
        (sys::mi_option_purge_delay, 10),
        (sys::mi_option_arena_purge_mult, 1),
        (sys::mi_option_generic_collect, 1000),
        // One thread allocates what the cache holds and another frees it, so let pages change hands.
        (sys::mi_option_page_full_retain, 0),
        (sys::mi_option_page_reclaim_on_free, 1),
    ] {
        option_set(option, value);
    }
}
