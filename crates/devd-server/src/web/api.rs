//! The machine-readable endpoints: probes, metrics and the listing as JSON.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use devd_client::{Error, ListOptions, Lister, offload};
use devd_core::check::Check;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::error::HttpError;
use crate::metrics::CheckedListing;
use crate::response_cache::{ResponseFormat, get_or_encode};
use crate::service::HealthService;
use crate::state::ServerState;

pub(super) fn create_router(state: Arc<ServerState>, health: HealthService) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || get_readiness(&health)))
        .route("/metrics", get(get_metrics))
        .route("/api/devices", get(get_devices))
        .with_state(state)
}

fn get_readiness(health: &HealthService) -> Response {
    match health.is_serving() {
        true => "ok\n".into_response(),
        false => (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n").into_response(),
    }
}

#[derive(serde::Deserialize)]
struct MetricsQuery {
    /// If present, adds the cluster's tasks and findings, which needs a fan-out.
    cluster: Option<String>,
}

async fn get_metrics(
    State(state): State<Arc<ServerState>>,
    Query(query): Query<MetricsQuery>,
) -> Result<Response, HttpError> {
    let mut cluster = None;
    if query.cluster.is_some() {
        let listing = state.create_own_cluster_lister().list(ListOptions::default()).await?;
        let evaluation = offload(listing.tasks.len(), move || {
            Ok(CheckedListing { report: Check::default().evaluate_rules(&listing)?, listing })
        });
        cluster = Some(evaluation.await?);
    }
    let snapshot = state.worker.get_snapshot().await;
    let text =
        state.metrics.as_ref().map(|metrics| metrics.render_text(&snapshot, cluster.as_ref()));
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.unwrap_or_default())
        .into_response())
}

async fn get_devices(State(state): State<Arc<ServerState>>) -> Result<Response, HttpError> {
    let lister = state.create_own_cluster_lister();
    let view = lister.get_view(None).await?;
    let listing = view.list(lister.timeout, ListOptions::default()).await?;
    let encode = |listing| {
        Ok(serde_json::to_vec(&listing)
            .map_err(|error| Error::internal("serialize the listing", error))?
            .into())
    };
    let json = get_or_encode(&view, listing, ResponseFormat::Json, encode).await?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}
