//! What answers each path, and who may ask.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use subtle::ConstantTimeEq;

use super::metrics;
use super::pages::{self, Request};
use crate::service::monitor::Monitor;
use crate::{Error, ErrorKind, Result};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'none'; frame-ancestors 'none'; base-uri 'none'";

struct Shared {
    monitor: Arc<Monitor>,
    token: String,
}

type App = State<Arc<Shared>>;

#[derive(serde::Deserialize)]
struct Login {
    token: Option<String>,
}

pub(super) fn router(monitor: Arc<Monitor>, token: &str) -> Router {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    Router::new()
        .route("/", get(shell))
        .route("/dashboard.js", asset("text/javascript", include_str!("assets/dashboard.js")))
        .route("/dashboard.css", asset("text/css", include_str!("assets/dashboard.css")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/pages/{page}", get(page))
        .route("/actions/{action}", post(action))
        .route("/healthz", get(health))
        .route("/metrics", get(scrape))
        .layer(map_response(guard_browser))
        .with_state(Arc::new(Shared { monitor, token: token.into() }))
}

async fn guard_browser(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Shared {
    fn admits(&self, token: Option<&str>) -> bool {
        token.is_some_and(|token| token.as_bytes().ct_eq(self.token.as_bytes()).into())
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

fn unauthorized(body: impl IntoResponse) -> Response {
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
}

/// It holds no data. Without the token it asks for one, unless the tab remembers it.
async fn shell(State(app): App, Query(login): Query<Login>, headers: HeaderMap) -> Response {
    let page = Html(include_str!("assets/index.html"));
    if app.admits(login.token.as_deref().or(bearer(&headers))) {
        page.into_response()
    } else {
        unauthorized(page)
    }
}

async fn page(
    State(app): App,
    Path(page): Path<String>,
    Query(request): Query<Request>,
    headers: HeaderMap,
) -> Response {
    with_token(app, &headers, move |monitor| Ok(Html(pages::render(monitor, &page, request)?.into_string())))
        .await
}

async fn action(
    State(app): App,
    Path(action): Path<String>,
    Query(request): Query<Request>,
    headers: HeaderMap,
) -> Response {
    with_token(app, &headers, move |monitor| pages::act(monitor, &action, &request)).await
}

async fn with_token<T: IntoResponse + Send + 'static>(
    app: Arc<Shared>,
    headers: &HeaderMap,
    work: impl FnOnce(&Monitor) -> Result<T> + Send + 'static,
) -> Response {
    if !app.admits(bearer(headers)) {
        return unauthorized("the token is missing or wrong");
    }
    let outcome = tokio::task::spawn_blocking(move || work(&app.monitor)).await;
    match outcome.unwrap_or_else(|_| Err(Error::failed("the page has panicked"))) {
        Ok(answer) => answer.into_response(),
        Err(error) if error.kind() == ErrorKind::Invalid => {
            (StatusCode::BAD_REQUEST, error.to_string()).into_response()
        }
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
    }
}

async fn health(State(app): App) -> (StatusCode, String) {
    let databases = app.monitor.databases();
    let outages =
        databases.iter().filter_map(|database| Some(format!("{}: {}\n", database.name, database.outage()?)));
    match outages.collect::<String>() {
        none if none.is_empty() => (StatusCode::OK, "ok\n".into()),
        outages => (StatusCode::SERVICE_UNAVAILABLE, outages),
    }
}

async fn scrape(State(app): App) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&app.monitor))
}
