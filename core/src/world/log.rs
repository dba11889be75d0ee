//! The log that `FARSIDE_LOG` asks for.

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

thread_local! {
    /// It has a destructor, and so is gone when the subscriber's own thread-locals are.
    static IS_ALIVE: Vec<u8> = const { Vec::new() };
}

/// A program that has a subscriber of its own keeps it.
pub(super) fn to_stderr(filter: EnvFilter) {
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_span_events(FmtSpan::CLOSE);
    // The subscriber would panic in an exit handler, which runs after those are destroyed.
    let while_alive = dynamic_filter_fn(|_, _| IS_ALIVE.try_with(|_| ()).is_ok());
    let _ = logger.with_writer(std::io::stderr).finish().with(while_alive).try_init();
}
