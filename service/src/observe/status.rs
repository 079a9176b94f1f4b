//! The status port: probes, metrics and the page. It answers from before the first sync until the drain has ended.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use http::{HeaderValue, Method, Request, Response, header};
use snapflight_core::{ErrorKind, Result};
use tonic::body::Body;

use super::{Recorder, page};
use crate::api::{Api, headers};
use crate::edge::reply;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

pub struct Status {
    pub recorder: Arc<Recorder>,
    pub api: OnceLock<Api>,
    pub is_ready: AtomicBool,
}

impl Status {
    pub async fn answer(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>> {
        let unready = || ErrorKind::Unavailable.error("the server is starting or stopping");
        let (head, _) = request.into_parts();
        match head.uri.path() {
            _ if ![Method::GET, Method::HEAD].contains(&head.method) => {
                Err(ErrorKind::NotFound.error("this port is read-only"))
            }
            "/readyz" if !self.is_ready.load(Ordering::Relaxed) => Err(unready()),
            "/livez" | "/readyz" => Ok(reply("text/plain", "ok\n".to_owned())),
            "/metrics" => {
                let text = self.recorder.metrics.text(self.api.get().map(|api| api.engine.metrics()))?;
                Ok(reply("application/openmetrics-text; version=1.0.0; charset=utf-8", text))
            }
            "/" => {
                let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
                let wanted =
                    query.find(|(name, _)| name == "table").map(|(_, text)| text.into_owned()).unwrap_or_default();
                let html =
                    page::render(self.api.get().ok_or_else(unready)?, &headers::of_caller(&head.extensions)?, &wanted)
                        .await?;
                let mut response = reply("text/html; charset=utf-8", html);
                response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
                response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
                Ok(response)
            }
            _ => Err(ErrorKind::NotFound.error("this port has /, /metrics, /livez and /readyz")),
        }
    }
}
