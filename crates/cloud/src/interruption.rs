//! Messages from the interruption queue.

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde_json::Value;

/// One message, as it was delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub body: String,
    pub receipt: String,
}

/// What a message says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub instances: Vec<String>,
    pub sent_at: Option<Timestamp>,
    /// When a scheduled change begins.
    pub not_before: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    SpotInterrupted,
    RebalanceRecommended,
    Stopped,
    Terminated,
    ReservationInterrupted,
    ScheduledChange,
}

impl Message {
    /// `None` for anything but the EventBridge events that concern a node.
    pub fn notice(&self) -> Option<Notice> {
        let event: Value = serde_json::from_str(&self.body).ok()?;
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str);
        let kind = match (text("/source")?, text("/detail-type")?) {
            ("aws.ec2", "EC2 Spot Instance Interruption Warning") => NoticeKind::SpotInterrupted,
            ("aws.ec2", "EC2 Instance Rebalance Recommendation") => NoticeKind::RebalanceRecommended,
            ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => NoticeKind::ReservationInterrupted,
            ("aws.ec2", "EC2 Instance State-change Notification") => match text("/detail/state")? {
                "stopping" | "stopped" => NoticeKind::Stopped,
                "shutting-down" | "terminated" => NoticeKind::Terminated,
                _ => return None,
            },
            // AWS Health sends an event again when it is over.
            ("aws.health", "AWS Health Event")
                if text("/detail/service")? == "EC2"
                    && text("/detail/eventTypeCategory")? == "scheduledChange"
                    && text("/detail/statusCode") != Some("closed") =>
            {
                NoticeKind::ScheduledChange
            }
            _ => return None,
        };
        let affected = event.pointer("/detail/affectedEntities").and_then(Value::as_array).into_iter().flatten();
        let affected = affected.filter_map(|entity| entity.get("entityValue")?.as_str());
        let instances = text("/detail/instance-id").into_iter().chain(affected).map(str::to_owned).collect();
        let time = |pointer| text(pointer).and_then(parse_time);
        Some(Notice { kind, instances, sent_at: time("/time"), not_before: time("/detail/startTime") })
    }
}

/// EventBridge writes RFC 3339, and AWS Health RFC 2822. The weekday is wrong in AWS's own example, so it is ignored.
fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse().or_else(|_| DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text)).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(body: impl ToString) -> Option<(NoticeKind, Vec<String>)> {
        Message { body: body.to_string(), receipt: String::new() }.notice().map(|n| (n.kind, n.instances))
    }

    fn state_change(state: &str) -> Value {
        let detail = json!({"instance-id": "i-1", "state": state});
        json!({"source": "aws.ec2", "detail-type": "EC2 Instance State-change Notification", "detail": detail})
    }

    fn health(category: &str) -> Value {
        let entities = json!([{"entityValue": "i-1"}, {"entityValue": 7}, {"entityValue": "i-2"}]);
        let detail = json!({"service": "EC2", "eventTypeCategory": category, "affectedEntities": entities});
        json!({"source": "aws.health", "detail-type": "AWS Health Event", "detail": detail})
    }

    #[test]
    fn a_notice_names_its_instances() {
        assert_eq!(read(state_change("stopping")), Some((NoticeKind::Stopped, vec!["i-1".into()])));
        let both = vec!["i-1".into(), "i-2".into()];
        assert_eq!(read(health("scheduledChange")), Some((NoticeKind::ScheduledChange, both)));
    }

    #[test]
    fn a_scheduled_change_says_when_it_begins_unless_it_is_over() {
        let with = |key: &str, value: &str| {
            let mut event = health("scheduledChange");
            event["detail"][key] = value.into();
            Message { body: event.to_string(), receipt: String::new() }.notice().map(|notice| notice.not_before)
        };
        let begins = "2016-06-05T15:10:09Z";
        for written in ["Sun, 05 Jun 2016 15:10:09 GMT", "Sat, 5 Jun 2016 15:10:09 GMT", begins] {
            assert_eq!(with("startTime", written), Some(begins.parse().ok()), "{written}");
        }
        assert_eq!(with("startTime", "soon"), Some(None));
        assert_eq!(with("statusCode", "closed"), None);
    }

    #[test]
    fn other_and_malformed_messages_say_nothing() {
        for body in [state_change("running"), health("accountNotification"), json!([]), json!({"source": 1})] {
            assert_eq!(read(&body), None, "{body}");
        }
        assert_eq!(read("{not json"), None);
    }
}
