//! The SQS queue for interruptions, which is named after the cluster.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::account::{ACCOUNT_ID, CLUSTER_NAME};
use super::wire::{Reply, require};
use crate::Object;

#[derive(Default)]
pub(super) struct Queue {
    messages: Vec<Message>,
    sent: usize,
}

struct Message {
    id: String,
    body: String,
    visible_at: Instant,
}

impl Queue {
    pub(super) fn send(&mut self, body: String) {
        self.sent += 1;
        self.messages.push(Message { id: format!("message-{}", self.sent), body, visible_at: Instant::now() });
    }

    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn has_visible(&self) -> bool {
        self.messages.iter().any(|message| message.visible_at <= Instant::now())
    }

    pub(super) fn url(request: &Value, endpoint: &str) -> Reply {
        require(request["QueueName"] == CLUSTER_NAME, "QueueDoesNotExist", "The specified queue does not exist.")?;
        Ok(json!({"QueueUrl": format!("{endpoint}/{ACCOUNT_ID}/{CLUSTER_NAME}")}))
    }

    pub(super) fn receive(&mut self, request: &Value) -> Reply {
        let most = request["MaxNumberOfMessages"].as_u64().unwrap_or(1);
        require((1..=10).contains(&most), "InvalidParameterValue", "MaxNumberOfMessages must be 1 to 10")?;
        let now = Instant::now();
        let deliver = |message: &mut Message| {
            message.visible_at = now + Duration::from_secs(request["VisibilityTimeout"].as_u64().unwrap_or(30));
            json!({"MessageId": message.id, "ReceiptHandle": message.id, "Body": message.body})
        };
        let visible = self.messages.iter_mut().filter(|message| message.visible_at <= now);
        let messages: Vec<_> = visible.take(most as usize).map(deliver).collect();
        Ok(if messages.is_empty() { json!({}) } else { json!({"Messages": messages}) })
    }

    pub(super) fn delete(&mut self, request: &Value) -> Reply {
        self.messages.retain(|message| message.id != request.text("/ReceiptHandle"));
        Ok(json!({}))
    }
}
