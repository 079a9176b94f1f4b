//! The routes of the status port. It answers from before the first sync until the drain has ended.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, header};
use snapflight_core::{Error, ErrorKind, Result};
use tonic::body::Body;

use super::page;
use crate::api::{Api, headers};
use crate::observe::Recorder;
use crate::protocol::http_reply;

const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

pub struct StatusPort {
    recorder: Arc<Recorder>,
    /// This is empty until the first sync has ended.
    api: Arc<OnceLock<Api>>,
    is_ready: AtomicBool,
}

fn unready() -> Error {
    ErrorKind::Unavailable.error("the server is starting or stopping")
}

impl StatusPort {
    pub fn new(recorder: Arc<Recorder>, api: Arc<OnceLock<Api>>) -> Arc<Self> {
        Arc::new(Self { recorder, api, is_ready: AtomicBool::new(false) })
    }

    /// Sets what `/readyz` says.
    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    pub async fn answer(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>> {
        let (head, _) = request.into_parts();
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Err(ErrorKind::NotFound.error("this port is read-only"));
        }
        match head.uri.path() {
            "/readyz" if !self.is_ready.load(Ordering::Relaxed) => Err(unready()),
            "/livez" | "/readyz" => Ok(http_reply::ok("text/plain", "ok\n".to_owned())),
            "/metrics" => self.metrics(),
            "/" => self.page(&head).await,
            _ => Err(ErrorKind::NotFound.error("this port has /, /metrics, /livez and /readyz")),
        }
    }

    fn metrics(&self) -> Result<Response<Body>> {
        let text = self.recorder.metrics.text(self.api.get().map(|api| api.engine.metrics()))?;
        Ok(http_reply::ok("application/openmetrics-text; version=1.0.0; charset=utf-8", text))
    }

    async fn page(&self, head: &Parts) -> Result<Response<Body>> {
        let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
        let name_filter = query.find(|(name, _)| name == "table").map(|(_, text)| text).unwrap_or_default();
        let api = self.api.get().ok_or_else(unready)?;
        let html = page::render(api, &headers::of_caller(&head.extensions)?, &name_filter).await?;
        let mut response = http_reply::ok("text/html; charset=utf-8", html);
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_SECURITY_POLICY));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }
}
