//! The endpoints of the status page.

use std::convert::Infallible;
use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use devd_client::ListOptions;
use devd_client::{Lister, offload};
use devd_core::text::format_size;
use devd_core::{Task, TaskId};
use futures_util::StreamExt;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::error::{HttpError, get_status_code};
use super::feed::{PageFeed, encode_failure};
use super::view::{ClusterPage, render_template};
use crate::state::ServerState;

const STYLESHEET: &str = include_str!("../../templates/page.css");
const SCRIPT: &str = include_str!("../../templates/page.js");

struct PageState {
    server: Arc<ServerState>,
    feed: PageFeed,
}

pub(super) fn create_router(server: Arc<ServerState>) -> Router {
    Router::new()
        .route("/", get(get_page))
        .route("/events", get(get_events))
        .route("/task", get(get_task))
        .route("/page.css", get(async || ([(CONTENT_TYPE, "text/css")], STYLESHEET)))
        .route("/page.js", get(async || ([(CONTENT_TYPE, "text/javascript")], SCRIPT)))
        .with_state(Arc::new(PageState { server, feed: PageFeed::default() }))
}

#[derive(Default, Template)]
#[template(path = "page.html")]
struct Document {
    server_name: Option<String>,
    cluster_html: String,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "task.html")]
struct TaskDetails<'a> {
    task: &'a Task,
}

impl TaskDetails<'_> {
    fn format_memory(&self, bytes: &Option<u64>) -> String {
        bytes.map_or("unknown".into(), format_size)
    }
}

/// If the cluster cannot be listed, the page shows the error and recovers through its events.
async fn get_page(State(state): State<Arc<PageState>>) -> Result<Response, HttpError> {
    let document = async {
        let listing = state.server.create_own_cluster_lister().list(ListOptions::default()).await?;
        offload(listing.tasks.len(), move || {
            let server_name = listing.own.as_ref().map(TaskId::short_name);
            let cluster_html = render_template(&ClusterPage::new(listing)?)?;
            Ok(Document { server_name, cluster_html, error: None })
        })
        .await
    };
    let (status_code, document) = match document.await {
        Ok(document) => (StatusCode::OK, document),
        Err(error) => (
            get_status_code(&error),
            Document { error: Some(error.to_string()), ..Document::default() },
        ),
    };
    Ok((status_code, Html(render_template(&document)?)).into_response())
}

async fn get_events(State(state): State<Arc<PageState>>) -> Response {
    let body = match state.server.acquire_watcher_permit() {
        Ok(permit) => {
            let events = state.feed.subscribe(|| state.server.create_own_cluster_lister().follow());
            let events = events.take_until(state.server.worker.stopping.clone().cancelled_owned());
            Body::from_stream(events.map(move |event| {
                let _permit = &permit;
                Ok::<_, Infallible>(event)
            }))
        }
        // `EventSource` cannot read the body of an HTTP error, so this is an event too.
        Err(error) => encode_failure(&error).into(),
    };
    ([(CONTENT_TYPE, "text/event-stream")], body).into_response()
}

#[derive(serde::Deserialize)]
struct TaskQuery {
    name: String,
}

async fn get_task(
    State(state): State<Arc<PageState>>,
    Query(query): Query<TaskQuery>,
) -> Result<Response, HttpError> {
    let id: TaskId = query.name.parse()?;
    let listing = match state.feed.get_current_listing() {
        Some(listing) => listing,
        None => state.server.create_own_cluster_lister().list(ListOptions::default()).await?,
    };
    Ok(match listing.task(&id) {
        Some(task) => Html(render_template(&TaskDetails { task })?).into_response(),
        None => (StatusCode::NOT_FOUND, "no such task\n").into_response(),
    })
}
