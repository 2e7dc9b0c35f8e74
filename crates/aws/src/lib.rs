//! The controller's [`Cloud`](tenon_cloud::Cloud), through the AWS SDK.
//!
//! | Module | Job |
//! |---|---|
//! | `offers`, `facts`, `shifts` | Instance types, zones and prices |
//! | `classes`, `images`, `reservations`, `profiles` | What a node class selects, and its instance profile |
//! | `user_data`, `interfaces`, `template`, `fleet`, `validation` | A launch, from the inside out, and its dry run |
//! | `instances`, `interruptions` | Instances once they run |
//! | `call`, `batch`, `tags`, `metrics` | Rate limits, errors, merged calls, ownership, counting |
//!
//! Every call but RebootInstances stays within Karpenter's standard IAM policy, so that its role can be reused as it is.

mod batch;
mod call;
mod classes;
mod cluster;
mod facts;
mod fleet;
mod images;
mod instances;
mod interfaces;
mod interruptions;
mod metrics;
mod offers;
mod profiles;
mod reservations;
mod shifts;
mod tags;
mod template;
mod user_data;
mod validation;

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use aws_config::{Region, timeout::TimeoutConfig};
use parking_lot::Mutex;
use tenon_cloud::{CloudError, CloudResult, Health, Instance};
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    batch::Batcher,
    call::{Buckets, Ec2},
    cluster::Cluster,
    metrics::RequestMetrics,
};

/// Well above the queue's long poll. Without it, a connection that died quietly would hang a call for ever.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub cluster_name: String,
    /// By default, what EKS reports.
    pub cluster_endpoint: Option<String>,
    /// Base64 of the PEM. By default, what EKS reports.
    pub cluster_ca_bundle: Option<String>,
    pub cluster_dns: Option<IpAddr>,
    /// There is no route to the price list or to IAM.
    pub isolated_vpc: bool,
    pub interruption_queue: Option<String>,
    /// Reservations are used only where a class selects them. Otherwise open ones match by themselves.
    pub reserved_capacity: bool,
    /// Validate classes without calling EC2.
    pub disable_dry_run: bool,
    /// Ask which zones the cluster has been shifted away from.
    pub zonal_shift: bool,
}

/// One region of one account.
pub struct Aws {
    settings: Settings,
    region: String,
    ec2: Arc<Ec2>,
    eks: aws_sdk_eks::Client,
    iam: aws_sdk_iam::Client,
    pricing: aws_sdk_pricing::Client,
    sqs: aws_sdk_sqs::Client,
    ssm: aws_sdk_ssm::Client,
    ssm_buckets: Buckets,
    zonal_shift: aws_sdk_arczonalshift::Client,
    describer: Batcher<Option<Instance>>,
    examiner: Batcher<Option<Health>>,
    terminator: Batcher<()>,
    requests: RequestMetrics,
    cluster: OnceCell<Cluster>,
    cluster_arn: OnceCell<String>,
    queue_url: OnceCell<String>,
    /// The launch templates that are known to exist, and when each was last used.
    templates: Mutex<HashMap<String, Instant>>,
    /// By subnet: what was last seen, less what launches since may take.
    free_addresses: Mutex<HashMap<String, i64>>,
}

impl Aws {
    /// Takes region, credentials and endpoints from the SDK's usual sources.
    pub async fn connect(settings: Settings) -> CloudResult<Self> {
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).build();
        let config = aws_config::from_env().timeout_config(timeouts).load().await;
        let no_region = || CloudError::invalid("connect to AWS", "NoRegion", "no region is configured; set AWS_REGION");
        let region = config.region().ok_or_else(no_region)?.to_string();
        let price_list = Region::from_static(offers::price_list_region(&region));
        let requests = RequestMetrics::default();
        // Each service has a builder of its own, and they share no trait.
        macro_rules! client {
            ($sdk:ident $(, $region:expr)?) => {{
                let builder = $sdk::config::Builder::from(&config).interceptor(requests.clone());
                $sdk::Client::from_conf(builder$(.region($region))?.build())
            }};
        }
        let ec2 = Arc::new(Ec2::new(client!(aws_sdk_ec2)));
        Ok(Self {
            eks: client!(aws_sdk_eks),
            iam: client!(aws_sdk_iam),
            pricing: client!(aws_sdk_pricing, price_list),
            sqs: client!(aws_sdk_sqs),
            ssm: client!(aws_sdk_ssm),
            ssm_buckets: Buckets::default(),
            zonal_shift: client!(aws_sdk_arczonalshift),
            describer: instances::describer(Arc::clone(&ec2), settings.cluster_name.clone()),
            examiner: instances::examiner(Arc::clone(&ec2)),
            requests,
            terminator: instances::terminator(Arc::clone(&ec2)),
            cluster: OnceCell::new(),
            cluster_arn: OnceCell::new(),
            queue_url: OnceCell::new(),
            templates: Mutex::default(),
            free_addresses: Mutex::default(),
            settings,
            region,
            ec2,
        })
    }
}
