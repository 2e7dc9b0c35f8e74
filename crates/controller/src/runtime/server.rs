//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tenon_metrics::Metrics;
use tokio::net::TcpListener;

use crate::{Error, Result, Settings};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves until it is dropped, and fails if a port cannot be had.
pub(crate) async fn serve(settings: &Settings, metrics: Arc<Metrics>, ready: Arc<AtomicBool>) -> Result<()> {
    #[expect(clippy::disallowed_methods, reason = "no simulation listens on a port")]
    let scrape = async move || match tokio::task::spawn_blocking(move || metrics.encode()).await {
        Ok(Ok(body)) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], body)),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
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
