//! One HTTP endpoint for all services: decodes a call, applies faults and the policy, encodes the reply.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{future, io};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::account::{Account, CLUSTER_ARN, CLUSTER_NAME, Call, KUBERNETES_VERSION, zone_id};
use super::faults::Fault;
use super::queue::Queue;
use super::wire::{Refusal, Reply, parse_query, xml};
use super::{ec2, iam, policy, pricing};
use crate::Object;

type Shared = Arc<Mutex<Account>>;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Ec2,
    Iam,
    Json,
}

struct Request {
    protocol: Protocol,
    action: String,
    body: Value,
    endpoint: String,
}

pub(super) async fn serve(listener: std::net::TcpListener, account: Shared) {
    let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
    axum::serve(listener, Router::new().fallback(handle).with_state(account)).await.expect("serve AWS");
}

async fn handle(State(account): State<Shared>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let request = Request::decode(&uri, &headers, &body);
    if request.action == "ReceiveMessage" {
        let deadline = Instant::now() + Duration::from_secs(request.body["WaitTimeSeconds"].as_u64().unwrap_or(0));
        while Instant::now() < deadline && !account.lock().queue.has_visible() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    // In a task of its own, so that a caller who hangs up cancels nothing.
    tokio::spawn(respond(account, request)).await.expect("the call is answered")
}

async fn respond(account: Shared, request: Request) -> Response {
    let fault = account.lock().faults.next(&request.action, request.protocol == Protocol::Ec2);
    if let Some(Fault::Delay(delay)) = fault {
        tokio::time::sleep(delay).await;
    }
    let reply = request.run(&mut account.lock(), fault);
    match fault {
        Some(Fault::Stall) => future::pending().await,
        Some(Fault::LostReply) => {
            let broken = futures::stream::iter([Err::<Bytes, _>(io::Error::other("lost"))]);
            Response::new(Body::from_stream(broken))
        }
        _ => request.encode(reply),
    }
}

impl Request {
    fn decode(uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let (protocol, action, body) = if let Some((_, action)) = header("x-amz-target").rsplit_once('.') {
            (Protocol::Json, action.to_owned(), serde_json::from_slice(body).unwrap_or_default())
        } else if let Some(name) = uri.path().strip_prefix("/clusters/") {
            (Protocol::Json, "DescribeCluster".to_owned(), json!({"name": name}))
        } else if let Some(arn) = uri.path().strip_prefix("/managedresources/") {
            let arn = form_urlencoded::parse(arn.as_bytes()).next().unwrap_or_default().0;
            (Protocol::Json, "GetManagedResource".to_owned(), json!({"arn": arn}))
        } else {
            let query = parse_query(body);
            let protocol = if query["Version"] == "2010-05-08" { Protocol::Iam } else { Protocol::Ec2 };
            (protocol, query.text("/Action").to_owned(), query)
        };
        Self { protocol, action, body, endpoint: format!("http://{}", header("host")) }
    }

    fn run(&self, account: &mut Account, fault: Option<Fault>) -> Reply {
        let (throttled, denied) = match self.protocol {
            Protocol::Ec2 => ("RequestLimitExceeded", "UnauthorizedOperation"),
            Protocol::Iam => ("Throttling", "AccessDenied"),
            Protocol::Json => ("ThrottlingException", "AccessDeniedException"),
        };
        account.advance();
        let reply = match fault {
            Some(Fault::Throttle) => Err(Refusal::new(throttled, "Request limit exceeded.")),
            Some(Fault::Error(code)) => Err(Refusal::new(code, "The test asked for this failure.")),
            _ if !policy::allows(account, &self.action, &self.body) => {
                Err(Refusal::new(denied, format!("You are not authorized to perform: {}", self.action)))
            }
            _ if self.body["DryRun"] == "true" => ec2::dry_run(account, &self.action, &self.body),
            _ => self.dispatch(account),
        };
        let error = reply.as_ref().err().map(|refusal| refusal.code.clone());
        account.calls.push(Call { action: self.action.clone(), request: self.body.clone(), error, at: Instant::now() });
        reply
    }

    fn dispatch(&self, account: &mut Account) -> Reply {
        let Self { action, body, .. } = self;
        match (self.protocol, action.as_str()) {
            (Protocol::Ec2, _) => ec2::call(account, action, body),
            (Protocol::Iam, _) => iam::call(account, action, body),
            (_, "GetParameter") => account.images.get_parameter(body),
            (_, "GetProducts") => pricing::get_products(account, body),
            (_, "GetQueueUrl") => Queue::url(body, &self.endpoint),
            (_, "ReceiveMessage") => account.queue.receive(body),
            (_, "DeleteMessage") => account.queue.delete(body),
            (_, "DescribeCluster") => Ok(json!({"cluster": {
                "name": CLUSTER_NAME, "arn": CLUSTER_ARN, "status": "ACTIVE", "version": KUBERNETES_VERSION,
                "endpoint": account.cluster_endpoint,
                "certificateAuthority": {"data": account.certificate_authority},
                "kubernetesNetworkConfig": match account.ipv6 {
                    true => json!({"ipFamily": "ipv6", "serviceIpv6Cidr": "fd00:100::/108"}),
                    false => json!({"ipFamily": "ipv4", "serviceIpv4Cidr": "10.100.0.0/16"}),
                },
            }})),
            (_, "GetManagedResource") => {
                let shift = |zone: &String| {
                    json!({
                        "appliedStatus": "APPLIED", "awayFrom": zone_id(zone), "resourceIdentifier": CLUSTER_ARN,
                        "zonalShiftId": "shift-1", "comment": "", "startTime": 0, "expiryTime": 4_000_000_000_u64,
                    })
                };
                Ok(
                    json!({"appliedWeights": {}, "zonalShifts": account.shifted_zone.iter().map(shift).collect::<Value>()}),
                )
            }
            _ => Err(Refusal::new("UnknownOperationException", format!("{action} is not simulated"))),
        }
    }

    fn encode(&self, reply: Reply) -> Response {
        let action = &self.action;
        let status = reply.as_ref().map_or_else(Refusal::status, |_| 200);
        let error = |refusal: Refusal| json!({"Error": {"Code": refusal.code, "Message": refusal.message}});
        let body = match (self.protocol, reply) {
            (Protocol::Ec2, Ok(value)) => xml(&format!("{action}Response"), &value, "item"),
            (Protocol::Ec2, Err(refusal)) => xml("Response", &json!({"Errors": error(refusal)}), "item"),
            (Protocol::Iam, Ok(value)) => {
                xml(&format!("{action}Response"), &json!({format!("{action}Result"): value}), "member")
            }
            (Protocol::Iam, Err(refusal)) => xml("ErrorResponse", &error(refusal), "member"),
            (Protocol::Json, Ok(value)) => value.to_string(),
            (Protocol::Json, Err(refusal)) => json!({"__type": refusal.code, "message": refusal.message}).to_string(),
        };
        let content_type = if self.protocol == Protocol::Json { "application/x-amz-json-1.1" } else { "text/xml" };
        Response::builder().status(status).header("content-type", content_type).body(body.into()).expect("a response")
    }
}
