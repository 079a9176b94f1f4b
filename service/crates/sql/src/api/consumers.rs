//! Streams for programs outside: read and then commit a token, or follow and be sent each change as it lands.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use datafusion::execution::SessionState;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::Engine;
use snapflight_engine::managed::{Stream, Transaction, check_offset_kept};
use snapflight_engine::read::{Answer, Receipt, Session, When};
use snapflight_engine::request::{Headers, SessionOptions};

use super::stream_token::StreamToken;
use crate::catalog::stream::has_data;
use crate::query::providers::NamedTable;
use crate::query::resolver::{Resolver, StreamRows};
use crate::query::scope::QueryScope;
use crate::query::state::SharedState;
use crate::syntax::snippet::Snippet;

/// The name under which a reader's query finds the stream's rows.
const STREAM_TABLE: &str = "#stream";

/// What a follower is sent: rows, and after each set of them a receipt with their token.
pub enum Landed {
    Rows(RecordBatch),
    End(Box<Receipt>),
}

pub type Landings = BoxStream<'static, Result<Landed>>;

/// One reader's own position in a stream. The stored stream moves only when a token is committed.
pub struct StreamReader {
    /// The stream as it stands after the rows that have been read.
    stream: Stream,
    token: StreamToken,
}

impl StreamReader {
    pub fn new(stream: Stream) -> Self {
        Self { token: StreamToken::for_new_reader(&stream), stream }
    }

    /// The rows after those of the last read. The receipt has their token.
    pub async fn read(&mut self, session: &Session, state: &SessionState) -> Result<Answer> {
        let mut resolver = Resolver::new(QueryScope::new(session.clone(), state, When::Now));
        let StreamRows { rows, consumed } = resolver.read_stream(&self.stream).await?;
        self.token.advance(&consumed);
        self.stream = consumed;
        resolver.supply(NamedTable { name: STREAM_TABLE.to_owned(), provider: rows });
        let answer = resolver.answer(Snippet::of("select * from").name(STREAM_TABLE).to_query()?).await?;
        let receipt = Receipt { token: Some(self.token.encode()?), ..answer.receipt };
        Ok(Answer::new(&answer.schema, receipt, answer.batches))
    }
}

/// A reader that reads again whenever the stream has more rows.
pub struct Follower {
    pub reader: StreamReader,
    pub state: SharedState,
    /// The engine, the options and the headers make a new session for each read.
    pub engine: Arc<Engine>,
    pub options: SessionOptions,
    pub headers: Headers,
}

impl Follower {
    /// Sends the rows of `first`, and then those of each later read. It ends only with an error.
    pub fn follow(mut self, first: Answer) -> Landings {
        let schema = Arc::clone(&first.schema);
        let mut answer = first;
        let landings = try_stream! {
            loop {
                let mut has_rows = false;
                while let Some(batch) = answer.batches.try_next().await? {
                    has_rows |= batch.num_rows() > 0;
                    yield Landed::Rows(batch);
                }
                if has_rows {
                    yield Landed::End(Box::new(answer.receipt.clone()));
                }
                answer = self.next_rows(&schema).await?;
            }
        };
        landings.boxed()
    }

    /// Waits for more rows, which must have the columns that the caller was promised.
    async fn next_rows(&mut self, promised: &SchemaRef) -> Result<Answer> {
        let session = self.wait_for_data().await?;
        let answer = self.reader.read(&session, self.state.get()).await?;
        if answer.schema.fields() != promised.fields() {
            let name = &self.reader.stream.name;
            return Err(
                ErrorKind::Conflict.error(format!("the columns of stream {name} have changed; follow it again"))
            );
        }
        Ok(answer)
    }

    /// A session in which the stream may have rows that the reader has not been sent.
    async fn wait_for_data(&mut self) -> Result<Session> {
        let StreamReader { stream, token } = &mut self.reader;
        loop {
            let next_commit = self.engine.next_commit();
            let session = self.engine.session(&self.options, &self.headers).await?;
            // A stream grows stale from its last commit, however much has been read since.
            stream.consumed = token.check_not_overtaken(session.documents().get(token.stream_key())?)?.consumed;
            if has_data(&session, stream).await? {
                return Ok(session);
            }
            // A session holds a version of each log, so none is kept while waiting.
            drop(session);
            next_commit.await;
        }
    }
}

/// Moves a stream past the rows of a token, unless another reader has moved it. A repeat changes nothing.
pub async fn commit_token(session: &Session, token: &StreamToken) -> Result<()> {
    let mut transaction = Transaction::consuming(session.renewed(), token.stream_key())?;
    let stream = token.check_not_overtaken(transaction.get(token.stream_key())?)?;
    if token.is_committed_to(&stream) {
        return Ok(());
    }
    let session = transaction.base().clone();
    stream.check_fresh(&session)?;
    if !token.has_tables_of(&stream) {
        return Err(Error::invalid(format!("the token is not of stream {}", stream.name)));
    }
    for offset in token.offsets() {
        check_offset_kept(&session, offset).await.map_err(|error| error.within("the token is too old"))?;
    }
    transaction.put(token.stream_key(), &token.apply_to(stream, session.clock().now()))?;
    transaction.commit().await
}
