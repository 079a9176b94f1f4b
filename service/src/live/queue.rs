//! Bucket notifications through SQS. They come late, twice and in any order, so each is only a reason to list again.
//! That also makes their shape of no account: direct, wrapped by SNS, or from EventBridge.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use snapflight_engine::{Engine, Progress};
use tokio::sync::Notify;
use url::Url;

use crate::support::aws::JsonService;
use crate::support::failure_log::{FailureLog, PAUSE_AFTER_FAILURE};
use crate::support::http_client::{self, WholeResponse};

/// One listing answers up to this many notifications.
const MOST_AT_ONCE: usize = 500;
/// SQS takes or gives no more messages than this in one call.
const MESSAGES_PER_CALL: usize = 10;
/// SQS waits no longer than this for a first message.
const LONG_POLL_SECONDS: u32 = 20;

pub struct Queue {
    url: Url,
    sqs: JsonService,
}

impl Queue {
    /// Checks the settings, and sends no request.
    pub fn new(url: &str) -> Result<Self> {
        let url = http_client::parse_url(url).with_context(|| {
            format!("{url:?} is not a queue's URL, like https://sqs.REGION.amazonaws.com/ACCOUNT/NAME")
        })?;
        Ok(Self { sqs: JsonService::new(&url, "sqs", "application/x-amz-json-1.0")?, url })
    }

    /// Says how many messages wait, and takes none of them.
    pub async fn check(&self) -> Result<String> {
        let asked = self.call("GetQueueAttributes", json!({"AttributeNames": ["ApproximateNumberOfMessages"]})).await;
        let answer = asked.context("check its URL, and that the role has sqs:GetQueueAttributes")?;
        Ok(format!("{} messages wait", answer["Attributes"]["ApproximateNumberOfMessages"].as_str().unwrap_or("no")))
    }

    /// Syncs the engine and wakes the pipes after each notification, for good.
    pub async fn follow(self, engine: Arc<Engine>, new_files: Arc<Notify>) {
        let mut failures = FailureLog::new("reading notifications");
        loop {
            let outcome = self.handle_notifications(&engine, &new_files).await;
            failures.note(&outcome);
            if outcome.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    /// Messages are deleted only once what they announce has been read.
    async fn handle_notifications(&self, engine: &Engine, new_files: &Notify) -> Result<()> {
        let receipt_handles = self.receive().await?;
        if receipt_handles.is_empty() {
            return Ok(());
        }
        new_files.notify_one();
        engine.sync(&Progress::default()).await?;
        for handles in receipt_handles.chunks(MESSAGES_PER_CALL) {
            self.delete(handles).await?;
        }
        Ok(())
    }

    /// Waits for a message, takes those that wait behind it, and gives their receipt handles.
    async fn receive(&self) -> Result<Vec<Value>> {
        let mut handles = Vec::new();
        while handles.len() < MOST_AT_ONCE {
            let wait = if handles.is_empty() { LONG_POLL_SECONDS } else { 0 };
            let arguments = json!({"MaxNumberOfMessages": MESSAGES_PER_CALL, "WaitTimeSeconds": wait});
            let received = self.call("ReceiveMessage", arguments).await?;
            let Some(messages) = received["Messages"].as_array().filter(|messages| !messages.is_empty()) else { break };
            handles.extend(messages.iter().map(|message| message["ReceiptHandle"].clone()));
        }
        Ok(handles)
    }

    async fn delete(&self, handles: &[Value]) -> Result<()> {
        let numbered = handles.iter().enumerate();
        let entries: Vec<_> =
            numbered.map(|(id, handle)| json!({"Id": id.to_string(), "ReceiptHandle": handle})).collect();
        self.call("DeleteMessageBatch", json!({"Entries": entries})).await?;
        Ok(())
    }

    /// Makes one call of SQS's JSON protocol.
    async fn call(&self, action: &str, mut arguments: Value) -> Result<Value> {
        arguments["QueueUrl"] = self.url.as_str().into();
        let WholeResponse { status, body } = self.sqs.call(&format!("AmazonSQS.{action}"), &arguments).await?;
        if !status.is_success() {
            bail!("{} answered {status}: {:?}", self.url, String::from_utf8_lossy(&body));
        }
        Ok(serde_json::from_slice(&body)?)
    }
}
