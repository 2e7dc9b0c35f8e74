//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Router, body::Body, routing::get};
use futures::stream;
use http::{StatusCode, header::CONTENT_TYPE};
use tenon_metrics::Metrics;
use tokio::{net::TcpListener, runtime::Handle, sync::mpsc};

use crate::{Error, Result, Settings};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// A client that stalls holds a thread and a snapshot for no longer than this.
const SLOWEST_READ: Duration = Duration::from_secs(10);

/// Serves until it is dropped, and fails if a port cannot be had.
pub(crate) async fn serve(settings: &Settings, metrics: Arc<Metrics>, ready: Arc<AtomicBool>) -> Result<()> {
    let scrape = async move || ([(CONTENT_TYPE, OPEN_METRICS)], page(metrics));
    let readiness = async move || {
        if ready.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "still reading the cluster\n")
        }
    };
    let scrapes = Router::new().route("/metrics", get(scrape));
    let probes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
    let at = |port| SocketAddr::new(settings.bind_address, port);
    tokio::try_join!(listen(at(settings.metrics_port), scrapes), listen(at(settings.health_probe_port), probes))?;
    Ok(())
}

/// Written as fast as the client reads it. One that is cut short lacks its `# EOF`, so Prometheus rejects it.
fn page(metrics: Arc<Metrics>) -> Body {
    let (sender, mut parts) = mpsc::channel(4);
    let mut client = Some(sender);
    let send = move |part| {
        client.take_if(|client| {
            Handle::current().block_on(client.send_timeout(Ok::<_, Infallible>(part), SLOWEST_READ)).is_err()
        });
    };
    #[expect(clippy::disallowed_methods, reason = "no simulation listens on a port")]
    tokio::task::spawn_blocking(move || metrics.write_to(send));
    Body::from_stream(stream::poll_fn(move |context| parts.poll_recv(context)))
}

async fn listen(address: SocketAddr, routes: Router) -> Result<()> {
    let failed = |cause| Error::Listen { address, cause };
    let listener = match TcpListener::bind(address).await {
        // `::` means every address, also on a host that has no IPv6.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind((std::net::Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    axum::serve(listener.map_err(failed)?, routes).await.map_err(failed)
}
