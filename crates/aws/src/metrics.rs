//! Counts the SDK's requests and their attempts, under the names that Karpenter's dashboards read.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Instant,
};

use aws_smithy_runtime_api::{
    box_error::BoxError,
    client::{
        interceptors::{
            Intercept,
            context::{
                BeforeSerializationInterceptorContextRef, BeforeTransmitInterceptorContextRef,
                FinalizerInterceptorContextRef,
            },
        },
        orchestrator::Metadata,
        retries::RequestAttempts,
        runtime_components::RuntimeComponents,
    },
};
use aws_smithy_types::config_bag::{ConfigBag, Storable, StoreReplace};
use tenon_metrics::{Counter, Histogram, Labels, Metrics};

static REQUESTS: Counter = Counter::new("aws_sdk_go_request", "Requests to AWS");
static REQUEST_TIME: Histogram =
    Histogram::seconds("aws_sdk_go_request_duration_seconds", "Time that a request took, retries included");
static RETRIES: Histogram =
    Histogram::with_buckets("aws_sdk_go_request_retry_count", "Retries of a request", &[0., 1., 2., 5., 10.]);
static ATTEMPTS: Counter = Counter::new("aws_sdk_go_request_attempt", "Attempts at requests to AWS");
static ATTEMPT_TIME: Histogram =
    Histogram::seconds("aws_sdk_go_request_attempt_duration_seconds", "Time that an attempt took");

/// Counts nothing until it is told where to, as only the controller serves metrics.
#[derive(Clone, Default)]
pub(crate) struct RequestMetrics(Arc<OnceLock<Arc<Metrics>>>);

#[derive(Clone, Copy, Debug)]
struct Began {
    request: Instant,
    attempt: Instant,
}

impl Storable for Began {
    type Storer = StoreReplace<Self>;
}

impl RequestMetrics {
    pub(crate) fn report_to(&self, metrics: &Arc<Metrics>) {
        self.0.get_or_init(|| Arc::clone(metrics));
    }

    fn record(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        bag: &ConfigBag,
        write: impl FnOnce(&Metrics, Labels<'_>, Began),
    ) {
        if let (Some(metrics), Some(call), Some(began)) = (self.0.get(), bag.load::<Metadata>(), bag.load::<Began>()) {
            let code = context.response().map_or(0, |response| response.status().as_u16()).to_string();
            write(metrics, &[("service", call.service()), ("action", call.name()), ("code", &code)], *began);
        }
    }
}

impl fmt::Debug for RequestMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Intercept for RequestMetrics {
    fn name(&self) -> &'static str {
        "request metrics"
    }

    fn read_before_execution(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        bag: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let now = Instant::now();
        bag.interceptor_state().store_put(Began { request: now, attempt: now });
        Ok(())
    }

    fn read_before_attempt(
        &self,
        _: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        bag: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let began = bag.load::<Began>().map(|began| Began { attempt: Instant::now(), ..*began });
        bag.interceptor_state().store_or_unset(began);
        Ok(())
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        bag: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.record(context, bag, |metrics, labels, began| {
            metrics.count(&ATTEMPTS, labels);
            metrics.time(&ATTEMPT_TIME, labels, began.attempt.elapsed());
        });
        Ok(())
    }

    fn read_after_execution(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        bag: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let retries = bag.load::<RequestAttempts>().map_or(0, |made| made.attempts().saturating_sub(1));
        self.record(context, bag, |metrics, labels, began| {
            metrics.count(&REQUESTS, labels);
            metrics.time(&REQUEST_TIME, labels, began.request.elapsed());
            metrics.observe(&RETRIES, labels, retries.into());
        });
        Ok(())
    }
}
