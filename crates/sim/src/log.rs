//! The run in words: what the world did, and what the controller logged, in simulated time.

use std::{fmt, io, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::{Level, subscriber::DefaultGuard};

use crate::world::between;

/// Set it to see each line as it is written.
const ECHO: &str = "SIM_LOG";

#[derive(Clone)]
pub(crate) struct Log {
    start: Timestamp,
    echoes: bool,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Log {
    pub(crate) fn new(start: Timestamp) -> Self {
        Self { start, echoes: std::env::var_os(ECHO).is_some(), lines: Arc::default() }
    }

    pub(crate) fn add(&self, now: Timestamp, line: fmt::Arguments<'_>) {
        let passed = between(self.start, now);
        let (seconds, millis) = (passed.as_secs(), passed.subsec_millis());
        let line = format!("{:02}:{:02}:{:02}.{millis:03} {line}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        if self.echoes {
            eprintln!("{line}");
        }
        self.lines.lock().push(line);
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.lines.lock().clone()
    }

    /// Takes in this thread's `tracing` output for as long as the guard lives.
    pub(crate) fn capture(&self, now: impl Fn() -> Timestamp + Send + Sync + 'static) -> DefaultGuard {
        let log = self.clone();
        let format = tracing_subscriber::fmt().with_max_level(Level::INFO).with_ansi(false).with_target(false);
        tracing::subscriber::set_default(format.without_time().with_writer(move || Entry(log.clone(), now())).finish())
    }
}

struct Entry(Log, Timestamp);

impl io::Write for Entry {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.add(self.1, format_args!("tenon: {}", String::from_utf8_lossy(bytes).trim()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
