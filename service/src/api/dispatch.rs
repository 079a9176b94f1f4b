//! Opens a session for a request, hands it to the engine or to SQL, and waits for data where the request asks to.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::Engine;
use snapflight_engine::read::{Answer, Session};
use snapflight_engine::request::{Headers, Operation, Request, SessionOptions, StreamRequest, Wait};
use snapflight_sql::{Landed, Landings, Sql};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::sql_timeout;
use crate::protocol::sizing;

/// An answer, with the session that it was resolved in.
pub struct Answered {
    pub session: Session,
    pub answer: Answer,
}

/// A stream's rows, and then each change as it lands.
pub struct Subscription {
    pub schema: SchemaRef,
    pub landings: Landings,
}

/// What every route answers from.
#[derive(Clone)]
pub struct Api {
    pub engine: Arc<Engine>,
    /// This is a trait object for the compiler's sake. It proves anew for each RPC handler that all which the handler
    /// can reach is `Sync`, and for DataFusion's types that takes seconds each time.
    sql: Arc<dyn Borrow<Sql> + Send + Sync>,
    sql_timeout: Duration,
    /// The server cancels this when it begins to drain.
    pub draining: CancellationToken,
}

impl Api {
    pub fn new(engine: Arc<Engine>, sql: Arc<Sql>, sql_timeout: Duration) -> Self {
        Self { engine, sql, sql_timeout, draining: CancellationToken::new() }
    }

    pub fn sql(&self) -> &Sql {
        (*self.sql).borrow()
    }

    pub async fn session(&self, options: &SessionOptions, headers: &Headers) -> Result<Session> {
        self.engine.session(options, headers).await
    }

    /// A session that only the headers narrow.
    pub async fn plain_session(&self, headers: &Headers) -> Result<Session> {
        self.session(&SessionOptions::default(), headers).await
    }

    /// Resolves any request but a lookup. With `wait`, it is resolved again once the watermark has reached its instants.
    pub async fn answer(&self, request: &Request, headers: &Headers) -> Result<Answered> {
        let deadline = Instant::now() + request.operation.wait().map_or(Duration::ZERO, Wait::duration);
        if let Operation::Stream(stream) = &request.operation {
            return self.read_stream(stream, &request.options, headers, deadline).await;
        }
        let asked_at = self.engine.clock().now();
        loop {
            let session = self.session(&request.options, headers).await?;
            let answer = self.answer_in(&session, request, headers).await;
            if answer.as_ref().is_err_and(|error| matches!(error.kind, ErrorKind::NotFound | ErrorKind::OutOfRange)) {
                session.note_refusal_at(asked_at);
            }
            let has_fixed_log = session.scope().pin.is_some() || request.options.log_versions.is_some();
            let is_final = has_fixed_log || Instant::now() >= deadline;
            if is_final || timeout_at(deadline, session.watermarks_reached()).await == Ok(false) {
                return Ok(Answered { session, answer: answer? });
            }
        }
    }

    /// Each arm has a box of its own, so that a point read does not move the large future of a query around.
    fn answer_in<'a>(
        &'a self,
        session: &'a Session,
        request: &'a Request,
        headers: &'a Headers,
    ) -> BoxFuture<'a, Result<Answer>> {
        match &request.operation {
            Operation::Sql(sql) => Box::pin(sql_timeout::within(
                self.sql_timeout,
                self.sql().answer(session, sql, &request.options, headers),
            )),
            operation => self.engine.answer(session, operation),
        }
    }

    /// A stream's rows, once it has any or the deadline has passed.
    fn read_stream<'a>(
        &'a self,
        request: &'a StreamRequest,
        options: &'a SessionOptions,
        headers: &'a Headers,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Answered>> {
        Box::pin(async move {
            if request.follow {
                return Err(Error::invalid("follow works only in a ticket that goes straight to DoGet"));
            }
            loop {
                // This is taken before the session, so that a commit between the two is not missed.
                let next_commit = self.engine.next_commit();
                let session = self.session(options, headers).await?;
                let is_ready = Instant::now() >= deadline || self.sql().stream_has_data(&session, request).await?;
                if is_ready || timeout_at(deadline, next_commit).await.is_err() {
                    let answer = self.sql().read_stream(&session, request).await?;
                    return Ok(Answered { session, answer });
                }
            }
        })
    }

    /// Follows a stream. When the server drains, the subscription ends with an error that says to follow again.
    pub fn follow(
        &self,
        request: StreamRequest,
        options: SessionOptions,
        headers: Headers,
    ) -> BoxFuture<'_, Result<Subscription>> {
        Box::pin(async move {
            let session = self.session(&options, &headers).await?;
            let (schema, landings) = self.sql().follow_stream(session, &request, options, headers).await?;
            let stopping = ErrorKind::Unavailable.error("the server is stopping; follow the stream again");
            let landings = landings.take_until(self.draining.clone().cancelled_owned());
            let landings = landings.chain(stream::iter([Err(stopping)])).boxed();
            let empty = RecordBatch::new_empty(Arc::clone(&schema));
            Ok(Subscription { schema, landings: sizing::kept_alive(landings, move || Landed::Rows(empty.clone())) })
        })
    }
}
