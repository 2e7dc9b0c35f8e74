//! JSON logs on stderr.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

pub(super) fn start(level: Level) {
    let level = match level {
        Level::Debug => LevelFilter::DEBUG,
        Level::Info => LevelFilter::INFO,
        Level::Warn => LevelFilter::WARN,
        Level::Error => LevelFilter::ERROR,
    };
    // Libraries stay quiet at any level: their debug output holds whole requests, and kube's warnings are about errors
    // that it returns to us, expected ones included.
    let filter = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_targets([("tenon", level), ("kube", LevelFilter::OFF)]);
    let json = fmt::layer().json().flatten_event(true).with_span_list(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(json).with(filter).init();
}
