//! What all calls share: rate limits, and errors in the controller's terms.

use std::{collections::HashMap, error::Error, time::Duration};

use aws_sdk_ec2::{
    error::{ProvideErrorMetadata, SdkError},
    primitives::DateTime,
};
use aws_smithy_async::future::pagination_stream::PaginationStream;
use jiff::Timestamp;
use parking_lot::Mutex;
use tenon_cloud::{CloudError, CloudResult, ErrorKind};
use tokio::time::Instant;

/// The EC2 client, held to EC2's request rates.
pub(crate) struct Ec2 {
    pub(crate) client: aws_sdk_ec2::Client,
    buckets: Buckets,
}

impl Ec2 {
    pub(crate) fn new(client: aws_sdk_ec2::Client) -> Self {
        Self { client, buckets: Buckets::default() }
    }

    /// Waits for the action's turn, and then for `request`.
    pub(crate) async fn call<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> CloudResult<T> {
        self.buckets.wait(action, 1).await;
        call(action, request).await
    }

    /// Hands each page of a listing to `each`. To EC2 every page is a request, and an empty one need not be the last.
    pub(crate) async fn pages<Page, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        action: &'static str,
        mut pages: PaginationStream<Result<Page, SdkError<E>>>,
        mut each: impl FnMut(Page),
    ) -> CloudResult<()> {
        let Some(first) = self.call(action, pages.try_next()).await? else { return Ok(()) };
        each(first);
        // Only the stream knows whether another page follows, so the rest are paid for once they have come.
        while let Some(page) = call(action, pages.try_next()).await? {
            each(page);
            self.buckets.wait(action, 1).await;
        }
        Ok(())
    }

    /// All the items of a listing's pages.
    pub(crate) async fn list<Page, Item, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        action: &'static str,
        pages: PaginationStream<Result<Page, SdkError<E>>>,
        items: fn(Page) -> Option<Vec<Item>>,
    ) -> CloudResult<Vec<Item>> {
        let mut all = Vec::new();
        self.pages(action, pages, |page| all.extend(items(page).unwrap_or_default())).await?;
        Ok(all)
    }

    /// EC2 limits the instances that are ended as well as the calls that end them.
    pub(crate) async fn wait_to_end(&self, instances: usize) {
        self.buckets.wait(ENDED_INSTANCES, count(Some(instances))).await;
    }
}

const ENDED_INSTANCES: &str = "ended instances";

/// For each action, when its token bucket will be full again.
#[derive(Default)]
pub(crate) struct Buckets(Mutex<HashMap<&'static str, Instant>>);

impl Buckets {
    pub(crate) async fn wait(&self, action: &'static str, tokens: u32) {
        tokio::time::sleep_until(self.take(action, tokens, Instant::now())).await;
    }

    /// Takes tokens, and tells when they may be used.
    fn take(&self, action: &'static str, tokens: u32, now: Instant) -> Instant {
        // Four fifths of AWS's limits, which the whole account shares.
        let (burst, per_second) = match action {
            "RunInstances" => (4, 1.6),
            "CreateTags" => (80, 8.0),
            "TerminateInstances" => (80, 4.0),
            ENDED_INSTANCES => (800, 16.0),
            // SSM allows 40 in any one second, burst and refill together.
            "GetParameter" => (16, 16.0),
            _ if action.starts_with("Describe") => (80, 16.0),
            _ => (40, 4.0),
        };
        let refill = Duration::from_secs_f64(1.0 / per_second);
        let mut buckets = self.0.lock();
        let full_at = buckets.entry(action).or_insert(now);
        *full_at = now.max(*full_at) + refill * tokens;
        now + (*full_at - now).saturating_sub(refill * burst)
    }
}

pub(crate) async fn call<T, E: ProvideErrorMetadata + Error + 'static>(
    action: &'static str,
    request: impl Future<Output = Result<T, SdkError<E>>>,
) -> CloudResult<T> {
    // The SDK's futures are tens of kilobytes, and would otherwise be part of every caller's.
    Box::pin(request).await.map_err(|error| convert(action, &error))
}

pub(crate) fn convert<E: ProvideErrorMetadata + Error + 'static>(
    action: &'static str,
    error: &SdkError<E>,
) -> CloudError {
    let server_fault = error.raw_response().is_some_and(|response| response.status().is_server_error());
    let Some(code) = error.code() else {
        let causes = std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source());
        let status = error.raw_response().map(|response| format!("HTTP {}", response.status()));
        let words: Vec<_> = status.into_iter().chain(causes.map(ToString::to_string)).collect();
        return CloudError::unreachable(action, words.join(": "));
    };
    let classed = CloudError::from_code(action, code, error.message().unwrap_or_default());
    if server_fault && classed.kind == ErrorKind::Invalid {
        return CloudError { kind: ErrorKind::Unavailable, reason: "InternalError", ..classed };
    }
    classed
}

/// For calls whose failure can be an answer.
pub(crate) trait Expected<T> {
    /// `None` if AWS does not know the resource.
    fn found(self) -> CloudResult<Option<T>>;

    /// Success, also if the error has this code.
    fn or_code(self, code: &str) -> CloudResult<()>;
}

impl<T> Expected<T> for CloudResult<T> {
    fn found(self) -> CloudResult<Option<T>> {
        self.map(Some).or_else(|error| if error.kind == ErrorKind::NotFound { Ok(None) } else { Err(error) })
    }

    fn or_code(self, code: &str) -> CloudResult<()> {
        self.map(drop).or_else(|error| if error.code == code { Ok(()) } else { Err(error) })
    }
}

pub(crate) fn timestamp(time: &DateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.secs()).ok()
}

/// A number that EC2 sends as an optional, signed one.
pub(crate) fn count<N: TryInto<u32>>(number: Option<N>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_refill_rate() {
        let (buckets, now) = (Buckets::default(), Instant::now());
        let waits: Vec<_> = (0..42).map(|_| (buckets.take("CreateFleet", 1, now) - now).as_millis()).collect();
        assert_eq!(waits[38..], [0, 0, 250, 500]);
        assert_eq!(buckets.take("CreateTags", 1, now), now, "each action has its own bucket");
        let later = now + Duration::from_secs(60);
        assert_eq!(buckets.take("CreateFleet", 1, later), later);
        let waits = [800, 160].map(|instances| (buckets.take(ENDED_INSTANCES, instances, now) - now).as_secs());
        assert_eq!(waits, [0, 10]);
    }
}
