//! The interruption queue, and EC2's status checks.

use std::collections::BTreeMap;

use async_trait::async_trait;
use aws_sdk_ec2::types::{InstanceStatus, InstanceStatusSummary};
use tenon_cloud::{Check, CloudError, CloudResult, Health, Interruptions, Message, ScheduledEvent};

use crate::{
    Aws,
    call::{call, timestamp},
    tags::filter,
};

const MAINTENANCE: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];

#[async_trait]
impl Interruptions for Aws {
    async fn queue(&self) -> CloudResult<Option<&str>> {
        let Some(name) = self.settings.interruption_queue.as_ref().filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let resolve = async {
            let url = call("GetQueueUrl", self.sqs.get_queue_url().queue_name(name).send()).await?.queue_url;
            url.ok_or_else(|| CloudError::unreachable("GetQueueUrl", "the reply names no queue"))
        };
        Ok(Some(self.queue_url.get_or_try_init(|| resolve).await?))
    }

    async fn receive(&self, queue: &str) -> CloudResult<Vec<Message>> {
        let request = self.sqs.receive_message().queue_url(queue).max_number_of_messages(10);
        let reply = call("ReceiveMessage", request.wait_time_seconds(20).visibility_timeout(20).send()).await?;
        let messages = reply.messages.unwrap_or_default().into_iter();
        Ok(messages
            .filter_map(|m| Some(Message { receipt: m.receipt_handle?, body: m.body.unwrap_or_default() }))
            .collect())
    }

    async fn acknowledge(&self, queue: &str, message: &Message) -> CloudResult<()> {
        let request = self.sqs.delete_message().queue_url(queue).receipt_handle(&message.receipt);
        call("DeleteMessage", request.send()).await.map(drop)
    }

    async fn unhealthy(&self) -> CloudResult<Vec<Health>> {
        // Filters must all match, so each kind of trouble takes a call.
        let troubles = [
            filter("instance-status.status", ["impaired"]),
            filter("system-status.status", ["impaired"]),
            filter("event.code", MAINTENANCE),
        ];
        let mut by_id = BTreeMap::new();
        for trouble in troubles {
            let request = self.ec2.client.describe_instance_status().filters(trouble).max_results(1000);
            let listed = self
                .ec2
                .list("DescribeInstanceStatus", request.into_paginator().send(), |page| page.instance_statuses)
                .await?;
            by_id.extend(listed.iter().filter_map(health).map(|health| (health.instance.clone(), health)));
        }
        Ok(by_id.into_values().collect())
    }
}

pub(crate) fn health(status: &InstanceStatus) -> Option<Health> {
    // An event stays listed for a week after it is over, marked only in its description.
    let is_over = |description: &str| description.starts_with("[Completed]") || description.starts_with("[Canceled]");
    let events = status.events().iter().filter(|event| !event.description().is_some_and(is_over));
    let scheduled = events.filter_map(|event| {
        let not_before = event.not_before().and_then(timestamp);
        Some(ScheduledEvent { code: event.code()?.as_str().to_owned(), not_before })
    });
    let mut events: Vec<_> = scheduled.collect();
    events.sort_by_key(|event| event.not_before);
    Some(Health {
        instance: status.instance_id.clone()?,
        instance_check: check(status.instance_status()),
        system_check: check(status.system_status()),
        events,
    })
}

fn check(summary: Option<&InstanceStatusSummary>) -> Check {
    let status = summary.and_then(|summary| summary.status()).map_or("not-applicable", |status| status.as_str());
    let details = summary.filter(|_| status == "impaired").into_iter().flat_map(|summary| summary.details());
    Check { status: status.to_owned(), failing_since: details.filter_map(|d| timestamp(d.impaired_since()?)).min() }
}
